package bus

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
)

// largestPrefetch is what AMQP can ask for.
const largestPrefetch = 1<<16 - 1

// group is this process's part of a group: one consumer, whose reader shares the
// deliveries out among the members.
//
// Any change to the members or their size restarts the consumer. The jobs that
// have not started go back to their places in the queue, and come again under the
// new prefetch, to whoever should have them now. A lost connection is the same.
type group struct {
	bus      *Bus
	name     string
	slot     string // its key in Bus.groups
	lifetime Lifetime
	founder  *Subscription   // of a private group, the only member
	parking  chan struct{}   // held to park, so that the limit is exact in this process
	stalled  atomic.Int32    // workers that cannot get rid of an event
	changed  chan struct{}   // wakes a reader that has no consumer
	wanted   context.Context // ends with the last member
	abandon  context.CancelFunc
	done     chan struct{}

	mu        sync.Mutex
	members   []*Subscription
	matcher   *matcher // for the members as they were when the consumer started
	turn      int
	consumer  Consumer
	readerJob *job      // the job that the reader is running itself, if any
	restarted bool      // the consumer was cancelled on purpose, or is out of date
	changedAt time.Time // when a member last came or went
	orphans   orphans
	ended     bool
}

func groupQueue(group string) string  { return "bus.group." + group }
func parkedQueue(group string) string { return "bus.parked." + group }

func (g *group) queue() string {
	if g.lifetime == WhileConsumed {
		return methodQueue(g.name)
	}
	return groupQueue(g.name)
}

// change runs f while nobody else subscribes or deletes a group.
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

// join adds s to the group of that name, starting it if need be.
func (b *Bus) join(ctx context.Context, name string, lifetime Lifetime, s *Subscription) error {
	g := &group{
		bus: b, name: name, slot: name, lifetime: lifetime, founder: s,
		parking: make(chan struct{}, 1), changed: make(chan struct{}, 1), done: make(chan struct{}),
	}
	if lifetime == WhileConsumed {
		g.slot = b.newID() // a restart would take the queue with it, so servers do not share a consumer
	}
	if err := g.declare(ctx, []*Subscription{s}); err != nil {
		return err
	}
	if existing := b.group(g.slot); existing != nil {
		if existing.add(s) {
			return nil
		}
		select { // its last deliveries go back first, to keep the order
		case <-existing.done:
		case <-ctx.Done():
		}
	}

	g.wanted, g.abandon = context.WithCancel(context.Background())
	g.add(s)
	consumer, err := g.consume(ctx)
	for errors.Is(err, warren.ErrNotFound) && ctx.Err() == nil { // a method's queue has just gone with its last server
		if err = g.declare(ctx, []*Subscription{s}); err == nil {
			consumer, err = g.consume(ctx)
		}
	}
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.groups[g.slot] = g
	b.running.Go(func() { g.read(consumer) })
	return nil
}

func (b *Bus) group(slot string) *group {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.groups[slot]
}

// leave takes a group that has ended off the bus.
func (g *group) leave() {
	b := g.bus
	close(g.done)
	if g.lifetime == Private {
		b.deletePrivate(g.founder)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.groups[g.slot] == g {
		delete(b.groups, g.slot)
	}
}

func (g *group) declare(ctx context.Context, members []*Subscription) error {
	if g.lifetime == WhileConsumed {
		return g.bus.transport.Declare(ctx, Queue{Name: g.queue(), Lifetime: WhileConsumed})
	}
	var patterns []string
	for _, s := range members {
		for _, h := range s.handlers {
			patterns = append(patterns, h.pattern)
		}
	}
	return g.bus.declareGroup(ctx, g.name, patterns, g.lifetime)
}

// add reports false if the group has ended.
func (g *group) add(s *Subscription) (added bool) {
	g.update(func() {
		if added = !g.ended; added {
			s.group, s.wake.L, s.resumed.L = g, &g.mu, &g.mu
			g.members = append(g.members, s)
		}
	})
	return added
}

// update makes a change to the members.
func (g *group) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	g.changedAt = time.Now()
	g.ended = !slices.ContainsFunc(g.members, func(s *Subscription) bool { return !s.closed })
	if g.restartLocked(); g.ended {
		g.abandon()
	}
}

func (g *group) closeAll() {
	g.update(func() {
		for _, s := range g.members {
			s.closeLocked()
		}
	})
}

func (g *group) restartLocked() {
	g.restarted = true
	if g.consumer != nil {
		if g.consumer.Cancel(); g.readerJob != nil {
			g.relieveLocked()
		}
		g.consumer = nil
	}
	select {
	case g.changed <- struct{}{}:
	default:
	}
}

// consume starts a consumer to suit the members. If none wants events, it returns nil.
func (g *group) consume(ctx context.Context) (Consumer, error) {
	g.mu.Lock()
	g.members = slices.DeleteFunc(g.members, func(s *Subscription) bool { return s.closed })
	g.matcher, g.restarted = newMatcher(g.members), false
	prefetch := 0
	for _, s := range g.members {
		if !s.paused {
			prefetch = int(min(int64(prefetch)+int64(s.size)*int64(s.options.Prefetch), largestPrefetch))
		}
	}
	g.mu.Unlock()
	if prefetch == 0 {
		return nil, nil
	}
	consumer, err := g.bus.transport.Consume(ctx, g.queue(), prefetch)
	if err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.consumer = consumer; g.restarted {
		g.restartLocked()
	}
	return consumer, nil
}
