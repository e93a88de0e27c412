package bus

import (
	"context"
	"sync"
	"time"
)

// lazyDeadline is [context.WithDeadline], put off until somebody asks whether the
// context has ended. With a timer for each event, a []byte takes twice as long to
// reach one subscriber.
type lazyDeadline struct {
	deadline time.Time

	mu       sync.Mutex
	ctx      context.Context    // the parent, until there is a cancel
	cancel   context.CancelFunc // or nil
	released bool
}

func (c *lazyDeadline) Deadline() (time.Time, bool) { return c.deadline, true }
func (c *lazyDeadline) Done() <-chan struct{}       { return c.started().Done() }
func (c *lazyDeadline) Err() error                  { return c.started().Err() }

func (c *lazyDeadline) Value(key any) any {
	c.mu.Lock()
	ctx := c.ctx
	c.mu.Unlock()
	return ctx.Value(key)
}

func (c *lazyDeadline) started() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cancel == nil {
		c.ctx, c.cancel = context.WithDeadline(c.ctx, c.deadline)
		if c.released {
			c.cancel()
		}
	}
	return c.ctx
}

func (c *lazyDeadline) passed() bool { return time.Until(c.deadline) <= 0 }

// release cancels the context.
func (c *lazyDeadline) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.released = true
	if c.cancel != nil {
		c.cancel()
	}
}
