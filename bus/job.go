package bus

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/warren/warren"
)

// Permanent marks a handler's error as one that no retry can cure, so the event
// is parked at once.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// find is [errors.As] for a handler's error.
func find[T error](err error) (found T, ok bool) {
	if err == nil {
		return found, false
	}
	defer func() { _ = recover() }() // Unwrap is the user's, and err may be a nil pointer
	var target T
	ok = errors.As(err, &target)
	return target, ok
}

func isPermanent(err error) bool {
	_, ok := find[permanent](err)
	return ok
}

type panicked struct{ value, stack string }

func (p panicked) Error() string { return "panic: " + p.value + "\n" + p.stack }

var errGoexit = errors.New("the handler ended its goroutine")

// job is one attempt to handle one delivery. It is the handler's context too,
// which saves building one, and the Event, for a handler that never looks.
type job struct {
	context.Context
	subscription *Subscription
	delivery     Delivery
	handler      *Handler
	attempt      int
	keyed        bool
	orderKey     string
}

// busKey finds the bus whose handler a context is from.
type busKey struct{}

func (j *job) Value(key any) any {
	switch key {
	case busKey{}:
		return j.subscription.group.bus
	case eventKey{}:
		return j.event()
	}
	return j.Context.Value(key)
}

func (j *job) event() Event {
	g := j.subscription.group
	e := eventOf(j.delivery, g.name, j.attempt)
	if g.lifetime == WhileConsumed {
		e.Key, e.Group = g.name, ""
	}
	return e
}

// run settles the delivery, in the end. If that fails, the transport has lost
// it, and will deliver it again.
func (j *job) run() {
	s := j.subscription
	g := s.group
	if g.lifetime == WhileConsumed {
		j.answer()
		return
	}
	returned := false
	defer func() {
		if !returned {
			g.park(j.delivery, j.attempt, errGoexit, s.closing)
		}
	}()
	for j != nil {
		j = j.conclude(j.call(j))
	}
	returned = true
}

// conclude acts on the result of an attempt, and returns the next if that is to
// be made here.
func (j *job) conclude(err error) *job {
	s, d := j.subscription, j.delivery
	g, o := s.group, &s.options
	switch {
	case err == nil:
		g.bus.handled.Add(1)
		_ = d.Ack()
	case j.Err() != nil: // interrupted by Shutdown, which is no fault of the event
		_ = d.Nack()
	case j.attempt >= o.Attempts || isPermanent(err):
		g.park(d, j.attempt, err, s.closing)
	case o.LetPass || o.MaxWorkers > 1 && !j.keyed:
		m := copyOf(d, warren.Table{attemptHeader: int64(j.attempt + 1)})
		m.Delay = o.backoff(j.attempt)
		g.replace(d, s.closing, func(ctx context.Context) error { return g.bus.transport.Send(ctx, g.queue(), m) })
		g.bus.retried.Add(1) // last, so that Shutdown sees either the delayed copy or this change
	case s.awaitRetry(o.backoff(j.attempt)):
		g.bus.retried.Add(1)
		next := *j
		next.attempt++
		return &next
	default:
		_ = d.Nack()
	}
	return nil
}

// call runs the handler inside its middleware.
func (j *job) call(ctx context.Context) (err error) {
	defer recoverInto(&err)
	b := j.subscription.group.bus
	if len(b.options.HandleMiddleware) == 0 {
		return j.handler.handle(ctx, b, j.delivery.Body())
	}
	e := j.event()
	return runThrough(ctx, b.options.HandleMiddleware, &e, func(ctx context.Context, e *Event) (err error) {
		defer recoverInto(&err) // so that middleware sees a panic as the failure that it is
		return j.handler.handle(ContextWithEvent(ctx, *e), b, e.Body)
	})
}

func recoverInto(err *error) {
	if value := recover(); value != nil {
		*err = panicked{fmt.Sprint(value), string(debug.Stack())}
	}
}

// findOrderKey reports a panic through a handler that has nothing else to say.
func (j *job) findOrderKey(b *Bus) {
	err := func() (err error) {
		defer recoverInto(&err)
		j.orderKey = j.handler.orderBy(b, j.delivery.Body())
		return nil
	}()
	if j.keyed = err == nil; err != nil {
		j.handler = &Handler{handle: func(context.Context, *Bus, []byte) error { return Permanent(err) }}
	}
}
