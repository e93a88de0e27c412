package bus

import (
	"context"
	"errors"
	"fmt"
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

func (b *Bus) call(ctx context.Context, e *Event, out encoded) (transport.Delivery, error) {
	headers, err := e.headerTable()
	if err != nil {
		return nil, err
	}
	if b.refuses(ctx) {
		return nil, ErrClosed
	}
	var timeout <-chan time.Time
	sending := ctx
	deadline, bounded := ctx.Deadline()
	if !bounded { // context.WithTimeout would be a fifth of a call in the process
		deadline = time.Now().Add(defaultCallTimeout)
		lazy, timer := &lazyDeadline{ctx: ctx, deadline: deadline}, time.NewTimer(defaultCallTimeout)
		defer lazy.release()
		defer timer.Stop()
		sending, timeout = lazy, timer.C
	}
	if headers == nil {
		headers = warren.Table{}
	}
	headers[deadlineHeader] = int64(deadline.Sub(time.Unix(0, 0))) // unlike UnixNano, it does not wrap round

	request := transport.Message{
		ID: e.ID, ContentType: out.contentType, Compact: out.buffer != nil, Headers: headers, Body: e.Body,
		CorrelationID: b.newID(), // not e.ID, which middleware may set or use twice
		ReplyTo:       b.inboxName, Origin: b.originOf(ctx), Transient: true, AtMostOnce: true,
	}
	reply, err := b.exchange(ctx, timeout, request.CorrelationID, func() error {
		if b.handOver(e.Key, &request) {
			return nil
		}
		return b.transport.Send(sending, methodQueue(e.Key), request)
	})
	if errors.Is(err, ErrNoServer) {
		reply, err = b.callClosedServer(ctx, timeout, e.Key, request)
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
func (b *Bus) exchange(ctx context.Context, timeout <-chan time.Time, id string, send func() error) (reply transport.Delivery, err error) {
	replies, ready, lost := b.inbox.expect(b, id)
	defer b.inbox.forget(id)
	select {
	case <-ready: // as it nearly always is, which saves a round of the wider select
		ready, err = nil, send()
	default:
	}
	for err == nil {
		select {
		case <-ready:
			ready = nil
			err = send()
		case answer := <-replies:
			switch answer.kind {
			case noServerReply:
				err = ErrNoServer
			case interruptedReply:
				err = ErrInterrupted
			}
			return answer.delivery, err
		case <-lost:
			if len(replies) == 0 {
				err = ErrInterrupted
			}
		case <-b.inbox.done:
			err = ErrClosed
		case <-timeout:
			err = context.DeadlineExceeded
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if errors.Is(err, warren.ErrUnroutable) {
		err = ErrNoServer
	}
	if errors.Is(err, ErrInterrupted) && b.alive.Err() != nil {
		err = ErrClosed
	}
	return reply, err
}

// callClosedServer lets a handler that Shutdown is waiting for use a server that
// Shutdown has closed to everyone else.
func (b *Bus) callClosedServer(ctx context.Context, timeout <-chan time.Time, method string, request transport.Message) (transport.Delivery, error) {
	b.mu.Lock()
	s := b.servers[method]
	b.mu.Unlock()
	if s == nil {
		return nil, ErrNoServer
	}
	return b.exchange(ctx, timeout, request.CorrelationID, func() error {
		open := &Subscription{group: s.group, handling: b.handling}
		j := &job{subscription: open, handler: &s.handlers[0], topic: b.topics.forKey(method), delivery: newLocalDelivery(request), attempt: 1}
		go j.answer()
		return nil
	})
}
