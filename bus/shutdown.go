package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren"
)

// Remaining counts the events that are left in the groups which a bus has
// declared or joined.
type Remaining struct {
	Waiting  int // for a handler, or for a retry that keeps the order
	Delayed  int // on RabbitMQ, those of all buses, with the retries
	Retrying int
	Parked   int
}

// Total returns the sum.
func (r Remaining) Total() int { return r.Waiting + r.Delayed + r.Retrying + r.Parked }

// String gives all the counts.
func (r Remaining) String() string {
	return fmt.Sprintf("events remaining: %d (%d waiting, %d delayed, %d retrying, %d parked)", r.Total(), r.Waiting, r.Delayed, r.Retrying, r.Parked)
}

// ErrUnfinished means that Shutdown has left events that are only in memory.
var ErrUnfinished = errors.New("bus: shut down with events in memory")

const (
	// unwindTimeout is how long Shutdown waits for handlers that it has cancelled.
	unwindTimeout = 250 * time.Millisecond
	// countTimeout bounds the last questions to the transport.
	countTimeout = 2 * time.Second
)

// Shutdown refuses new publishes and calls, except from handlers, and finishes
// the work. If the events are only in memory, that is the whole backlog, with its
// retries and what handlers add to it, but not events published with a delay. If
// they outlive the process, it is only the handlers that are running.
//
// When ctx ends, it cancels the handlers' contexts and returns the error of ctx.
// If any events remain in memory, the error is also [ErrUnfinished]. Either way it
// says how many. The bus is closed in any case, and further calls give
// [ErrClosed]. It waits for handlers, so they must not wait for it.
func (b *Bus) Shutdown(ctx context.Context) (Remaining, error) {
	if b.draining.Swap(true) {
		return Remaining{}, ErrClosed
	}
	finished := b.transport.Durable() || b.drain(ctx)
	idle := b.stop()
	if finished = awaitClosed(idle, ctx.Done()) && finished; !finished {
		b.interrupt()
		unwinding, cancel := context.WithTimeout(context.Background(), unwindTimeout)
		defer cancel()
		awaitClosed(idle, unwinding.Done())
	}

	last, cancel := context.WithTimeout(context.Background(), countTimeout)
	defer cancel()
	remaining, err := b.count(last)
	switch lost := remaining.Total() > 0 && !b.transport.Durable(); {
	case lost && !finished:
		err = errors.Join(fmt.Errorf("%w (%w); %s", ErrUnfinished, ctx.Err(), remaining), err)
	case !finished:
		err = errors.Join(fmt.Errorf("bus: shutdown cut short (%w); %s", ctx.Err(), remaining), err)
	case lost:
		err = errors.Join(fmt.Errorf("%w; %s", ErrUnfinished, remaining), err)
	}
	b.disconnect()
	b.caller.stop(last, b)
	b.mu.Lock()
	private := b.private
	b.mu.Unlock()
	for _, group := range private {
		_ = b.deleteGroup(last, group) // failing that, the transport lets it lapse
	}
	return remaining, errors.Join(err, b.transport.Close())
}

// awaitClosed reports whether c is closed by the time that giveUp is.
func awaitClosed(c, giveUp <-chan struct{}) bool {
	select {
	case <-c:
	case <-giveUp:
	}
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (b *Bus) currentGroups() []*group {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.groups))
}

// drain reports whether the backlog was worked off before ctx ended.
func (b *Bus) drain(ctx context.Context) bool {
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
		// A handler may publish to a group that has been looked at.
		before := b.Stats()
		_, retrying, _ := b.transport.CountDelayed(ctx) // first, since they go on to the groups
		busy := retrying > 0 && before.Retried > 0 || b.publishing.Load() > 0 ||
			slices.ContainsFunc(b.currentGroups(), func(g *group) bool { return g.busy(ctx) })
		if !busy && b.Stats() == before {
			return true
		}
		if !sleep(pause, ctx.Done()) {
			return false
		}
	}
}

// busy reports whether the group has work that it will get done.
func (g *group) busy(ctx context.Context) bool {
	g.mu.Lock()
	heldUp, working := g.ended, 0
	for _, s := range g.members {
		heldUp = heldUp || s.paused && !s.closed
		if !s.paused && !s.closed {
			working += s.workers - s.idle
		}
	}
	g.mu.Unlock()
	if stalled := int(g.stalled.Load()); stalled > 0 || working > 0 {
		return working > stalled
	}
	count, _ := g.bus.transport.Count(ctx, g.queue())
	return count > 0 && !heldUp
}

// stop closes every subscription, and returns a channel that is closed once
// their goroutines have ended.
func (b *Bus) stop() <-chan struct{} {
	b.mu.Lock()
	b.stopped = true
	b.mu.Unlock()
	closeAll := func() {
		for _, g := range b.currentGroups() {
			g.closeAll()
		}
	}
	closeAll()
	idle := make(chan struct{})
	go func() {
		b.changing <- struct{}{} // somebody may have been subscribing just then
		<-b.changing
		closeAll()
		b.running.Wait()
		close(idle)
	}()
	return idle
}

func (b *Bus) count(ctx context.Context) (r Remaining, err error) {
	b.mu.Lock()
	groups := slices.Collect(maps.Keys(b.known))
	b.mu.Unlock()
	add := func(sum *int, queue string) {
		if err == nil {
			var count int
			if count, err = b.transport.Count(ctx, queue); errors.Is(err, warren.ErrNotFound) {
				err = nil
			}
			*sum += count
		}
	}
	r.Delayed, r.Retrying, err = b.transport.CountDelayed(ctx)
	for _, group := range groups {
		add(&r.Waiting, groupQueue(group))
		add(&r.Parked, parkedQueue(group))
	}
	if err != nil {
		err = fmt.Errorf("bus: cannot count the events that remain: %w", err)
	}
	return r, err
}
