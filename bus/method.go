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

// Code is an error that keeps its identity through a call:
//
//	const ErrOutOfStock = bus.Code("out of stock")
//
// If a method's handler returns it, also wrapped, [errors.Is] finds it in the
// caller's error. Of several, the first that [errors.As] finds is kept.
type Code string

// Error returns the code itself.
func (c Code) Error() string { return string(c) }

// RemoteError is the error that a method's handler returned, as text.
type RemoteError struct {
	Method, Text string
	Code         Code // or ""
}

// Unwrap returns the code, or nil if there is none.
func (e *RemoteError) Unwrap() error {
	if e.Code == "" {
		return nil
	}
	return e.Code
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
	topic := b.topics.forKey(string(m))
	var out encoded
	defer out.free()
	if err := cmp.Or(encode(&out, topic, &request), checkType[Reply](topic.coder), ctx.Err()); err != nil {
		return reply, err
	}
	e := Event{Key: string(m), ID: b.newID()}
	if len(topic.publish) == 0 {
		return callAndDecode[Reply](ctx, b, topic, e.ID, &e, out)
	}
	var answer latest[Reply]
	err = topic.throughMiddleware(ctx, e, &out, func(ctx context.Context, e *Event, out encoded) error {
		reply, err := callAndDecode[Reply](ctx, b, topic, b.newID(), e, out)
		if err == nil {
			answer.set(reply)
		}
		return err
	})
	return answer.get(), err
}

func callAndDecode[Reply any](ctx context.Context, b *Bus, topic *topicSettings, id string, e *Event, out encoded) (reply Reply, err error) {
	answer, err := b.call(ctx, id, e, out)
	if err != nil {
		return reply, err
	}
	return decode[Reply](payloadOf(answer, topic.coder))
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
	topic := b.topics.forKey(string(m))
	h := Topic[Request](m).Handler(func(ctx context.Context, request Request) error {
		reply, err := handler(ctx, request)
		if answer, ok := ctx.Value(replyKey{}).(*latest[encoded]); ok && err == nil {
			var out encoded
			if err = encode(&out, topic, &reply); err == nil {
				answer.set(out)
			}
		}
		return err
	})
	if err := checkType[Reply](topic.coder); err != nil {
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
	ctx := j.newContext(deadlineOf(j.delivery))
	defer ctx.release()
	var answer latest[encoded]
	err := errGoexit
	defer func() {
		out := answer.get()
		defer out.free()
		if ctx.passed() {
			_ = j.delivery.Ack() // the caller has the same news
			return
		}
		if crash, ok := find[panicked](err); ok { // the stack is no business of the caller's
			g.bus.options.Logger.Error("bus: handler panicked", "method", g.name, "error", err)
			err = fmt.Errorf("panic: %v", crash.value)
		}
		var reply transport.Message
		if err == nil {
			out.fill(&reply)
		} else {
			code, _ := find[Code](err)
			reply.Headers = warren.Table{errorHeader: errorText(err), codeHeader: errorText(code)}
		}
		g.reply(j.delivery, reply)
	}()
	if stopped := j.subscription.handling.Err(); stopped != nil {
		err = stopped
	} else if !ctx.passed() {
		err = j.call(context.WithValue(ctx, replyKey{}, &answer), ctx)
	}
}

func (g *group) reply(request transport.Delivery, reply transport.Message) {
	b, asked := g.bus, transport.EnvelopeOf(request)
	reply.CorrelationID, reply.Origin, reply.Transient = asked.CorrelationID, transport.Replacement, true
	if b.inProcess && asked.ReplyTo == b.inboxName && len(reply.Body) <= b.maxBodySize && request.Ack() == nil {
		b.inbox.receive(b, newLocalDelivery(&reply, time.Time{}))
		return
	}
	err := b.transport.Send(b.alive, asked.ReplyTo, reply)
	if errors.Is(err, warren.ErrInvalid) { // too large, for one
		reply.Body, reply.Compact, reply.Headers = nil, false, warren.Table{errorHeader: errorText(err)}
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
