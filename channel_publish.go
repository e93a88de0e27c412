package warren

import (
	"cmp"
	"context"
	"errors"
	"unsafe"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/private"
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
	ch.mode.CompareAndSwap(plainMode, mode)
	if ch.mode.Load() != mode {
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
	p := new(publication)
	defer p.free()
	if err := p.compose(x, key, &m); err != nil {
		return 0, err
	}
	return ch.publish(ctx, x, p, &private.Encoded{Optional: m.Optional})
}

func publishEncoded(ctx context.Context, ch *Channel, m *private.Encoded) (sequence uint64, err error) {
	x, err := ch.target(m.Exchange)
	if err != nil {
		return 0, err
	}
	properties := m.Properties
	if string(properties) == "\x00\x00" {
		properties = nil
	}
	p := new(publication)
	defer p.free()
	p.overAMQP = true
	if err := x.composeEncoded(&p.Contents, m.Key, properties, m.Body); err != nil {
		return 0, err
	}
	return ch.publish(ctx, x, p, m)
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
	return x, x.checkTarget(nil)
}

// publish has the message in p, and takes from m only how to treat it.
func (ch *Channel) publish(ctx context.Context, x *Exchange, p *publication, m *private.Encoded) (sequence uint64, err error) {
	if err := ch.connection.mayPublishTopic(x, &p.Contents); err != nil {
		return 0, err
	}
	if p.Properties != "" {
		if err := cmp.Or(ch.addressReplies(&p.Contents), ch.connection.checkUserID(p.Properties)); err != nil {
			return 0, err
		}
	}
	if err := p.findRoute(x); err != nil {
		return 0, err
	}
	if m.Buffer != nil {
		p.packed = p.PackAround(m.Buffer)
	}
	b, mode := ch.vhost.broker, ch.mode.Load()
	if cost := p.costOnChannel(mode); !b.memory.Fits(cost) && cost > m.Reserved {
		reserved, err := ch.reserve(ctx, p, mode, m.Reserved)
		if err != nil {
			return 0, err
		}
		defer b.memory.Give(reserved)
	}
	if mode == transactionMode {
		return 0, ch.addToTransaction(p, m.Optional)
	}
	if m.Sending != nil {
		m.Sending()
	}
	o := p.send(ch.vhost, ch.connection, m.Optional, mode == confirmMode)
	if o.err != nil {
		o.err = unlessLateReply(&p.Contents, o.err)
	}
	if mode == plainMode && o.err == nil {
		return 0, nil
	}
	return ch.report(p, o, mode == confirmMode), nil
}

// costOnChannel allows for a transaction or, with no queue, a notice that holds the message.
func (p *publication) costOnChannel(mode int32) int64 {
	if mode == transactionMode && p.embedded || p.route.copies() == 0 {
		return p.cost() + backlog.Cost(p.Size(), 1, false)
	}
	return p.cost()
}

func (ch *Channel) reserve(ctx context.Context, p *publication, mode int32, already int64) (int64, error) {
	return ch.vhost.broker.reserve(ctx, ch, func() int64 { return max(p.costOnChannel(mode)-already, 0) }, func() error {
		x, err := ch.target(p.Exchange)
		if err != nil {
			return err
		}
		if mode == transactionMode {
			// The room may come from a queue that is being deleted and is still bound. A
			// transaction keeps its route, so it waits for that change to end.
			ch.vhost.mu.Lock()
			ch.vhost.mu.Unlock() //nolint:staticcheck // only the wait is wanted
		}
		return p.findRoute(x)
	})
}

func (c *Connection) checkUserID(properties property.List) error {
	claimed, ok := properties.Get(property.UserID)
	if !ok || c.user == "" || c.user == claimed || c.impersonates {
		return nil
	}
	return invalid("user_id property set to '%s' but authenticated user was '%s'", claimed, c.user)
}

// lateOutcome is a notice that waits for its own receipts, or for those of an
// earlier publish. It counts towards the memory limit, so a disk that stalls holds
// publishers back.
type lateOutcome struct {
	Notice
	message *message.Packed // for a refusal, if the store fails; or nil
	outcome outcome
}

const lateOutcomeSize = int64(unsafe.Sizeof(lateOutcome{}))

// report queues the notice of an outcome, and returns its sequence number.
func (ch *Channel) report(p *publication, o outcome, numbered bool) (sequence uint64) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if numbered {
		ch.published++
		sequence = ch.published
	}
	if ch.gone.err() != nil {
		return sequence
	}
	n := Notice{Kind: NoticeAccepted, Sequence: sequence}
	if o.err != nil {
		n = ch.failure(p.pack(), sequence, o.err)
	}
	if ch.late.Len() == 0 && !o.late() {
		ch.addNoticeLocked(n)
		return sequence
	}
	b, l := ch.vhost.broker, lateOutcome{Notice: n, outcome: o}
	if o.receipt != nil {
		l.message = p.pack()
		b.memory.Retain(l.message)
	}
	b.memory.Take(lateOutcomeSize)
	ch.late.Push(l)
	if ch.late.Len() == 1 {
		b.workers.Go(ch.reportLate)
	}
	return sequence
}

func (ch *Channel) failure(p *message.Packed, sequence uint64, err error) Notice {
	n := Notice{Kind: NoticeRefused, Sequence: sequence, Delivery: Delivery{message: p}, Err: err}
	if errors.Is(err, ErrUnroutable) {
		n.Kind = NoticeUnroutable
	}
	ch.vhost.broker.memory.Retain(p)
	ch.vhost.broker.memory.Take(failureSize)
	return n
}

// failureSize is about what the notice of a failed publish takes, with its error.
const failureSize = 256

func (ch *Channel) popLateLocked() lateOutcome {
	l, budget := ch.late.Pop(), ch.vhost.broker.memory
	if l.message != nil {
		budget.Release(l.message)
	}
	budget.Give(lateOutcomeSize)
	return l
}

// reportLate runs while there are late outcomes, and adds their notices in order.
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
		l := ch.popLateLocked()
		if err := l.outcome.receipt.Wait(); err != nil && l.Kind == NoticeAccepted {
			l.Notice = ch.failure(l.message, l.Sequence, err)
		}
		ch.addNoticeLocked(l.Notice)
	}
}
