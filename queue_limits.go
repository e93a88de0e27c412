package warren

import (
	"math"
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/property"
	"github.com/warren/warren/internal/store"
)

// exceeds reports whether a backlog of that size is over a limit.
func (s *settings) exceeds(length int, bodyBytes int64) bool {
	return s.maxLength != noLimit && int64(length) > s.maxLength || s.maxBytes != noLimit && bodyBytes > s.maxBytes
}

// loadLocked returns what counts towards the length limits.
func (q *Queue) loadLocked() (length int, bodyBytes int64) {
	length, bodyBytes = q.ready.Len(), q.ready.BodyBytes()
	if d := q.deadLetters; d != nil && q.settings.atLeastOnce {
		return length + d.count, bodyBytes + d.bodyBytes
	}
	return length, bodyBytes
}

// roomLocked returns what the tail may take without a look at the limits, and
// reports false if that is too little to open it for. Only a requeue lessens the
// room from the other end, and that closes the tail.
func (q *Queue) roomLocked() (_ backlog.Room, ok bool) {
	s := q.settings
	room := backlog.Room{Messages: math.MaxInt64, BodyBytes: math.MaxInt64}
	if !s.limited {
		return room, true
	}
	if s.maxLength != noLimit {
		room.Messages = s.maxLength - int64(q.ready.Len())
	}
	if s.maxBytes != noLimit {
		room.BodyBytes = s.maxBytes - q.ready.BodyBytes()
	}
	forBodies := room.BodyBytes/shortestBacklogWithTail >= q.ready.BodyBytes()/int64(q.ready.Len())
	return room, room.Messages >= shortestBacklogWithTail && forBodies && !q.refusing && !s.atLeastOnce
}

// refusesLocked reports whether a length limit keeps p out.
func (q *Queue) refusesLocked(p *publication) bool {
	switch {
	case p.origin == fromReplay: // which must not push a live message out
	case q.settings.overflow == DropHead:
		return false
	case q.traits.SoftLimit:
		return q.refusing && p.origin != fromDeadLetter // it stops only those who hear of the refusal
	}
	length, bodyBytes := q.loadLocked()
	return q.settings.exceeds(length+1, bodyBytes+int64(len(p.Body)))
}

func (q *Queue) refuseLocked(p *publication) {
	switch {
	case p.origin == fromReplay:
	case q.settings.overflow == RejectPublishDLX:
		e := backlog.Entry{Message: p.pack()}
		if q.storedAs != 0 {
			e = q.store(e, p.Flags, store.Unsorted)
		}
		q.counters.Enqueued++
		q.ready.Adopt(e)
		q.deadLetterLocked(e, ReasonMaxLength)
	case p.origin != fromHeldDeadLetter:
		q.vhost.discard(p.pack(), q.name, ReasonRefused)
	}
}

// trimLocked holds the queue to its limits, after it or they have changed.
func (q *Queue) trimLocked() {
	s := q.settings
	if s.overflow != DropHead {
		q.refusing = q.refusing || q.traits.SoftLimit && s.exceeds(q.loadLocked())
		return
	}
	for s.exceeds(q.ready.Len(), q.ready.BodyBytes()) && !q.frontIsOnDiskLocked() {
		q.deadLetterLocked(q.ready.Pop(), ReasonMaxLength)
	}
}

// resumeBelowLowWaterLocked ends a soft limit's refusal once the queue is down to
// four fifths of its limits.
func (q *Queue) resumeBelowLowWaterLocked() {
	s := q.settings
	length, bodyBytes := q.loadLocked()
	above := func(n, limit int64) bool { return limit != noLimit && float64(n) > 0.8*float64(limit) }
	q.refusing = q.refusing && s.overflow != DropHead && (above(int64(length), s.maxLength) || above(bodyBytes, s.maxBytes))
}

// queueTimers enforce a queue's limits in time.
type queueTimers struct {
	messageExpiry, queueExpiry clock.Alarm
	usedAt                     clock.Instant
	retries                    *retries // nil while there are none
}

// deadline returns when a message that enters the queue now will expire. The
// queue or the message has a TTL.
func (q *Queue) deadline(properties property.List) clock.Instant {
	ttl := min(uint64(q.settings.ttl), uint64(expirationOf(properties)))
	return q.vhost.broker.now().Add(time.Duration(ttl))
}

func (q *Queue) watchLocked(deadline clock.Instant) {
	if !q.timers.messageExpiry.Covers(deadline) {
		q.timers.messageExpiry.Set(&q.vhost.broker.clock, deadline, q.expire)
	}
}

// expire runs when a message's deadline may have come. As in RabbitMQ, only those
// at the front go: one behind a live message waits its turn.
func (q *Queue) expire() {
	q.lockBothEnds()
	defer q.unlock()
	q.expireLocked()
}

func (q *Queue) expireLocked() {
	q.timers.messageExpiry.Clear()
	if q.stream != nil {
		q.retainLocked()
		return
	}
	if q.postponesExpiryLocked() {
		q.paging.postponedExpiry = true
	} else {
		q.watchLocked(q.ready.PopExpired(q.vhost.broker.now(), func(e backlog.Entry) { q.deadLetterLocked(e, ReasonExpired) }))
		if q.ready.OnDisk() > 0 {
			q.readLocked(q.ready.ExpiredRun(q.vhost.broker.now()))
		}
	}
	q.dispatchLocked()
}

// touch notes a declaration by a connection or, if that is nil, through a handle.
func (q *Queue) touch(by *Connection) {
	if by != nil && q.traits.DeclareIsNoUse {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.touchLocked()
}

// touchLocked notes a use of the queue, which puts off its own expiry.
func (q *Queue) touchLocked() {
	if t := &q.timers; q.settings.expires != clock.Never && q.gone.err() == nil {
		t.usedAt = q.vhost.broker.now()
		t.queueExpiry.Set(&q.vhost.broker.clock, t.usedAt.Add(q.settings.expires), q.deleteIfUnused)
	}
}

func (q *Queue) deleteIfUnused() {
	q.drop(func() bool {
		t, b := &q.timers, q.vhost.broker
		t.queueExpiry.Clear()
		if q.settings.expires == clock.Never || q.consumers.count > 0 || !q.consumers.waiters.empty() || q.gone.err() != nil {
			return false // the next touch sets the alarm again
		}
		end := t.usedAt.Add(q.settings.expires)
		if end.Passed(b.now()) {
			return true
		}
		t.queueExpiry.Set(&b.clock, end, q.deleteIfUnused)
		return false
	})
}
