package warren

import (
	"errors"
	"fmt"
)

// CheckInvariants compares each queue's books with what it really holds.
func (b *Broker) CheckInvariants() (err error) {
	for q := range b.queues {
		q.lock()
		if problem := q.checkInvariantsLocked(); problem != "" {
			err = errors.Join(err, fmt.Errorf("%s: %s", q.resource(), problem))
		}
		q.mu.Unlock()
	}
	return err
}

func (q *Queue) checkInvariantsLocked() string {
	ready := q.ready.first(q.length + 1)
	var held, unacked, consumers int
	var bodyBytes int64
	for _, e := range ready {
		bodyBytes += int64(e.Message.BodySize())
	}
	for h := range q.holders.all {
		if held += h.held; !h.autoAck {
			unacked += h.held
		}
		if c := h.consumer; c != nil && !c.ended {
			if consumers++; c.served && c.channel == nil && c.held < c.prefetch && q.length > 0 {
				return "a message is ready while a consumer has room"
			}
		}
	}
	switch {
	case len(ready) != q.length || bodyBytes != q.bodyBytes:
		return fmt.Sprintf("counts %d ready of %d bytes, has %d of %d", q.length, q.bodyBytes, len(ready), bodyBytes)
	case unacked != q.unacked || consumers != q.consumers:
		return fmt.Sprintf("counts %d unacked and %d consumers, has %d and %d", q.unacked, q.consumers, unacked, consumers)
	case q.settings.overflow == DropHead && q.settings.exceeds(q.length, q.bodyBytes):
		return fmt.Sprintf("is over its limit with %d ready of %d bytes", q.length, q.bodyBytes)
	case q.unsettledLocked() != q.length+held+q.dying:
		return fmt.Sprintf("%+v do not leave %d ready, %d held and %d dying", q.counters, q.length, held, q.dying)
	}
	return ""
}
