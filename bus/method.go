package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/match"
)

// ErrNoServer means that nobody serves a [Method].
var ErrNoServer = errors.New("nobody serves the method")

// ErrInterrupted means that a connection was lost during a call. The handler may or
// may not have run.
var ErrInterrupted = errors.New("a connection was lost, and the request may have been handled")

// RemoteError is the error that a method's handler returned, as text.
type RemoteError struct {
	Method, Text string
}

// Error names the method, and gives the text.
func (e *RemoteError) Error() string { return fmt.Sprintf("bus: %s failed: %s", e.Method, e.Text) }

// Method is the name of a request with its reply, as in
//
//	var Quote = bus.Method[Basket, Price]("price.quote")
type Method[Request, Reply any] string

func methodQueue(name string) string { return "bus.method." + name }

// Call sends a request to one of the method's servers, and waits for the reply
// until ctx ends or, if it has no deadline, for 30 seconds. The handler's context
// has the same deadline, but is not cancelled with ctx.
//
// It returns [ErrNoServer] at once if there is none, and a [*RemoteError] if the
// handler failed. A request is handled at most once: after any other error, such
// as [ErrInterrupted], it may or may not have been.
func (m Method[Request, Reply]) Call(ctx context.Context, b *Bus, request Request) (reply Reply, err error) {
	body, contentType, err := encode(b, request)
	if err := cmp.Or(err, checkType[Reply](b), ctx.Err()); err != nil {
		return reply, err
	}
	err = b.throughMiddleware(ctx, Event{Key: string(m), ID: b.newID(), Body: body}, func(ctx context.Context, e *Event) error {
		answer, err := b.call(ctx, e, contentType)
		if err == nil {
			reply, err = decode[Reply](b, answer)
		}
		return err
	})
	return reply, err
}

// ServeOptions configure a server. The zero value gives the defaults.
type ServeOptions struct {
	// Workers is how many requests are handled at once. The default is 16.
	Workers int
}

// Server answers a [Method]'s calls, sharing them with any others that do.
type Server struct {
	subscription *Subscription
}

// Close stops taking calls. It does not wait for running handlers, whose replies
// are still sent. If it was the last server, calls that it had not yet fetched get
// no reply, and end at their deadline.
func (s *Server) Close() { s.subscription.Close() }

type replyKey struct{}

// Serve answers the method's calls with handler. Options may be nil.
func (m Method[Request, Reply]) Serve(b *Bus, handler func(context.Context, Request) (Reply, error), options *ServeOptions) (*Server, error) {
	if handler == nil || match.HasWildcard(string(m)) {
		return nil, invalid("the method %q needs a handler, and cannot be a pattern", m)
	}
	h := Topic[Request](m).Handler(func(ctx context.Context, request Request) error {
		reply, err := handler(ctx, request)
		if answer, ok := ctx.Value(replyKey{}).(*transport.Message); ok && err == nil {
			answer.Body, answer.ContentType, err = encode(b, reply)
		}
		return err
	})
	if err := checkType[Reply](b); err != nil {
		return nil, err
	}
	o := SubscribeOptions{Workers: cmp.Or(orZero(options).Workers, 16), Prefetch: 2}
	s, err := b.subscribe(string(m), transport.Method, o, []Handler{h})
	if err != nil {
		return nil, err
	}
	return &Server{s}, nil
}

// answer handles a request, unless its caller has stopped waiting or another
// server may have.
func (j *job) answer() {
	g := j.subscription.group
	if j.delivery.Redelivered() {
		g.reply(j.delivery, interruption())
		return
	}
	deadline := time.Unix(0, header[int64](j.delivery, deadlineHeader))
	if deadline.UnixNano() == 0 { // the request is not from a bus
		deadline = time.Now().Add(defaultCallTimeout)
	}
	ctx := j.newContext(deadline)
	defer ctx.release()
	var reply transport.Message
	err := errGoexit
	defer func() {
		if ctx.passed() {
			_ = j.delivery.Ack() // the caller has the same news
			return
		}
		if crash, ok := find[panicked](err); ok { // the stack is no business of the caller's
			g.bus.options.Logger.Error("bus: handler panicked", "method", g.name, "error", err)
			err = fmt.Errorf("panic: %v", crash.value)
		}
		if err != nil {
			reply = transport.Message{Headers: warren.Table{errorHeader: errorText(err)}}
		}
		g.reply(j.delivery, reply)
	}()
	if stopped := j.subscription.handling.Err(); stopped != nil {
		err = stopped
	} else if !ctx.passed() {
		err = j.call(context.WithValue(ctx, replyKey{}, &reply), ctx)
	}
}

func (g *group) reply(request transport.Delivery, reply transport.Message) {
	b, asked := g.bus, request.Message()
	reply.CorrelationID, reply.Origin, reply.Transient = asked.CorrelationID, transport.Replacement, true
	err := b.transport.Send(b.alive, asked.ReplyTo, reply)
	if errors.Is(err, warren.ErrInvalid) { // too large, for one
		reply.Body, reply.Headers = nil, warren.Table{errorHeader: errorText(err)}
		err = b.transport.Send(b.alive, asked.ReplyTo, reply)
	}
	if err != nil && !errors.Is(err, warren.ErrUnroutable) && b.alive.Err() == nil {
		g.alert(&g.troubles, "bus: cannot send a reply", "error", err)
	}
	_ = request.Ack() // if it fails, another server says ErrInterrupted, which the caller ignores
}

// passOn gives another server a request that this one has fetched and not started.
// It sends a copy, as a requeued request could not be told from one that has been
// handled. If the session was lost, the broker has requeued it already.
func (s *session) passOn(request transport.Delivery) {
	g := s.group
	if s.err != nil || request.Redelivered() {
		g.reply(request, interruption())
		return
	}
	m := request.Message()
	m.Origin, m.Transient, m.AtMostOnce = transport.Replacement, true, true
	switch err := g.bus.transport.Send(g.bus.alive, methodQueue(g.name), m); {
	case err == nil:
		_ = request.Ack()
	case errors.Is(err, warren.ErrUnroutable):
		g.reply(request, transport.Message{Type: noServerReply})
	default:
		_ = request.Nack()
	}
}

func interruption() transport.Message {
	return transport.Message{Type: interruptedReply, Headers: warren.Table{errorHeader: ErrInterrupted.Error()}}
}
