package bus

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/warren/warren/bus/internal/transport"
)

// handlerContext is the context of one attempt. It builds the Event only for a handler
// that asks for it, and sets a timer only for one that asks whether it has ended. A timer
// for each event would cost more than all the rest of a small one.
//
// A handler may keep it, so it does not point to the job, which is used again.
type handlerContext struct {
	subscription *Subscription
	delivery     transport.Delivery
	attempt      int
	deadline     moment
	timed        atomic.Pointer[timedContext] // nil until it is asked or released
}

type timedContext struct {
	context.Context
	cancel context.CancelFunc
}

// neverAsked stands for the timedContext of one that was released before it had any.
var neverAsked = new(timedContext)

// newContext returns a context that the caller must release.
func (j *job) newContext(deadline moment) *handlerContext {
	c := new(handlerContext)
	c.subscription, c.delivery, c.attempt, c.deadline = j.subscription, j.delivery, j.attempt, deadline
	return c
}

func (c *handlerContext) Deadline() (time.Time, bool) { return c.deadline.time(), true }
func (c *handlerContext) Done() <-chan struct{}       { return c.withTimer().Done() }
func (c *handlerContext) Err() error                  { return c.withTimer().Err() }

func (c *handlerContext) withTimer() context.Context {
	for {
		before := c.timed.Load()
		if before != nil && before != neverAsked {
			return before.Context
		}
		t := new(timedContext)
		if before == neverAsked {
			t.Context, t.cancel = context.WithCancel(c.subscription.handling)
			t.cancel()
		} else {
			t.Context, t.cancel = context.WithDeadline(c.subscription.handling, c.deadline.time())
		}
		if c.timed.CompareAndSwap(before, t) {
			return t.Context
		}
		t.cancel()
	}
}

func (c *handlerContext) passed() bool { return time.Until(c.deadline.time()) <= 0 }

// release cancels the context. It is called once.
func (c *handlerContext) release() {
	if !c.timed.CompareAndSwap(nil, neverAsked) {
		c.timed.Load().cancel()
	}
}

// busKey finds the bus whose handler a context is from.
type busKey struct{}

func (c *handlerContext) Value(key any) any {
	switch key {
	case busKey{}:
		return c.subscription.group.bus
	case eventKey{}:
		return c.event()
	}
	if timed := c.timed.Load(); timed != nil && timed != neverAsked {
		return timed.Value(key) // through which package context finds the cause of its end
	}
	return c.subscription.handling.Value(key)
}

func (c *handlerContext) event() Event {
	g := c.subscription.group
	e := eventOf(c.delivery, g.name, c.attempt)
	if g.kind == transport.Method {
		e.Key, e.Group = g.name, ""
	}
	return e
}
