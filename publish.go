package warren

import (
	"cmp"
	"context"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

// Publish routes a message with the given routing key. If it returns nil, at
// least one queue matched and all that matched have the message, or a delaying
// exchange holds it. Their own TTL and overflow rules then apply.
//
// With no match it returns [ErrUnroutable], unless the message is Optional.
// With [ErrQueueFull], the queues that did not refuse keep their copy; see also
// [ErrUnconfirmed]. Any other error means that no queue took the message.
//
// At the memory limit it waits for room, for ctx or for the broker's
// PublishTimeout, and then returns [ErrMemoryLimit]. The context bounds waiting
// only: a publish that need not wait succeeds even if ctx has ended.
//
// With a [Store], a message that is to be kept is on the disk by the time that
// Publish returns nil. That wait is not cut short by ctx.
func (x *Exchange) Publish(ctx context.Context, key string, m Message) error {
	if err := x.checkPublishable(); err != nil {
		return err
	}
	p, err := x.compose(key, &m)
	if err != nil {
		return err
	}
	w := x.walk(p)
	err = x.vhost.publish(ctx, p, w.route(), &m)
	w.free()
	return err
}

// Publish is [Exchange.Publish] through the default exchange, with the queue's
// name as the key.
func (q *Queue) Publish(ctx context.Context, m Message) error {
	if err := q.gone.err(); err != nil {
		return err
	}
	x := q.vhost.defaultExchange
	p, err := x.compose(q.name, &m)
	if err != nil {
		return err
	}
	if p.Has(message.HasOtherKeys) {
		return x.Publish(ctx, q.name, m)
	}
	return q.vhost.publish(ctx, p, &route{queues: []*Queue{q}}, &m)
}

func (x *Exchange) checkPublishable() error {
	if err := x.gone.err(); err != nil || !x.internal {
		return err
	}
	return forbidden("cannot publish to internal %s", x.resource())
}

// publish is the blocking publish: send, and wait for the outcome.
func (v *VirtualHost) publish(ctx context.Context, p *message.Packed, r *route, m *Message) (err error) {
	if m.ReplyTo == DirectReplyTo {
		return errNoReplyConsumer
	}
	b := v.broker
	if b.journal.Err() != nil && r.storedCopies(p) > 0 {
		_ = b.journal.Flush().Wait() // the disk may have recovered; send sees the result
	}
	var reserved int64
	if !m.IgnoreMemoryLimit {
		if reserved, err = b.admit(ctx, costOf(p, r.copies()), nil); err != nil {
			return err
		}
	}
	o := v.send(p, r, m.Optional, true)
	b.memory.give(reserved)
	if o.late() {
		return o.wait(ctx, b)
	}
	return o.err
}

// outcome is what became of a publish. It is not to be reported until its
// receipts are in.
type outcome struct {
	err      error
	withheld <-chan struct{}  // or nil
	receipt  *journal.Receipt // or nil
}

func (o outcome) late() bool { return o.withheld != nil || o.receipt != nil }

func (o outcome) wait(ctx context.Context, b *Broker) error {
	if o.withheld != nil {
		select {
		case <-o.withheld:
		case <-b.done:
			return refusal(codeConnectionForced, ErrUnconfirmed, "the broker closed while it withheld the outcome of a publish").and(ErrClosed)
		case <-ctx.Done():
			return refusal(codeInternalError, ErrUnconfirmed, "the outcome of the publish is withheld: %v", ctx.Err()).and(ctx.Err())
		}
	}
	return cmp.Or(o.receipt.Wait(), o.err)
}

// pending returns something that the outcome still waits for, or nil.
func (o outcome) pending() <-chan struct{} {
	switch {
	case o.withheld != nil && !isClosed(o.withheld):
		return o.withheld
	case o.receipt != nil && !isClosed(o.receipt.Done()):
		return o.receipt.Done()
	}
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// send puts a publisher's message, which has been admitted, in its queues. It
// never waits. Faults, and a store that fails, refuse it only if somebody is to
// hear the outcome.
func (v *VirtualHost) send(p *message.Packed, r *route, optional, confirmed bool) (o outcome) {
	b := v.broker
	if confirmed && b.faults.armed.Load() {
		o = b.faults.next()
	}
	awaitsDisk := confirmed && b.journal != nil && r.storedCopies(p) > 0
	if awaitsDisk {
		o.err = cmp.Or(o.err, b.journal.Err())
	}
	if o.err != nil {
		v.discard(p, "", ReasonRefused)
		return o
	}
	if b.observers.want(EventPublished) {
		v.observe(Event{Kind: EventPublished, Queues: r.queueNames()}, p)
	}
	t := v.distribute(p, r, nil)
	if awaitsDisk && t.accepted > 0 {
		o.receipt = b.journal.Flush()
	}
	switch {
	case t.full != nil:
		o.err = &QueueFullError{Queues: t.full}
	case t.accepted > 0:
	case v.gone.err() != nil:
		o.err = v.gone.err()
	default:
		v.discard(p, "", ReasonUnroutable)
		if !optional {
			o.err = refusal(codeNoRoute, ErrUnroutable, "%s routes the key '%s' to no queue", v.exchangeNamed(p.Exchange()), p.Key())
		}
	}
	return o
}

// tally is what the queues on a route said.
type tally struct {
	accepted int
	full     []string
}

func (t tally) unroutable() bool { return t.accepted == 0 && t.full == nil }

// distribute gives p to each queue on its route, one lock at a time. Where that
// makes dead letters, they are routed at once or, if there is a work list,
// their queues are added to it.
func (v *VirtualHost) distribute(p *message.Packed, r *route, later *[]*Queue) (t tally) {
	shared := v.broker.journal != nil && r.storedCopies(p) > 1
	for _, q := range r.queues {
		firstCopy := t.accepted == 0 && later == nil
		if q.post(p, firstCopy) {
			t.accepted++
			continue
		}
		q.mu.Lock()
		switch {
		case q.post(p, firstCopy): // another publisher has just opened the inbox
			t.accepted++
		case q.gone.err() != nil:
		case q.enqueueLocked(p, shared):
			if t.accepted++; firstCopy {
				q.firstCopies++
			}
		default:
			t.full = append(t.full, q.name)
		}
		if later == nil {
			q.unlock()
		} else if q.unlockLeavingDead() {
			*later = append(*later, q)
		}
	}
	for _, d := range r.delayers {
		if d.hold(p, shared) {
			t.accepted++
		}
	}
	return t
}
