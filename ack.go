package warren

import (
	"github.com/warren/warren/internal/backlog"
)

// settlement is what is to become of an unacked message.
type settlement uint8

const (
	ack     settlement = iota
	requeue            // back to its place, marked as redelivered
	reject             // to the dead-letter exchange
	putBack            // requeue, unmarked: the application never saw it
)

// Ack settles the delivery as done: the queue forgets the message.
//
// Like Nack and Reject, it returns [ErrAlreadySettled] if the delivery has been
// settled, was auto-acked, or was taken back; in the last case the error also
// says why, such as [ErrClosed] or [ErrNotFound].
func (d Delivery) Ack() error { return d.settle(ack) }

// Nack puts the message back in its place in the queue, marked as redelivered.
func (d Delivery) Nack() error { return d.settle(requeue) }

// Reject sends the message to the queue's dead-letter exchange or, if there is
// none, discards it.
func (d Delivery) Reject() error { return d.settle(reject) }

var errNoDelivery = invalid("this Delivery did not come from a queue, so there is nothing to settle")

func (d Delivery) settle(how settlement) error {
	h := d.holder
	if h == nil {
		return errNoDelivery
	}
	if h.channel != nil {
		return h.channel.settle(d.ticket, false, how)
	}
	q := h.queue
	q.mu.Lock()
	if h.autoAck || !h.holds(d) {
		err := h.settledErrorLocked()
		q.mu.Unlock()
		return err
	}
	h.settleLocked(d.slot, how)
	q.rebalanceLocked()
	q.unlock()
	return nil
}

func (h *holder) settledErrorLocked() error {
	r := h.queue.resource()
	switch {
	case h.revoked != nil:
		return refusal(codePreconditionFailed, ErrAlreadySettled, "the delivery from %s can no longer be settled: %s", r, textOf(h.revoked)).and(h.revoked)
	case h.autoAck:
		return refusal(codePreconditionFailed, ErrAlreadySettled, "the delivery from %s was auto-acked", r)
	}
	return refusal(codePreconditionFailed, ErrAlreadySettled, "the delivery from %s is already settled", r)
}

// settleLocked settles one slot. The caller then rebalances the queue.
func (h *holder) settleLocked(slot int32, how settlement) {
	q := h.queue
	e := h.takeLocked(slot)
	if kind := settlementEvents[how]; q.vhost.broker.observers.want(kind) {
		h.observe(kind, e)
	}
	switch {
	case how == ack:
		q.counters.Acked++
		q.retireLocked(e, false)
	case q.gone.err() != nil:
		q.discardLocked(e, q.endReason)
	case how == reject:
		q.deadLetterLocked(e, ReasonRejected)
	default:
		q.requeueLocked(e, how == requeue, h.abandoned())
	}
	if c := h.consumer; c != nil {
		if c == q.active && !c.served {
			q.electLocked()
		}
		c.joinRotation()
	}
}

var settlementEvents = [...]EventKind{ack: EventAcked, requeue: EventRequeued, reject: EventRejected, putBack: EventRequeued}

// abandoned reports whether h's messages come back because its owner has gone.
func (h *holder) abandoned() bool {
	return h.revoked != nil || h.channel != nil && h.channel.gone.err() != nil
}

func (q *Queue) requeueLocked(e backlog.Entry, seen, abandoned bool) {
	before, limit := e, q.settings.deliveryLimit
	if seen {
		e.Requeues = max(e.Requeues+1, e.Requeues) // stops short of wrapping round
	}
	switch {
	case seen && limit != noLimit && int64(e.Requeues) > limit:
		q.deadLetterLocked(e, ReasonDeliveryLimit)
		return
	case seen && !abandoned && q.traits.CountsDeliveries && limit == noLimit:
		// With no limit, a poison message would block the queue. It loses its priority too.
		e.Sequence = q.nextSequenceLocked(e, false)
		q.ready.(*quorumLanes).normal.Push(e)
	default:
		q.ready.requeue(e)
	}
	q.enteredLocked(e)
	if q.traits.CountsDeliveries && q.storedAs != 0 && e.Requeues > 0 {
		q.vhost.broker.journal.Requeued(before, e)
	}
}
