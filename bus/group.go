package bus

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// group is this process's part of a group, or one server of a method.
//
// An event goes from a feed (feed.go) of the group's session (session.go), by its
// route (routes.go), to a member as a job. There it waits its turn
// (scheduling.go) until a worker (workers.go) runs it (job.go).
type group struct {
	bus     *Bus
	name    string
	slot    string // its key in Bus.groups
	kind    transport.Kind
	parking chan struct{} // held to park, so that the limit is exact in this process

	failures, parkings, troubles throttle

	mu        sync.Mutex // is taken before Bus.mu
	changed   sync.Cond  // for run, which waits for members and for handlers
	members   map[*Subscription]struct{}
	routes    routes
	exclusive bool
	session   *session // the latest
	ended     bool

	// These are sums over the members.
	prefetch   int // of those that are not paused
	maxWorkers int
	blocked    int

	aside       map[string]time.Time // the patterns of its Aside queues, and when this process last announced each
	saidAside   map[string]bool      // the patterns for which setting aside has been logged
	lastFailure error
}

const (
	groupPrefix  = "bus.group."
	parkedPrefix = "bus.parked."
)

func groupQueue(group string) string  { return groupPrefix + group }
func parkedQueue(group string) string { return parkedPrefix + group }

func (g *group) queue() transport.Queue {
	if g.kind == transport.Method {
		return transport.Queue{Name: methodQueue(g.name), Kind: g.kind}
	}
	return transport.Queue{Name: groupQueue(g.name), Kind: g.kind}
}

// change runs f while nobody else subscribes, or declares or deletes a group.
func (b *Bus) change(ctx context.Context, f func() error) error {
	select {
	case b.changing <- struct{}{}:
		defer func() { <-b.changing }()
	case <-ctx.Done():
	}
	b.mu.Lock()
	stopped := b.stopped
	b.mu.Unlock()
	if stopped {
		return ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return f()
}

func (b *Bus) group(slot string) *group {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.groups[slot]
}

func (b *Bus) currentGroups() []*group {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.groups))
}

// join adds s to the group of that name. If that starts the group, and nothing
// holds it back, it waits to hear that the broker lets it consume.
func (b *Bus) join(ctx context.Context, name string, kind transport.Kind, s *Subscription) error {
	slot := name
	if kind == transport.Method {
		slot = b.newID() // stopping a shared consumer would take the queue with it
	}
	var started chan error
	err := b.change(ctx, func() error {
		g := b.group(slot)
		if err := b.declareFor(ctx, name, kind, g.unbound(s.handlers), s.options.From); err != nil {
			return err
		}
		if joined, err := g.accept(s); joined || err != nil {
			return err
		}
		g = &group{bus: b, name: name, slot: slot, kind: kind, parking: make(chan struct{}, 1), members: map[*Subscription]struct{}{}, saidAside: map[string]bool{}}
		g.changed.L, g.session = &g.mu, &session{stopping: true, finished: true}
		if !g.awaitsWiring() && !s.options.Exclusive {
			started = make(chan error, 1)
		}
		b.mu.Lock()
		b.groups[slot] = g
		if kind == transport.Method {
			b.serving[name] = append(b.serving[name], g)
		}
		b.mu.Unlock()
		g.mu.Lock()
		defer g.mu.Unlock()
		b.running.Go(func() { g.run(started) })
		return g.acceptLocked(s)
	})
	if err != nil || started == nil {
		return err
	}
	select {
	case err = <-started:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		s.Close()
	}
	return err
}

func (b *Bus) declareFor(ctx context.Context, name string, kind transport.Kind, patterns []string, from time.Time) error {
	if from.IsZero() || len(patterns) == 0 {
		return b.declare(ctx, name, kind, patterns)
	}
	return b.declareFrom(ctx, name, patterns, from)
}

// declare makes sure of the queues of a group or method. With no patterns it does nothing.
func (b *Bus) declare(ctx context.Context, name string, kind transport.Kind, patterns []string) error {
	switch {
	case len(patterns) == 0:
		return nil
	case kind == transport.Method:
		return b.transport.Declare(ctx, transport.Queue{Name: methodQueue(name), Kind: kind})
	}
	return b.declareGroup(ctx, name, kind, patterns)
}

// unbound returns the handlers' patterns that no member has had bound. g may be nil.
func (g *group) unbound(handlers []Handler) (patterns []string) {
	if g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
	}
	for _, h := range handlers {
		if g == nil || !g.routes.isBound(h.pattern) {
			patterns = append(patterns, h.pattern)
		}
	}
	return patterns
}

// accept reports false if g is nil or has ended.
func (g *group) accept(s *Subscription) (bool, error) {
	if g == nil {
		return false, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ended {
		return false, nil
	}
	return true, g.acceptLocked(s)
}

func (g *group) acceptLocked(s *Subscription) error {
	if len(g.members) > 0 && g.exclusive != s.options.Exclusive {
		return invalid("all members of a group must agree on Exclusive")
	}
	s.group, s.wake.L, g.exclusive = g, &g.mu, s.options.Exclusive
	g.addLocked(s)
	for _, h := range s.handlers {
		g.routes.byPattern[h.pattern].bound = true
	}
	if ctx := s.options.Context; ctx != nil {
		s.stopWatching = context.AfterFunc(ctx, func() { s.abort(context.Cause(ctx)) })
	}
	g.membersChangedLocked()
	return nil
}

// addLocked and removeLocked go round a change to whether s is paused, too.
func (g *group) addLocked(s *Subscription) {
	g.members[s] = struct{}{}
	g.routes.add(s)
	g.prefetch += s.prefetchLocked()
	g.maxWorkers += s.options.MaxWorkers
}

func (g *group) removeLocked(s *Subscription) {
	delete(g.members, s)
	g.routes.remove(s)
	g.prefetch -= s.prefetchLocked()
	g.maxWorkers -= s.options.MaxWorkers
}

func (g *group) dropUnusedRoutesLocked(s *Subscription) {
	for _, h := range s.handlers {
		g.routes.dropIfUnused(h.pattern)
	}
}

// membersChangedLocked makes the session suit the members.
func (g *group) membersChangedLocked() {
	if !g.wantsEventsLocked() || g.session.hasWrongFeedsLocked() {
		g.session.stopLocked()
	}
	g.session.resizeLocked()
	for _, f := range g.session.feeds {
		f.replaceReaderLocked() // another member may need it
	}
	g.changed.Broadcast()
}

// wantsEventsLocked is true of a private group even while it is paused, since its
// backlog is measured here.
func (g *group) wantsEventsLocked() bool {
	return g.prefetch > 0 || g.kind == transport.Private && len(g.members) > 0
}

func (g *group) awaitsWiring() bool { return g.kind != transport.Method && g.bus.wiring.Load() > 0 }

func (g *group) closeAll(reason error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.session.stopLocked()
	for s := range g.members {
		s.closeLocked(reason)
	}
}

// run serves one session after another until the last member has gone. It tells
// started, which may be nil, whether the first could consume.
func (g *group) run(started chan<- error) {
	report := func(err error) {
		select {
		case started <- err:
		default:
		}
		started = nil
	}
	defer report(nil)
	const shortestPause, longestPause = 10 * time.Millisecond, 5 * time.Second
	var pause time.Duration
	for s := g.nextSession(); s != nil; s = g.nextSession() {
		err := s.serve(pause, func() {
			pause = 0
			report(nil)
		})
		if err == nil {
			continue
		}
		pause = min(max(2*pause, shortestPause), longestPause)
		switch {
		case errors.Is(err, ErrClosed):
			g.closeAll(nil)
		case errors.Is(err, errStreamLost), errors.Is(err, warren.ErrRestarted), errors.Is(err, warren.ErrNotFound) && pause == shortestPause:
		case started != nil:
			report(err)
		case errors.Is(err, warren.ErrClosed):
			g.bus.options.Logger.Warn("bus: the broker has closed; ending the subscriptions", "group", g.name)
			g.closeAll(err)
		default:
			g.warn(&g.troubles, "bus: cannot consume; trying again", "error", err)
		}
	}
	if g.kind == transport.Private {
		g.deletePrivate() // again, in case it was being declared just then
	}
}

// nextSession waits until a member wants events. It returns nil if the group has ended.
func (g *group) nextSession() *session {
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(g.members) > 0 && (!g.wantsEventsLocked() || g.awaitsWiring()) {
		g.changed.Wait()
	}
	if len(g.members) > 0 {
		g.session = newSession(g)
		return g.session
	}
	g.ended = true
	g.bus.mu.Lock()
	defer g.bus.mu.Unlock()
	delete(g.bus.groups, g.slot)
	g.bus.serving[g.name] = slices.DeleteFunc(g.bus.serving[g.name], func(other *group) bool { return other == g })
	if len(g.bus.serving[g.name]) == 0 {
		delete(g.bus.serving, g.name)
	}
	return nil
}
