package bus

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/fifo"
)

// Subscription is one member of a group. It is safe for concurrent use, also
// from its own handlers.
type Subscription struct {
	group     *group
	options   SubscribeOptions
	handlers  []Handler
	batchSize int             // the largest of its handlers', or 0
	coder     *coder          // or nil, for each topic's own
	handling  context.Context // the parent of its handlers' contexts
	interrupt context.CancelCauseFunc
	done      chan struct{}

	// The rest is guarded by group.mu.
	paused, closed bool
	err            error
	stopWatching   func() bool     // options.Context, or nil
	places         []*list.Element // in the route of each handler

	// Its jobs: see scheduling.go.
	runnable   fifo.Queue[*job]
	lanes      map[string]*lane
	onlyLane   lane
	spareLanes spares[lane]
	waiting    map[*job]*time.Timer // for another attempt; with no timer, for Replay or Discard
	load       int                  // all its jobs, running or not
	pacing     pacing
	blocked    int // those that a failure or a pause keeps from running

	// Its workers: see workers.go.
	workers       map[*worker]struct{}
	reader        worker // stands for a feed's reader while that runs a job
	size          int    // the workers that there may be now
	idle, running int
	peak          int // the most that were running since the last review
	review        *time.Timer
	watchdog      *time.Timer
	wake          sync.Cond // for idle workers
}

// Subscribe joins the named group with one handler for each of several topics.
// They share the subscription's workers, so with one worker the order holds
// across them. If several match an event, the first has it. Options may be nil.
//
// A group can also get its handlers from separate subscriptions, in any process.
// An event that reaches a process with no handler for it is set aside for one
// that has. See [Bus.Wire] for subscribing at the start of a program.
func (b *Bus) Subscribe(group string, options *SubscribeOptions, handlers ...Handler) (*Subscription, error) {
	kind, o := transport.Group, orZero(options)
	if group == "" {
		group, kind, o.Exclusive = "private."+b.newID(), transport.Private, false
	} else if o.MaxBacklog != 0 {
		return nil, invalid("MaxBacklog is for a private subscription, since a named group loses nothing")
	}
	if err := checkName("group", group); err != nil {
		return nil, err
	}
	return b.subscribe(group, kind, o, handlers)
}

// Wire runs subscribeAll, and lets the subscriptions that it makes start only when
// it has returned. Otherwise the first could work off its backlog, and publish,
// before the groups for those events exist. Methods, and groups that this bus is
// consuming already, are not held back.
//
// If subscribeAll fails, Wire returns its error, and the bus starts no group any
// more: shut it down.
func (b *Bus) Wire(subscribeAll func() error) error {
	b.wiring.Add(1)
	if err := subscribeAll(); err != nil {
		return err
	}
	b.wiring.Add(-1)
	for _, g := range b.currentGroups() {
		g.mu.Lock()
		g.changed.Broadcast()
		g.mu.Unlock()
	}
	return nil
}

// setUpTimeout bounds the calls that take no context.
const setUpTimeout = 30 * time.Second

func (b *Bus) subscribe(name string, kind transport.Kind, o SubscribeOptions, handlers []Handler) (*Subscription, error) {
	batchSize, err := largestBatchOf(handlers)
	if err != nil {
		return nil, err
	}
	if o, err = o.withDefaults(batchSize); err != nil {
		return nil, err
	}
	s := &Subscription{
		options: o, size: o.Workers, handlers: slices.Clone(handlers), done: make(chan struct{}),
		lanes: map[string]*lane{}, waiting: map[*job]*time.Timer{}, workers: map[*worker]struct{}{},
	}
	s.batchSize, s.pacing.used = batchSize, batchSize > 0 || o.Rate > 0
	if o.Codec != nil {
		s.coder = newCoder(o.Codec)
	}
	if len(handlers) == 0 {
		return nil, invalid("a subscription needs a handler")
	}
	for _, h := range handlers {
		if h.handle == nil {
			return nil, invalid("a handler or its key function is nil")
		}
		if o.HoldKey && o.MaxWorkers > 1 && h.orderBy == nil {
			return nil, invalid("HoldKey with several workers needs a KeyedHandler for %q", h.pattern)
		}
		if err := cmp.Or(checkPattern(h.pattern), h.check(s.coderFor(b.topics.forKey(h.pattern)))); err != nil {
			return nil, err
		}
	}
	if !o.From.IsZero() {
		if err := b.checkFrom(kind, handlers); err != nil {
			return nil, err
		}
	}
	s.handling, s.interrupt = context.WithCancelCause(b.handling)
	ctx, cancel := context.WithTimeout(b.alive, setUpTimeout)
	defer cancel()
	if err := b.join(ctx, name, kind, s); err != nil {
		s.interrupt(err)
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
// group's other members or, if they have no handler for them, wait.
func (s *Subscription) Pause() { s.setPaused(true) }

// Resume undoes Pause.
func (s *Subscription) Resume() { s.setPaused(false) }

func (s *Subscription) setPaused(paused bool) {
	g := s.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.closed || s.paused == paused {
		return
	}
	g.removeLocked(s)
	s.paused = paused
	g.addLocked(s)
	if s.load > 0 && g.kind != transport.Private {
		g.session.stopLocked() // so that its events are shared out anew
	}
	for range min(s.runnable.Len(), s.options.MaxWorkers) {
		s.startWorkerLocked()
	}
	g.membersChangedLocked()
}

// Close leaves the group, whose events then go to its other members or wait for
// the next. It does not wait for running handlers: see [Subscription.Done].
// Closing again does nothing.
func (s *Subscription) Close() {
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	s.closeLocked(nil)
}

// abort is Close for a reason, and cancels the running handlers.
func (s *Subscription) abort(reason error) {
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	s.interrupt(reason)
	s.closeLocked(reason)
}

func (s *Subscription) closeLocked(reason error) {
	if s.closed {
		return
	}
	g := s.group
	s.closed, s.err = true, reason
	if s.load > 0 {
		g.session.stopLocked()
	}
	g.removeLocked(s)
	g.dropUnusedRoutesLocked(s)
	g.membersChangedLocked()
	if g.kind == transport.Private {
		g.bus.forgetUnlessStopped(g.name)
		g.bus.running.Go(g.deletePrivate)
	}
	if s.stopWatching != nil {
		s.stopWatching()
	}
	if s.review != nil {
		s.review.Stop()
	}
	if s.pacing.timer != nil {
		s.pacing.timer.Stop()
	}
	s.wake.Broadcast()
	s.finishIfDoneLocked()
}

func (s *Subscription) finishIfDoneLocked() {
	if s.closed && len(s.workers) == 0 && s.running == 0 {
		if s.watchdog != nil {
			s.watchdog.Stop()
		}
		s.interrupt(nil)
		close(s.done)
	}
}

// Done returns a channel that is closed once the subscription is, and its last
// handler has returned.
func (s *Subscription) Done() <-chan struct{} { return s.done }

// Err returns why the subscription has ended: [ErrTooSlow], the error of its
// Context, or that of a broker that has closed. It is nil while it runs, and after
// Close, DeleteGroup or Shutdown.
func (s *Subscription) Err() error {
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	return s.err
}
