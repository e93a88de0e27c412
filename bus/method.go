package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren"
)

// ErrNoServer means that nobody serves a [Method].
var ErrNoServer = errors.New("nobody serves the method")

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
// until ctx ends or, if it has no deadline, for about 30 seconds. The handler's context
// has the same deadline, but is not cancelled with ctx.
//
// It returns [ErrNoServer] at once if there is none, and a [*RemoteError] if the
// handler failed. A request is not retried.
func (m Method[Request, Reply]) Call(ctx context.Context, b *Bus, request Request) (reply Reply, err error) {
	body, contentType, err := encode(b, request)
	if err := cmp.Or(err, checkType[Reply](b), ctx.Err()); err != nil {
		return reply, err
	}
	err = b.throughMiddleware(ctx, Event{Key: string(m), ID: b.newID(), Body: body}, func(ctx context.Context, e *Event) error {
		answer, err := b.caller.call(ctx, b, e, contentType)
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
	if handler == nil || hasWildcard(string(m)) {
		return nil, invalid("the method %q needs a handler, and cannot be a pattern", m)
	}
	h := Topic[Request](m).Handler(func(ctx context.Context, request Request) error {
		reply, err := handler(ctx, request)
		if answer, ok := ctx.Value(replyKey{}).(*warren.Message); ok && err == nil {
			answer.Body, answer.ContentType, err = encode(b, reply)
		}
		return err
	})
	if err := checkType[Reply](b); err != nil {
		return nil, err
	}
	o := SubscribeOptions{Workers: cmp.Or(orZero(options).Workers, 16), Prefetch: 2}
	s, err := b.subscribe(string(m), WhileConsumed, o, []Handler{h})
	if err != nil {
		return nil, err
	}
	return &Server{s}, nil
}

// answer handles a request, unless its caller has stopped waiting.
func (j *job) answer() {
	var reply warren.Message
	ctx := &lazyDeadline{ctx: context.WithValue(j, replyKey{}, &reply), deadline: time.Unix(0, header[int64](j.delivery, deadlineHeader))}
	if ctx.deadline.UnixNano() == 0 { // the request is not from a bus
		ctx.deadline = time.Now().Add(defaultCallTimeout)
	}
	defer ctx.release()
	err := errGoexit
	defer func() {
		if ctx.passed() {
			_ = j.delivery.Ack() // the caller has the same news
			return
		}
		if crash, ok := find[panicked](err); ok { // the stack is no business of the caller's
			j.subscription.group.bus.options.Logger.Error("bus: handler panicked", "method", j.subscription.group.name, "error", err)
			err = fmt.Errorf("panic: %v", crash.value)
		}
		if err != nil {
			reply = warren.Message{Headers: warren.Table{errorHeader: errorText(err)}}
		}
		j.subscription.group.reply(j.delivery, reply)
	}()
	if j.Err() != nil {
		err = j.Err()
	} else if !ctx.passed() {
		err = j.call(ctx)
	}
}

func (g *group) reply(request Delivery, reply warren.Message) {
	b, asked := g.bus, request.Message()
	reply.CorrelationID, reply.IgnoreMemoryLimit = asked.CorrelationID, true
	err := b.transport.Send(b.alive, asked.ReplyTo, reply)
	if errors.Is(err, warren.ErrInvalid) { // too large, for one
		reply.Body, reply.Headers = nil, warren.Table{errorHeader: errorText(err)}
		err = b.transport.Send(b.alive, asked.ReplyTo, reply)
	}
	if err != nil && !errors.Is(err, warren.ErrUnroutable) && b.alive.Err() == nil {
		b.options.Logger.Error("bus: cannot send a reply", "method", g.name, "error", err)
	}
	_ = request.Ack() // if it fails, another server may answer too, which the caller ignores
}

// turnAway answers the requests that a closing server had fetched, if the queue
// has gone with it. It returns those that another server can have.
func (g *group) turnAway(requests []Delivery) []Delivery {
	if len(requests) == 0 {
		return nil
	}
	if _, err := g.bus.transport.Count(g.bus.alive, g.queue()); !errors.Is(err, warren.ErrNotFound) {
		return requests
	}
	for _, request := range requests {
		g.reply(request, warren.Message{Type: noServerReply})
	}
	return nil
}

const noServerReply = "no-server"
