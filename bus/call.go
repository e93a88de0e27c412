package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// defaultCallTimeout applies where a context has no deadline, since a server may
// die with the request in hand.
const defaultCallTimeout = 30 * time.Second

// The types of the replies that a handler has had no part in.
const (
	noServerReply    = "no-server"
	interruptedReply = "interrupted"
)

// request is a call on its way to a server.
type request struct {
	method   string
	message  transport.Message // without the header for the deadline
	deadline time.Time
	bounded  bool // the deadline is that of the caller's context
}

// withDeadline returns a request as it goes through a queue.
func withDeadline(m transport.Message, deadline time.Time) transport.Message {
	headers := warren.Table{deadlineHeader: int64(deadline.Sub(time.Unix(0, 0)))} // unlike UnixNano, it does not wrap round
	maps.Copy(headers, m.Headers)
	m.Headers = headers
	return m
}

// deadlineOf returns when the caller of a request stops waiting.
func deadlineOf(request transport.Delivery) moment {
	if local, ok := request.(*localDelivery); ok {
		return moment{base: &local.deadline}
	}
	deadline := time.Unix(0, header[int64](request, deadlineHeader))
	if deadline.UnixNano() == 0 { // the request is not from a bus
		deadline = time.Now().Add(defaultCallTimeout)
	}
	return moment{base: &deadline}
}

// call sends the body in out. It takes an ID that no other call has, which that of e need
// not be after middleware.
func (b *Bus) call(ctx context.Context, id string, e *Event, out encoded) (transport.Delivery, error) {
	if err := e.check(); err != nil {
		return nil, err
	}
	if b.refuses(ctx) {
		return nil, ErrClosed
	}
	r := request{method: e.Key}
	if r.deadline, r.bounded = ctx.Deadline(); !r.bounded {
		r.deadline = b.clock.after(defaultCallTimeout).time()
	}
	m := &r.message
	out.fill(m)
	m.ID, m.Headers, m.CorrelationID, m.ReplyTo = e.ID, tableOf(e.Headers), id, b.inboxName
	m.Origin, m.Transient, m.AtMostOnce = b.originOf(ctx), true, true

	reply, err := b.exchange(ctx, &r, func() error {
		if b.handOver(&r) {
			return nil
		}
		sending, cancel := context.WithDeadline(ctx, r.deadline)
		defer cancel()
		return b.transport.Send(sending, methodQueue(r.method), withDeadline(r.message, r.deadline))
	})
	if errors.Is(err, ErrNoServer) {
		reply, err = b.callClosedServer(ctx, &r)
	}
	if err != nil {
		return nil, fmt.Errorf("bus: calling %q: %w", e.Key, err)
	}
	if _, failed := reply.Header(errorHeader); failed {
		return nil, &RemoteError{e.Key, strings.Clone(header[string](reply, errorHeader)), Code(strings.Clone(header[string](reply, codeHeader)))}
	}
	return reply, nil
}

// exchange calls send once there is a queue for the reply, and waits for that.
func (b *Bus) exchange(ctx context.Context, r *request, send func() error) (transport.Delivery, error) {
	answers, err := b.expect(ctx, r)
	if err != nil {
		return nil, err
	}
	defer b.inbox.forget(r.message.CorrelationID, answers)
	a := answer{err: send()}
	switch done := ctx.Done(); {
	case a.err != nil:
	case done == nil:
		a = <-answers
	default:
		select {
		case a = <-answers:
		case <-done:
			a.err = ctx.Err()
		}
	}
	switch {
	case a.err == nil:
	case errors.Is(a.err, warren.ErrUnroutable):
		a.err = ErrNoServer
	case errors.Is(a.err, ErrInterrupted) && b.alive.Err() != nil:
		a.err = ErrClosed
	}
	return a.reply, a.err
}

// expect waits for the inbox's queue if it must, and returns the channel for the answer.
func (b *Bus) expect(ctx context.Context, r *request) (chan answer, error) {
	var timeout time.Time
	if !r.bounded {
		timeout = r.deadline
	}
	for {
		if answers := b.inbox.expect(r.message.CorrelationID, timeout); answers != nil {
			return answers, nil
		}
		waiting, cancel := context.WithDeadline(ctx, r.deadline)
		err := b.inbox.await(waiting, b)
		cancel()
		if errors.Is(err, warren.ErrClosed) {
			return nil, ErrClosed
		}
		if err != nil {
			return nil, err
		}
	}
}

// callClosedServer lets a handler that Shutdown is waiting for use a server that
// Shutdown has closed to everyone else.
func (b *Bus) callClosedServer(ctx context.Context, r *request) (transport.Delivery, error) {
	b.mu.Lock()
	s := b.servers[r.method]
	b.mu.Unlock()
	if s == nil {
		return nil, ErrNoServer
	}
	return b.exchange(ctx, r, func() error {
		open := &Subscription{group: s.group, handling: b.handling}
		j := &job{subscription: open, handler: &s.handlers[0], topic: b.topics.forKey(r.method), delivery: newLocalDelivery(&r.message, r.deadline), attempt: 1}
		go j.answer()
		return nil
	})
}
