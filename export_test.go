package warren

import (
	"errors"
	"fmt"
	"math"

	"github.com/warren/warren/internal/backlog"
)

// CheckInvariants compares each queue's books, and the broker's count of memory,
// with what they really hold.
func (b *Broker) CheckInvariants() (err error) {
	for q := range b.queues {
		q.lockBothEnds()
		if problem := q.checkInvariantsLocked(); problem != "" {
			err = errors.Join(err, fmt.Errorf("%s: %s", q.resource(), problem))
		}
		q.mu.Unlock()
	}
	if used := b.memory.Used(); used < 0 {
		err = errors.Join(err, fmt.Errorf("the broker counts %d bytes", used))
	}
	return err
}

func (q *Queue) checkInvariantsLocked() string {
	length := q.ready.Len()
	var held, unacked, consumers, ready int
	var bodyBytes, least int64
	inMemory, _ := q.ready.View(math.MaxInt).Entries(0, func(run backlog.Run) ([]backlog.Entry, error) {
		ready, bodyBytes = ready+run.Count, bodyBytes+run.BodyBytes
		return nil, nil
	})
	if ready != q.ready.OnDisk() {
		return fmt.Sprintf("counts %d on the disk, has %d", q.ready.OnDisk(), ready)
	}
	for _, e := range inMemory {
		ready++
		bodyBytes += int64(e.Message.BodySize())
		least += int64(e.Message.Size())
	}
	for u := range q.consumers.unackedSets.all {
		held += u.count
		if !u.autoAck {
			unacked += u.count
		}
		for _, s := range u.inUse {
			least += int64(s.Message.Size())
		}
		if c := u.consumer; c != nil && !c.ended {
			consumers++
			if c.served && c.channel == nil && c.count < c.prefetch && length > 0 && q.ready.FrontRun() == nil && (c.storedBytes == 0 || !q.paging.holdsBack) && (c.reader == nil || c.reader.findNext()) {
				return "a message is ready while a consumer has room"
			}
		}
	}
	switch unsettled := q.counters.unsettled(); {
	case ready != length || bodyBytes != q.ready.BodyBytes():
		return fmt.Sprintf("counts %d ready of %d bytes, has %d of %d", length, q.ready.BodyBytes(), ready, bodyBytes)
	case unacked != q.consumers.unacked || consumers != q.consumers.count:
		return fmt.Sprintf("counts %d unacked and %d consumers, has %d and %d", q.consumers.unacked, q.consumers.count, unacked, consumers)
	case q.stream != nil:
		if length+held == 0 && q.ready.Bytes() != 0 || q.counters.Enqueued-q.counters.Discarded != uint64(length) {
			return fmt.Sprintf("%+v do not leave %d messages in %d bytes", q.counters, length, q.ready.Bytes())
		}
	case q.settings.overflow == DropHead && q.ready.FrontRun() == nil && q.settings.exceeds(length, bodyBytes):
		return fmt.Sprintf("is over its limit with %d ready of %d bytes", length, bodyBytes)
	case unsettled != length+held+q.deadLetters.len()+q.timers.retries.len():
		return fmt.Sprintf("%+v do not leave %d ready, %d held and %d dead letters", q.counters, length, held, q.deadLetters.len())
	case q.ready.Bytes() < least || unsettled == 0 && q.ready.Bytes() != 0 || q.vhost.broker.memory.Used() < least:
		return fmt.Sprintf("counts %d bytes of the broker's %d, for %d messages of %d", q.ready.Bytes(), q.vhost.broker.memory.Used(), unsettled, least)
	}
	return ""
}
