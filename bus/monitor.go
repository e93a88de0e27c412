package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// GroupInfo describes a named group.
type GroupInfo struct {
	Name   string
	Topics []string
	// Members counts the buses that are taking its events: not those that are
	// paused, or that stand by.
	Members int
	// Waiting counts the events that are not yet handled or parked, and SetAside
	// those of them that wait for a member with a handler for their topic. On
	// RabbitMQ, those that other processes have fetched are left out.
	Waiting, SetAside int
	Parked            int
	// Oldest is the age of the oldest waiting event, to a second. On RabbitMQ, a
	// group that has members shows it only to them.
	Oldest time.Duration
	// Retries counts the failed attempts that this bus has scheduled again.
	Retries uint64
}

// Groups lists all named groups by name, whichever process has declared them.
func (b *Bus) Groups(ctx context.Context) ([]GroupInfo, error) {
	if b.alive.Err() != nil {
		return nil, ErrClosed
	}
	queues, err := b.transport.List(ctx, transport.Group)
	var aside []transport.Queue
	if err == nil {
		aside, err = b.transport.List(ctx, transport.Aside)
	}
	var groups []GroupInfo
	for _, q := range queues {
		if err != nil {
			break
		}
		info := GroupInfo{Name: strings.TrimPrefix(q.Name, groupPrefix), Topics: slices.Sorted(slices.Values(q.Patterns))}
		err = b.describe(ctx, &info, asidePatterns(aside, info.Name))
		if err == nil {
			groups = append(groups, info)
		} else if errors.Is(err, warren.ErrNotFound) {
			err = nil
		}
	}
	if err == nil {
		groups, err = b.addStored(ctx, groups)
	}
	if err != nil {
		return nil, fmt.Errorf("bus: cannot list the groups: %w", err)
	}
	slices.SortFunc(groups, func(a, b GroupInfo) int { return cmp.Compare(a.Name, b.Name) })
	return groups, nil
}

// addStored adds the groups and events that an outbox keeps for a broker in memory.
func (b *Bus) addStored(ctx context.Context, groups []GroupInfo) ([]GroupInfo, error) {
	l := memoryOutboxes.on(b.Broker())
	if l == nil {
		return groups, nil
	}
	all, err := l.outbox.Groups(ctx)
	for name, stored := range all {
		i := slices.IndexFunc(groups, func(g GroupInfo) bool { return g.Name == name })
		if i < 0 {
			i, groups = len(groups), append(groups, GroupInfo{Name: name})
		}
		g := &groups[i]
		g.Topics = slices.Compact(slices.Sorted(slices.Values(append(g.Topics, stored.Patterns...))))
		g.SetAside += stored.SetAside
		g.Waiting, g.Parked = max(g.Waiting+stored.Waiting, g.SetAside), max(g.Parked+stored.Parked, 0)
		g.noteWaitingSince(stored.Oldest)
	}
	return groups, err
}

// noteWaitingSince ignores the zero time.
func (g *GroupInfo) noteWaitingSince(published time.Time) {
	if !published.IsZero() {
		g.Oldest = max(g.Oldest, time.Since(published).Truncate(time.Second))
	}
}

func (b *Bus) describe(ctx context.Context, info *GroupInfo, aside []string) error {
	state, err := b.transport.Inspect(ctx, groupQueue(info.Name))
	if err != nil {
		return err
	}
	here := b.group(info.Name).fetched()
	if info.Parked, err = b.countIn(ctx, parkedQueue(info.Name)); err != nil {
		return err
	}
	queues := []string{groupQueue(info.Name)}
	for _, pattern := range aside {
		queue := asideQueue(info.Name, pattern).Name
		count, err := b.countIn(ctx, queue)
		if err != nil {
			return err
		}
		if count > 0 {
			info.SetAside += count
			queues = append(queues, queue)
		}
	}
	b.mu.Lock()
	info.Retries = b.retries[info.Name]
	b.mu.Unlock()
	info.Members = state.Consumers
	info.Waiting = max(state.Ready+max(state.Unacked, here.count)+info.SetAside-here.parked, 0)
	info.Parked += here.parked

	info.noteWaitingSince(here.oldest)
	for _, queue := range queues {
		published, err := b.transport.Oldest(ctx, queue)
		if err != nil {
			return err
		}
		info.noteWaitingSince(published)
	}
	return nil
}

// countIn counts a missing queue as empty.
func (b *Bus) countIn(ctx context.Context, queue string) (int, error) {
	state, err := b.transport.Inspect(ctx, queue)
	if errors.Is(err, warren.ErrNotFound) {
		return 0, nil
	}
	return state.Ready + state.Unacked, err
}

// fetched describes the events that this process holds of a group.
type fetched struct {
	count  int // from the group's own queue
	parked int // in their places
	oldest time.Time
}

// fetched accepts a nil group.
func (g *group) fetched() (f fetched) {
	if g == nil {
		return f
	}
	var first *job
	see := func(j *job) {
		if j.feed.queue.Kind != transport.Aside {
			f.count++
		}
		if first == nil || j.arrival < first.arrival {
			first = j
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for s := range g.members {
		for j := range s.queuedLocked() {
			see(j)
			if j.outcome == held {
				f.parked++
			}
		}
		for w := range s.runningLocked() {
			see(w.job)
			for _, j := range w.job.followers {
				see(j)
			}
		}
	}
	if first != nil {
		f.oldest = publishedAt(first.delivery.Message())
	}
	return f
}

// monitor logs the groups that collect events with no member, as one does that a
// release has renamed. Publishing sets its timer, so an idle bus has none.
type monitor struct {
	armed atomic.Bool

	mu     sync.Mutex
	timer  *time.Timer
	logged map[string]int // the backlog of each group when it was last logged
}

const monitorInterval = 30 * time.Second

func (m *monitor) arm(b *Bus) {
	if m.armed.Load() || m.armed.Swap(true) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.timer = time.AfterFunc(monitorInterval, func() {
		m.armed.Store(false)
		ctx, cancel := context.WithTimeout(b.alive, monitorInterval)
		defer cancel()
		if backlogs, err := b.unattended(ctx, func(group string) bool { return b.group(group) != nil }); err == nil {
			m.log(b, backlogs)
		}
	})
}

func (m *monitor) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.timer != nil {
		m.timer.Stop()
	}
}

// log names a group again each time that its backlog has doubled.
func (m *monitor) log(b *Bus, backlogs map[string]int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for group, waiting := range backlogs {
		if waiting < 2*m.logged[group] {
			backlogs[group] = m.logged[group]
			continue
		}
		b.options.Logger.Warn("bus: a group collects events and has no member; if it is no longer used, DeleteGroup removes it", "group", group, "waiting", waiting)
	}
	m.logged = backlogs
}

// unattended returns the backlogs of the groups that have no member.
func (b *Bus) unattended(ctx context.Context, skip func(group string) bool) (map[string]int, error) {
	queues, err := b.transport.List(ctx, transport.Group)
	if err != nil {
		return nil, err
	}
	backlogs := map[string]int{}
	for _, q := range queues {
		group := strings.TrimPrefix(q.Name, groupPrefix)
		if skip(group) {
			continue
		}
		state, err := b.transport.Inspect(ctx, q.Name)
		if err != nil && !errors.Is(err, warren.ErrNotFound) {
			return nil, err
		}
		if state.Consumers == 0 && state.Ready > 0 {
			backlogs[group] = state.Ready
		}
	}
	return backlogs, nil
}
