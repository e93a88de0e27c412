package warren

import (
	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
)

// enqueueLocked takes a copy of p, and reports false if the queue is full.
// Shared says that others store p too.
func (q *Queue) enqueueLocked(p *message.Packed, shared bool) bool {
	q.closeInboxLocked()
	s := q.settings
	refused := s.limited && q.refusesLocked(p)
	if refused && s.overflow != RejectPublishDLX {
		q.vhost.discard(p, q.name, ReasonRefused)
		return false
	}
	q.counters.Enqueued++
	q.charge(&q.vhost.broker.memory, p)
	e := backlog.Entry{Message: p}
	if s.ttl != clock.Never || p.Has(message.Expires) {
		e.Deadline = q.deadlineLocked(p)
	}
	if e.Sequence = q.nextSequenceLocked(e, shared); refused {
		q.deadLetterLocked(e, ReasonMaxLength)
		return false
	}
	// While messages are ready no consumer has room, so only an empty queue can
	// hand one straight on. A quorum queue counts turns, so it takes no short cut.
	if q.length == 0 && !q.traits.TwoPriorities && q.offerLocked(e) {
		return true
	}
	q.ready.push(e)
	q.enteredLocked(e)
	if q.traits.TwoPriorities && q.length == 1 && q.offerLocked(e) {
		q.popLocked()
	}
	if s.limited || e.Deadline != 0 || q.expiry.IsSet() {
		q.rebalanceLocked()
	}
	q.openInboxLocked()
	return true
}

// nextSequenceLocked gives e the last place in the queue, on the disk too.
func (q *Queue) nextSequenceLocked(e backlog.Entry, shared bool) uint64 {
	if q.storedAs != 0 {
		return q.storeLocked(e, shared)
	}
	q.sequence++
	return q.sequence
}

// enteredLocked and leftLocked keep the books of the backlog.
func (q *Queue) enteredLocked(e backlog.Entry) {
	q.length++
	q.bodyBytes += int64(e.Message.BodySize())
	if e.Deadline != 0 {
		q.watchLocked(e.Deadline)
	}
}

func (q *Queue) leftLocked(e backlog.Entry) {
	q.length--
	q.bodyBytes -= int64(e.Message.BodySize())
}

func (q *Queue) popLocked() backlog.Entry {
	e := q.ready.pop()
	q.leftLocked(e)
	return e
}

// rebalanceLocked is dispatchLocked for when the backlog may have grown.
func (q *Queue) rebalanceLocked() {
	if q.settings.limited {
		if q.traits.SoftLimit {
			q.dispatchLocked() // it counts only what its consumers have no room for
		}
		q.trimLocked()
	}
	q.dispatchLocked()
}

// dispatchLocked hands ready messages to whoever has room, and expires those
// that come to the head too late. Every change to a queue ends with it.
func (q *Queue) dispatchLocked() {
	var now clock.Instant // read only if a TTL applies, and once
	for q.length > 0 || q.refillLocked() {
		e := q.ready.front()
		if e.Deadline != 0 {
			if now == 0 {
				now = q.vhost.broker.now()
			}
			if e.Deadline.Passed(now) {
				q.deadLetterLocked(q.popLocked(), ReasonExpired)
				continue
			}
			q.watchLocked(e.Deadline)
		}
		if !q.offerLocked(e) {
			break
		}
		q.popLocked()
	}
	if q.refusing {
		q.relentLocked()
	}
}

// offerLocked assigns e to whoever is next, and reports false if nobody has room.
func (q *Queue) offerLocked(e backlog.Entry) bool {
	if !q.waiters.empty() {
		q.waiters.serve(q.getterLocked().holdLocked(e))
		return true
	}
	for c := q.rotation.first(); c != nil; c = q.rotation.first() {
		if c.acceptLocked(e) {
			if c.rank.advance(); q.traits.DropsFullConsumers && c.held >= c.prefetch {
				c.leaveRotation() // a classic queue finds out only at its next turn
			}
			return true
		}
		c.leaveRotation()
	}
	return false
}

// retireLocked forgets a message that has left the queue for good. Moved says that
// another has taken it.
func (q *Queue) retireLocked(e backlog.Entry, moved bool) {
	q.refund(&q.vhost.broker.memory, e.Message)
	if q.stores(e.Message) {
		q.vhost.broker.journal.Remove(e, moved)
	}
}

func (q *Queue) discardLocked(e backlog.Entry, reason Reason) {
	q.retireLocked(e, false)
	q.counters.Discarded++
	if reason != ReasonBrokerClosed || !q.stores(e.Message) {
		q.vhost.discard(e.Message, q.name, reason)
	}
}
