package bus

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/fifo"
)

// SubscribeOptions configure a subscription. The zero value gives the defaults.
type SubscribeOptions struct {
	// Workers is how many events are handled at once. The default is 1, and then
	// they are handled in order.
	Workers int
	// MaxWorkers lets the number grow to that while events wait. It shrinks back to
	// Workers as they are no longer needed.
	MaxWorkers int
	// Prefetch is how many events are fetched ahead for each worker. The default is
	// 32. With 1, members in other processes get all that this one is not working on.
	Prefetch int

	// Attempts is how often an event is tried before it is parked. The default is 5.
	Attempts int
	// Backoff is the wait before the first retry, and doubles for each further one,
	// up to MaxBackoff. The defaults are 100 milliseconds, and 1 minute or Backoff,
	// whichever is longer.
	Backoff, MaxBackoff time.Duration
	// LetPass gives up the order for an event that fails, so that later ones need
	// not wait for its retries.
	LetPass bool
}

func (o SubscribeOptions) withDefaults() (SubscribeOptions, error) {
	for name, negative := range map[string]bool{
		"Workers": o.Workers < 0, "MaxWorkers": o.MaxWorkers < 0, "Prefetch": o.Prefetch < 0,
		"Attempts": o.Attempts < 0, "Backoff": o.Backoff < 0, "MaxBackoff": o.MaxBackoff < 0,
	} {
		if negative {
			return o, invalid("%s is negative", name)
		}
	}
	o.Workers, o.Prefetch, o.Attempts = cmp.Or(o.Workers, 1), cmp.Or(o.Prefetch, 32), cmp.Or(o.Attempts, 5)
	o.MaxWorkers = cmp.Or(o.MaxWorkers, o.Workers)
	o.Backoff = cmp.Or(o.Backoff, 100*time.Millisecond)
	o.MaxBackoff = cmp.Or(o.MaxBackoff, max(time.Minute, o.Backoff))
	switch {
	case o.MaxWorkers < o.Workers:
		return o, invalid("MaxWorkers, %d, is less than Workers, %d", o.MaxWorkers, o.Workers)
	case max(o.MaxWorkers, o.Prefetch) > largestPrefetch:
		return o, invalid("the most for Workers, MaxWorkers and Prefetch is %d", largestPrefetch)
	case o.MaxBackoff > MaxDelay:
		return o, invalid("a back-off of %v is over the limit of %v", o.MaxBackoff, MaxDelay)
	}
	return o, nil
}

// backoff returns the wait after that many attempts.
func (o SubscribeOptions) backoff(attempts int) time.Duration {
	wait := o.Backoff
	for ; attempts > 1 && wait < o.MaxBackoff; attempts-- {
		wait *= 2
	}
	return min(wait, o.MaxBackoff)
}

// Subscription is one member of a group. It is safe for concurrent use, also
// from its own handlers.
type Subscription struct {
	group    *group
	options  SubscribeOptions
	handlers []Handler
	closing  chan struct{}
	done     chan struct{}

	// Guarded by group.mu. See workers.go.
	paused, closed bool
	runnable       fifo.Queue[*job]
	behind         map[string]*fifo.Queue[*job] // for each key that is in use, the jobs that wait for it
	load           int                          // jobs that wait or run
	size           int                          // the workers that there may be now
	workers, idle  int
	peak           int // the most that were busy since the last review
	review         *time.Timer
	wake           sync.Cond // for idle workers
	resumed        sync.Cond // for those in a retry
}

// Subscribe joins the named group with one handler for each of several topics.
// They share the subscription's workers, so with one worker the order holds
// across them. If several match an event, the first has it. Options may be nil.
//
// A group can also get its handlers from separate subscriptions. An event for
// which this process has none in the group is parked, though not within a second
// of a member's coming or going.
func (b *Bus) Subscribe(group string, options *SubscribeOptions, handlers ...Handler) (*Subscription, error) {
	lifetime := Lasting
	if group == "" {
		group, lifetime = "private."+b.newID(), Private
	}
	if err := checkName("group", group); err != nil {
		return nil, err
	}
	return b.subscribe(group, lifetime, orZero(options), handlers)
}

// setUpTimeout bounds the calls that take no context.
const setUpTimeout = 30 * time.Second

func (b *Bus) subscribe(name string, lifetime Lifetime, o SubscribeOptions, handlers []Handler) (_ *Subscription, err error) {
	if o, err = o.withDefaults(); err != nil {
		return nil, err
	}
	if len(handlers) == 0 {
		return nil, invalid("a subscription needs a handler")
	}
	s := &Subscription{
		options: o, size: o.Workers, handlers: slices.Clone(handlers), closing: make(chan struct{}), done: make(chan struct{}),
	}
	for _, h := range handlers {
		if h.handle == nil {
			return nil, invalid("a handler or its key function is nil")
		}
		if err := cmp.Or(checkName("topic or method", h.pattern), h.check(b)); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(b.alive, setUpTimeout)
	defer cancel()
	if err := b.change(ctx, func() error { return b.join(ctx, name, lifetime, s) }); err != nil {
		return nil, fmt.Errorf("bus: cannot subscribe to %q: %w", name, err)
	}
	return s, nil
}

// Group returns the name of the subscription's group, which for a private one is made up.
func (s *Subscription) Group() string { return s.group.name }

// Workers returns how many workers the subscription may use at present.
func (s *Subscription) Workers() int {
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	return s.size
}

// Pause lets the running handlers finish and starts no more. Events go to the
// group's other members or, if they have no handler for them, wait, and in time
// hold up those behind them.
func (s *Subscription) Pause() { s.setPaused(true) }

// Resume undoes Pause.
func (s *Subscription) Resume() { s.setPaused(false) }

func (s *Subscription) setPaused(paused bool) {
	s.group.update(func() {
		s.paused = paused
		s.resumed.Broadcast()
	})
}

// Close leaves the group, whose events then go to its other members or wait for
// the next. It does not wait for running handlers: see [Subscription.Done].
// Closing again does nothing.
func (s *Subscription) Close() {
	g := s.group
	if g.lifetime == Private {
		g.bus.forget(g.name)
	}
	g.update(s.closeLocked)
}

func (s *Subscription) closeLocked() {
	if s.closed {
		return
	}
	s.closed = true
	close(s.closing)
	s.wake.Broadcast()
	s.resumed.Broadcast()
	if s.review != nil {
		s.review.Stop()
	}
	if s.workers == 0 {
		close(s.done)
	}
}

// Done returns a channel that is closed once the subscription is, and its last
// handler has returned.
func (s *Subscription) Done() <-chan struct{} { return s.done }
