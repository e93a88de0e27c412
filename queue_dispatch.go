package warren

import (
	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
)

// A queue has two ends. While it is empty, or nearly so, a publisher takes the
// head's lock, appends its message and dispatches it, so a consumer that has room
// has the message when Publish returns. Once messages are waiting, no consumer has
// room and there is nothing to dispatch. The publisher then opens the tail, where
// later ones append under a lock of their own. The head collects from the tail
// when it has run out, and closes it if nothing has come.

// shortestBacklogWithTail spares a queue that is only a little behind from opening its tail.
const shortestBacklogWithTail = 8

// verdict is a queue's answer to a publish.
type verdict uint8

const (
	accepted verdict = iota
	refusedAsFull
	deleted
)

// enqueue takes a copy of p. Dead letters that this causes are routed at once or,
// if p has a work list, left to that.
func (q *Queue) enqueue(p *publication, firstCopy bool) verdict {
	if q.enqueueAtTail(p, firstCopy) {
		return accepted
	}
	q.lockBothEnds()
	v := q.enqueueLocked(p)
	if v == accepted && firstCopy {
		q.counters.firstCopies++
	}
	if p.later == nil {
		q.unlock()
	} else {
		q.unlockInto(p.later)
	}
	return v
}

// enqueueAtTail reports false if p must go to the head.
func (q *Queue) enqueueAtTail(p *publication, firstCopy bool) bool {
	tail := q.tail.Load()
	if tail == nil {
		return false
	}
	tail.Lock()
	takes := tail.Takes(&p.Contents)
	if takes {
		tail.Append(&p.Contents, q.newEntry(p), firstCopy)
	}
	tail.Unlock()
	return takes
}

// takesAllLocked reports whether enqueueLocked is sure to accept a message.
func (q *Queue) takesAllLocked() bool {
	return q.gone.err() == nil && q.stream == nil && !q.settings.limited
}

// newEntry gives p the last place in the queue, on the disk too. It runs under the
// lock of whichever end is to take it.
func (q *Queue) newEntry(p *publication) (e backlog.Entry) {
	if !p.embedded {
		e.Message = p.pack()
	}
	if q.settings.ttl != clock.Never || p.Has(message.Expires) {
		e.Deadline = q.deadline(p.Properties)
	}
	if q.storedAs != 0 {
		e = q.store(e, p.Flags, q.ready.StoredLane(&p.Contents))
	}
	return e
}

func (q *Queue) enqueueLocked(p *publication) verdict {
	if q.gone.err() != nil {
		return deleted
	}
	if q.stream != nil {
		return q.appendToStreamLocked(p)
	}
	s := q.settings
	if s.limited && q.refusesLocked(p) {
		q.refuseLocked(p)
		return refusedAsFull
	}
	q.counters.Enqueued++
	if q.ready.MayPass(p.embedded) && q.passLocked(p) {
		return accepted
	}
	e := q.newEntry(p)
	q.ready.Append(&p.Contents, e)
	// While messages are ready no consumer has room, so only a message that is alone
	// can go straight on. It then escapes its TTL and the length limit.
	if q.ready.Len() == 1 && q.offerLocked() {
		return accepted
	}
	if e.Deadline != 0 {
		q.watchLocked(e.Deadline)
	}
	if s.limited || q.timers.messageExpiry.IsSet() {
		q.rebalanceLocked()
	}
	if q.ready.Len() >= shortestBacklogWithTail {
		q.openTailLocked(p)
	}
	return accepted
}

// passLocked gives p to the consumer whose turn it is, without a stay in the backlog,
// and reports false if it cannot. With 10,000 queues that saves a quarter of the time.
func (q *Queue) passLocked(p *publication) bool {
	c := q.consumers.rotation.first()
	if c == nil || c.count >= c.prefetch || c.channel != nil || !q.consumers.waiters.empty() || c.isHeldBackLocked() {
		return false
	}
	e := q.newEntry(p)
	if e.Message == nil {
		e.Message = p.pack()
	}
	c.deliverLocked(c.addLocked(q.ready.Pass(e)))
	c.endTurn()
	return true
}

// openTailLocked does so if the next message is likely to need nothing of the head.
func (q *Queue) openTailLocked(last *publication) {
	if room, ok := q.roomLocked(); ok && last.Priority == 0 {
		q.tail.Store(q.ready.OpenTail(room))
	}
}

func (q *Queue) closeTailLocked() {
	if q.ready.TailIsOpen() {
		q.countArrivalsLocked(q.ready.CloseTail())
	}
}

// collectLocked brings the backlog up to date, and reports whether it has a message.
func (q *Queue) collectLocked() bool {
	if q.ready.TailIsOpen() {
		q.countArrivalsLocked(q.ready.Collect())
	}
	return q.ready.Len() > 0
}

func (q *Queue) countArrivalsLocked(a backlog.Arrivals) {
	q.counters.Enqueued += a.Messages
	q.counters.firstCopies += a.FirstCopies
	if !q.ready.TailIsOpen() {
		q.tail.Store(nil)
	}
}

// rebalanceLocked is dispatchLocked for when the backlog may have grown.
func (q *Queue) rebalanceLocked() {
	if q.settings.limited && q.stream == nil {
		if q.traits.SoftLimit {
			q.dispatchLocked()
		}
		q.trimLocked()
	}
	q.dispatchLocked()
}

// dispatchLocked hands ready messages to whoever has room, and expires those that
// come to the front too late. Every change to a queue ends with it.
func (q *Queue) dispatchLocked() {
	if q.stream != nil {
		q.dispatchStreamLocked()
		return
	}
	var now clock.Instant // read only if a TTL applies, and once
	for q.ready.Len() > 0 || q.collectLocked() {
		if deadline := q.ready.FrontDeadline(); deadline != 0 {
			if now == 0 {
				now = q.vhost.broker.now()
			}
			if deadline.Passed(now) {
				if q.postponesExpiryLocked() || q.frontIsOnDiskLocked() {
					break
				}
				q.deadLetterLocked(q.ready.Pop(), ReasonExpired)
				continue
			}
			q.watchLocked(deadline)
		}
		if q.ready.OnDisk() > 0 && !q.readAheadLocked() || !q.offerLocked() {
			break
		}
	}
	if q.refusing {
		q.resumeBelowLowWaterLocked()
	}
}

// offerLocked assigns the front message to whoever is next, and reports false if
// nobody has room.
func (q *Queue) offerLocked() bool {
	all := &q.consumers
	if !all.waiters.empty() {
		all.waiters.serve(q.getsLocked().addLocked(q.ready.Pop()))
		return true
	}
	for c := all.rotation.first(); c != nil; c = all.rotation.first() {
		if c.count < c.prefetch && !c.isHeldBackLocked() && c.acceptLocked() {
			c.endTurn()
			return true
		}
		if all.count == 1 && c.count >= c.prefetch {
			c.passedOver = true
			break
		}
		c.leaveRotation()
	}
	return false
}

// retireLocked forgets a message that has left the queue for good. moved is true if
// another queue has taken it.
func (q *Queue) retireLocked(e backlog.Entry, moved bool) {
	if q.stores(e.Message.Flags) {
		q.vhost.broker.journal.Remove(q.storedAs, e, moved)
	}
	q.ready.Release(e)
}

func (q *Queue) discardLocked(e backlog.Entry, reason Reason) {
	q.retireLocked(e, false)
	q.countDiscardLocked(e, reason)
}

func (q *Queue) countDiscardLocked(e backlog.Entry, reason Reason) {
	q.counters.Discarded++
	if reason != ReasonBrokerClosed || !q.stores(e.Message.Flags) {
		q.vhost.discard(e.Message, q.name, reason)
	}
}
