package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/clock"
)

// Remaining counts the events that are left when a bus shuts down. All but Unattended
// are in the groups that the bus has declared or joined.
type Remaining struct {
	// Waiting events wait for a handler, or in their place for a retry.
	Waiting int
	// Delayed events were published with a delay that has not passed. On RabbitMQ this
	// counts those of all buses, and includes the ones that would be Retrying.
	Delayed int
	// Retrying events wait for a retry, and let later events pass meanwhile.
	Retrying int
	Parked   int
	// Unattended events are in other groups that have no member.
	Unattended int
}

// Total returns the sum.
func (r Remaining) Total() int { return r.Waiting + r.Delayed + r.Retrying + r.Parked + r.Unattended }

// String gives all the counts.
func (r Remaining) String() string {
	var others string
	if r.Unattended > 0 {
		others = fmt.Sprintf(", %d in other groups with no member", r.Unattended)
	}
	return fmt.Sprintf("events remaining: %d (%d waiting, %d delayed, %d retrying, %d parked%s)", r.Total(), r.Waiting, r.Delayed, r.Retrying, r.Parked, others)
}

const (
	// retryPatience is how long Shutdown waits for retries if it has no deadline.
	retryPatience = 10 * time.Second
	// unwindTimeout is how long Shutdown waits for handlers that it has cancelled.
	unwindTimeout = 500 * time.Millisecond
	// countTimeout bounds the last questions to the transport.
	countTimeout = 5 * time.Second
)

// Shutdown refuses new publishes and calls, except from handlers, and finishes
// the work. If the events are only in memory, that is the whole backlog, with its
// retries and what handlers add to it, but not events published with a delay. If
// they outlive the process, it is only the handlers that are running.
//
// If ctx has no deadline, retries get 10 seconds; after that, an event that fails
// is parked at once. When ctx ends, Shutdown cancels the handlers' contexts and
// returns the error of ctx. If any events remain in memory, the error is also
// [ErrUnfinished], names the handlers' last errors, and is logged.
//
// So do not pass the context whose end was the signal to stop: since that has ended,
// Shutdown would abandon the work at once.
//
// The bus is closed in any case, and further calls give [ErrClosed]. It waits for
// handlers, so they must not wait for it.
func (b *Bus) Shutdown(ctx context.Context) (Remaining, error) {
	if b.draining.Swap(true) {
		return Remaining{}, ErrClosed
	}
	finished := b.transport.Durable() || b.drain(ctx)
	groups := b.currentGroups()
	idle := b.stop(ctx)
	finished = awaitClosed(idle, ctx.Done()) && finished
	if !finished {
		b.interrupt()
		unwinding, cancel := context.WithTimeout(context.Background(), unwindTimeout)
		defer cancel()
		awaitClosed(idle, unwinding.Done())
	}

	last, cancel := context.WithTimeout(context.Background(), countTimeout)
	defer cancel()
	remaining, err := b.count(last)
	lost := remaining.Total() > remaining.Unattended+b.outbox.kept() && !b.transport.Durable()
	switch {
	case lost && !finished:
		err = errors.Join(fmt.Errorf("%w (%w); %s", ErrUnfinished, ctx.Err(), remaining), err)
	case !finished:
		err = errors.Join(fmt.Errorf("bus: shutdown cut short (%w); %s", ctx.Err(), remaining), err)
	case lost:
		err = errors.Join(fmt.Errorf("%w; %s", ErrUnfinished, remaining), err)
	}
	if lost {
		err = errors.Join(err, lastFailures(groups))
		b.options.Logger.Error("bus: shut down with work left", "error", err) // a deferred Shutdown has no other way to say so
	}
	return remaining, errors.Join(err, b.outbox.stop(last), b.close(last))
}

func (b *Bus) close(ctx context.Context) error {
	b.disconnect()
	b.monitor.stop()
	b.inbox.stop(ctx, b)
	b.mu.Lock()
	private := slices.Compact(slices.Sorted(slices.Values(b.private)))
	b.mu.Unlock()
	for _, group := range private {
		_ = b.deleteGroup(ctx, group, transport.Private) // failing that, the transport lets it expire
	}
	return b.transport.Close()
}

// lastFailures is text, so that Shutdown's error is not taken for a handler's.
func lastFailures(groups []*group) error {
	var failures []error
	for _, g := range groups {
		g.mu.Lock()
		if g.lastFailure != nil {
			failures = append(failures, errors.New(errorText(g.lastFailure)))
		}
		g.mu.Unlock()
	}
	return errors.Join(failures...)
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

// drain reports whether the backlog was worked off before ctx ended.
func (b *Bus) drain(ctx context.Context) bool {
	start, said := time.Now(), false
	_, bounded := ctx.Deadline()
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
		if !bounded && time.Since(start) >= retryPatience {
			b.lastAttempts.Store(true)
		}
		before := b.Stats()                            // a handler may publish to a group that has been looked at
		_, delayed, _ := b.transport.CountDelayed(ctx) // first, since they go on to the groups
		retrying := delayed > 0 && before.Retried > 0 && !b.lastAttempts.Load()
		busy := b.publishing.Load() > 0
		for _, g := range b.currentGroups() {
			working, waiting := g.progress(ctx)
			busy, retrying = busy || working, retrying || waiting
		}
		if !busy && (!retrying || b.outbox.keepsRetries(ctx)) && b.Stats() == before {
			return true
		}
		if retrying && !said && time.Since(start) >= time.Second {
			said = true
			b.options.Logger.Warn("bus: Shutdown is waiting for retries", "error", lastFailures(b.currentGroups()))
		}
		if !clock.Sleep(pause, ctx.Done()) {
			return false
		}
	}
}

// progress reports whether the group has work that it will get done, and whether it
// has retries to wait for. Once it is time for last attempts, it starts those.
func (g *group) progress(ctx context.Context) (working, retries bool) {
	g.mu.Lock()
	for s := range g.members {
		s.lookAgainLocked() // a batch no longer waits to fill
		working = working || s.running > 0 || s.runnable.Len() > 0 && !s.paused
		for j := range s.waiting {
			if j.outcome == retrying && !s.paused {
				retries = true
				if g.bus.lastAttempts.Load() {
					s.wakeLocked(j)
				}
			}
		}
	}
	session := g.session
	wanted := g.prefetch > 0 && (!session.stopping || !g.awaitsWiring())
	working = working || session.copying || session.stopping && !session.finished
	held := map[string]int{} // for each queue that more can be fetched from
	if !session.consuming || session.stopping {
		held[g.queue().Name] = 0
		for _, pattern := range g.readableAsideLocked() {
			held[asideQueue(g.name, pattern).Name] = 0
		}
		working = working || wanted && !session.planned && g.kind == transport.Group && !g.exclusive
	}
	for _, f := range session.feeds {
		switch {
		case session.stopping:
		case f.held < f.prefetch || !f.streaming:
			held[f.queue.Name] = f.held
		case !session.consuming: // the feeds that come after it cannot start
			wanted = false
		}
	}
	g.mu.Unlock()
	for queue, fetched := range held {
		if wanted && !working {
			count, _ := g.bus.countIn(ctx, queue)
			working = count > fetched
		}
	}
	return working, retries
}

// stop closes every subscription, and returns a channel that is closed once their
// goroutines have ended. Servers are last, since handlers may be calling them.
func (b *Bus) stop(ctx context.Context) <-chan struct{} {
	b.mu.Lock()
	b.stopped = true
	b.mu.Unlock()
	members := b.closeMembers(false)
	idle := make(chan struct{})
	go func() {
		b.changing <- struct{}{} // somebody may have been subscribing just then
		<-b.changing
		for _, s := range append(members, b.closeMembers(false)...) {
			awaitClosed(s.done, ctx.Done())
		}
		b.closeMembers(true)
		b.running.Wait()
		close(idle)
	}()
	return idle
}

// closeMembers closes and returns either the servers or all other subscriptions.
func (b *Bus) closeMembers(servers bool) (closed []*Subscription) {
	groups := slices.DeleteFunc(b.currentGroups(), func(g *group) bool { return (g.kind == transport.Method) != servers })
	for _, g := range groups {
		g.mu.Lock()
		closed = slices.AppendSeq(closed, maps.Keys(g.members))
		g.mu.Unlock()
	}
	if servers {
		b.mu.Lock()
		b.servers = map[string]*Subscription{}
		for _, s := range closed {
			b.servers[s.group.name] = s
		}
		b.mu.Unlock()
	}
	for _, g := range groups {
		g.closeAll(nil)
	}
	return closed
}

func (b *Bus) count(ctx context.Context) (r Remaining, err error) {
	b.mu.Lock()
	known := maps.Clone(b.known)
	b.mu.Unlock()
	add := func(sum *int, queue string) {
		if err == nil {
			var count int
			count, err = b.countIn(ctx, queue)
			*sum += count
		}
	}
	var aside []transport.Queue
	r.Delayed, r.Retrying, err = b.transport.CountDelayed(ctx)
	if err == nil {
		aside, err = b.transport.List(ctx, transport.Aside)
	}
	for group := range known {
		add(&r.Waiting, groupQueue(group))
		add(&r.Parked, parkedQueue(group))
		for _, pattern := range asidePatterns(aside, group) {
			add(&r.Waiting, asideQueue(group, pattern).Name)
		}
	}
	var backlogs map[string]int
	if err == nil {
		backlogs, err = b.unattended(ctx, func(group string) bool { return known[group] })
	}
	if err != nil {
		return r, fmt.Errorf("bus: cannot count the events that remain: %w", err)
	}
	for _, waiting := range backlogs {
		r.Unattended += waiting
	}
	b.monitor.log(b, backlogs)
	return r, nil
}
