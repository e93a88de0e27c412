package warren

import (
	"cmp"
	"context"
	"errors"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/property"
)

// Confirm puts the channel in confirm mode: from now on publishes are numbered
// from 1, and every one gets a [Notice]. It returns [ErrConflict] if the channel
// is transactional.
func (ch *Channel) Confirm() error {
	return ch.enterMode(confirmMode, "cannot switch from tx to confirm mode")
}

func (ch *Channel) enterMode(mode int32, otherwise string) error {
	if err := ch.gone.err(); err != nil {
		return err
	}
	if ch.mode.CompareAndSwap(plainMode, mode); ch.mode.Load() != mode {
		return conflict("%s", otherwise)
	}
	return nil
}

// Publish routes and enqueues a message, and returns without waiting for the
// outcome, which comes as a [Notice], in the order of publishing. In confirm
// mode it returns the sequence number that the notice will have.
//
// It waits for memory as [Exchange.Publish] does. An error means that nothing
// was published, and no notice will come.
func (ch *Channel) Publish(ctx context.Context, exchange, key string, m Message) (sequence uint64, err error) {
	x, err := ch.target(exchange)
	if err != nil {
		return 0, err
	}
	p, err := x.compose(key, &m)
	if err != nil {
		return 0, err
	}
	return ch.publish(ctx, x, p, m.Optional)
}

// PublishEncoded is Publish for a front end, which has the properties as they
// stand in AMQP's content header and need not decode them. They are checked,
// and reach consumers as they are.
func (ch *Channel) PublishEncoded(ctx context.Context, exchange, key string, properties, body []byte, optional bool) (sequence uint64, err error) {
	x, err := ch.target(exchange)
	if err != nil {
		return 0, err
	}
	if string(properties) == "\x00\x00" {
		properties = nil
	}
	p, err := x.composeEncoded(key, properties, body)
	if err != nil {
		return 0, err
	}
	return ch.publish(ctx, x, p, optional)
}

// target finds an exchange that the channel may publish to.
func (ch *Channel) target(name string) (*Exchange, error) {
	if err := ch.gone.err(); err != nil {
		return nil, err
	}
	x, err := ch.vhost.Exchange(name)
	if err != nil {
		return nil, cmp.Or(ch.connection.may(write, ch.vhost.exchangeNamed(name)), err)
	}
	if err := ch.connection.mayPublish(x); err != nil {
		return nil, err
	}
	return x, x.checkPublishable()
}

func (ch *Channel) publish(ctx context.Context, x *Exchange, p *message.Packed, optional bool) (sequence uint64, err error) {
	if p.Properties() != "" {
		if p, err = ch.addressReplies(p); err == nil {
			err = ch.connection.checkUserID(p)
		}
		if err != nil {
			return 0, err
		}
	}
	w := x.walk(p)
	defer w.free()
	r, b := w.route(), ch.vhost.broker
	// Even with no queue, a notice or a transaction may come to hold the message.
	reserved, err := b.admit(ctx, costOf(p, max(r.copies(), 1)), ch)
	if err != nil {
		return 0, err
	}
	defer b.memory.give(reserved)
	mode := ch.mode.Load()
	if mode == transactionMode {
		return 0, ch.postpone(p, r, optional)
	}
	o := ch.vhost.send(p, r, optional, mode == confirmMode)
	if o.err != nil {
		o.err = unlessLateReply(p, o.err)
	}
	if mode == plainMode && o.err == nil {
		return 0, nil
	}
	return ch.report(p, o, mode == confirmMode), nil
}

func (c *Connection) checkUserID(p *message.Packed) error {
	claimed, ok := p.Properties().Get(property.UserID)
	if !ok || c.user == "" || c.user == claimed || c.impersonates {
		return nil
	}
	return invalid("user_id property set to '%s' but authenticated user was '%s'", claimed, c.user)
}

// lateOutcome is a notice that waits for its own receipts, or for those of an
// earlier publish.
type lateOutcome struct {
	Notice
	Message *message.Packed
	outcome outcome
}

// report queues the notice of an outcome, and returns its sequence number.
func (ch *Channel) report(p *message.Packed, o outcome, numbered bool) (sequence uint64) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if numbered {
		ch.published++
		sequence = ch.published
	}
	switch {
	case ch.gone.err() != nil:
	case ch.late.Len() == 0 && !o.late():
		ch.postLocked(ch.notice(p, sequence, o.err))
	default:
		if ch.late.Push(lateOutcome{ch.notice(p, sequence, o.err), p, o}); ch.late.Len() == 1 {
			ch.vhost.broker.workers.Go(ch.reportLate)
		}
	}
	return sequence
}

func (ch *Channel) notice(p *message.Packed, sequence uint64, err error) Notice {
	if err == nil {
		return Notice{Kind: NoticeAccepted, Sequence: sequence}
	}
	n := Notice{Kind: NoticeRefused, Sequence: sequence, Delivery: Delivery{message: p}, Err: err}
	if errors.Is(err, ErrUnroutable) {
		n.Kind = NoticeUnroutable
	}
	ch.vhost.broker.memory.take(sizeOf(p))
	return n
}

// reportLate runs while there are late outcomes, and posts them in order.
func (ch *Channel) reportLate() {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	for ch.late.Len() > 0 {
		if pending := ch.late.Front().outcome.pending(); pending != nil {
			ch.mu.Unlock()
			select {
			case <-pending:
			case <-ch.done:
			}
			ch.mu.Lock()
			continue
		}
		l := ch.late.Pop()
		if err := l.outcome.receipt.Wait(); err != nil && l.Kind == NoticeAccepted {
			l.Notice = ch.notice(l.Message, l.Sequence, err)
		}
		ch.postLocked(l.Notice)
	}
}
