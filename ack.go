package warren

import (
	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/rabbit"
)

// settlement is what is to become of an unacked message.
type settlement uint8

const (
	ack      settlement = iota
	requeue             // back to its place, marked as redelivered
	reject              // to the dead-letter exchange
	giveBack            // requeue that is no failed delivery, to a queue that tells them apart
	putBack             // requeue, unmarked: the application never saw it
)

// Ack settles the delivery as done: the queue forgets the message.
//
// Like Nack and Reject, it returns [ErrAlreadySettled] if the delivery has been
// settled, was auto-acked, or was taken back; in the last case the error also
// says why, such as [ErrClosed] or [ErrNotFound].
func (d Delivery) Ack() error { return d.settle(ack) }

// Nack puts the message back in its place in the queue, marked as redelivered.
// That counts towards a quorum queue's DeliveryLimit, in every release.
func (d Delivery) Nack() error { return d.settle(requeue) }

// Reject sends the message to the queue's dead-letter exchange or, if there is
// none, discards it. If the queue names one that does not exist, a delivery from a
// plain handle stays unacked, and the error is [ErrNotFound].
func (d Delivery) Reject() error { return d.settle(reject) }

var errNoDelivery = invalid("this Delivery did not come from a queue, so there is nothing to settle")

func (d Delivery) settle(how settlement) error {
	u := d.set
	if u == nil {
		return errNoDelivery
	}
	if u.channel != nil {
		return u.channel.settle(d.generation, false, how)
	}
	q := u.queue
	q.mu.Lock()
	if u.autoAck || !u.holds(d.ref()) {
		err := u.settledErrorLocked()
		q.mu.Unlock()
		return err
	}
	if how == reject {
		if err := q.checkDeadLetterExchangeLocked(); err != nil {
			q.mu.Unlock()
			return err
		}
	}
	u.settleLocked(d.slot, how)
	q.rebalanceLocked()
	if u.count == 0 && u.consumer != nil && u.consumer.linger.due() {
		u.consumer.lingerLocked()
	}
	q.unlock()
	return nil
}

func (u *unackedSet) settledErrorLocked() error {
	r := u.queue.resource()
	switch {
	case u.revoked.err() != nil:
		return refusal(rabbit.PreconditionFailed, ErrAlreadySettled, "the delivery from %s can no longer be settled: %s", r, textOf(u.revoked.err())).and(u.revoked.err())
	case u.autoAck:
		return refusal(rabbit.PreconditionFailed, ErrAlreadySettled, "the delivery from %s was auto-acked", r)
	}
	return refusal(rabbit.PreconditionFailed, ErrAlreadySettled, "the delivery from %s is already settled", r)
}

// settleLocked settles one slot. The caller then rebalances the queue.
func (u *unackedSet) settleLocked(slot int32, how settlement) {
	if i := u.queue.vhost.broker.faults.injector.Load(); i != nil {
		var now bool
		if how, now = u.injectLocked(*i, slot, how); !now {
			return
		}
	}
	q := u.queue
	e := u.takeLocked(slot)
	if kind := settlementEvents[how]; q.vhost.broker.observers.want(kind) {
		u.observe(kind, e)
	}
	switch {
	case q.stream != nil: // settling in any way only makes room
		if how == ack {
			q.counters.Acked++
		}
		u.consumer.reader.Release(e)
	case how == ack:
		q.counters.Acked++
		if u.autoAck {
			q.counters.deliveries.autoAcks++
		}
		q.retireLocked(e, false)
	case q.gone.err() != nil:
		q.discardLocked(e, q.endReason)
	case how == reject:
		q.deadLetterLocked(e, ReasonRejected)
	default:
		u.requeueLocked(e, how)
	}
	if c := u.consumer; c != nil {
		if c == q.consumers.active && !c.served {
			q.consumers.electLocked()
		}
		c.joinRotation()
	}
}

var settlementEvents = [...]EventKind{ack: EventAcked, requeue: EventRequeued, reject: EventRejected, giveBack: EventRequeued, putBack: EventRequeued}

// endCause returns why u's messages come back, if that is because its owner has gone.
func (u *unackedSet) endCause() error {
	if u.revoked.err() == nil && u.channel != nil {
		return u.channel.gone.err()
	}
	return u.revoked.err()
}

func (u *unackedSet) requeueLocked(e backlog.Entry, how settlement) {
	q, endCause := u.queue, u.endCause()
	release := q.vhost.broker.release
	before, limit := e, q.settings.deliveryLimit
	seen, isFailure := how != putBack, how == requeue
	if seen {
		e.Requeues = uint32(requeueCount(e.Requeues).add(isFailure))
	}
	if q.settings.limited {
		q.closeTailLocked()
	}
	failures, _ := requeueCount(e.Requeues).parts()
	switch delay := q.settings.retry.delay(isFailure, failures); {
	case isFailure && limit != noLimit && int64(failures) > limit && !isShutdown(endCause): // which must not lose what a crash keeps
		q.deadLetterLocked(e, ReasonDeliveryLimit)
		return
	case seen && delay > 0:
		q.delayRetryLocked(e, delay)
	case seen && endCause == nil && q.traits.CountsDeliveries && limit == noLimit && !release.AlwaysRequeuesAtFront:
		// With no limit, a poison message would block the queue. It loses its priority too.
		q.closeTailLocked()
		e.Sequence = 0
		if q.storedAs != 0 {
			e = q.store(e, e.Message.Flags, q.ready.StoredLane(nil))
		}
		q.ready.RequeueAtBack(e)
	default:
		q.ready.Requeue(e)
	}
	q.watchLocked(e.Deadline)
	if b := q.vhost.broker; e.StoredIn != 0 && (b.memory.IsShort() || b.memory.Used() > b.memory.Limit()) {
		b.pageOutSoon()
	}
	if q.traits.CountsDeliveries && q.storedAs != 0 && e.Requeues > 0 {
		q.vhost.broker.journal.Requeued(q.storedAs, before, e)
	}
}

// requeueCount is how often a message has come back to its queue: in all, and
// after a delivery that failed. The two differ only in a quorum queue of a release
// that counts acquisitions.
//
// Both share one word, so that a Delivery stays in registers. While they are equal
// it is just their value. Otherwise its top bit is set, the next 15 are the
// failures, and the rest are the other requeues. Failures are always exact: where
// the word is too small, it is the others that are not counted.
type requeueCount uint32

const (
	splitCount      = 1 << 31
	oneSplitFailure = 1 << 16
	mostSplitFailed = splitCount/oneSplitFailure - 1
	mostSplitOthers = oneSplitFailure - 1
)

func (c requeueCount) parts() (failed, others uint32) {
	if c < splitCount {
		return uint32(c), 0
	}
	return uint32(c-splitCount) / oneSplitFailure, uint32(c) % oneSplitFailure
}

// add counts one more requeue.
func (c requeueCount) add(isFailure bool) requeueCount {
	failed, others := c.parts()
	if isFailure {
		failed = min(failed+1, splitCount-1)
	} else {
		others = min(others+1, mostSplitOthers)
	}
	if others == 0 || failed > mostSplitFailed {
		return requeueCount(failed)
	}
	return requeueCount(splitCount + failed*oneSplitFailure + others)
}

// headers returns what a queue that counts deliveries adds to a redelivery.
func (c requeueCount) headers(withAcquisitions bool) Table {
	failed, others := c.parts()
	headers := Table{}
	if failed > 0 {
		headers[deliveryCountHeader] = int64(failed)
	}
	if withAcquisitions {
		headers["x-acquired-count"] = int64(failed) + int64(others)
	}
	return headers
}
