package bus

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/match"
)

// A group that starts in the past gets a copy of the history in an Aside queue, which
// members read before the group's own. From there on these are events like any others.
//
// Before the group is declared, a start queue notes the time to start from. While that
// queue exists no member consumes: one of them makes the copy, under a lock, and then
// deletes the note. After a crash the next one makes the copy anew, so nothing repeats.
//
// The group is bound by then, so every event is in its queue or in the history before
// the end that the copy has chosen. Those that are in both are left out of the copy.

// historyPattern names the Aside queue for the copy, which suits every handler.
const historyPattern = "#"

const (
	// enoughLiveSeen is how many of the group's first events are compared with the history,
	// where looking at all of them is not possible or would read them from a disk.
	enoughLiveSeen = 50_000
	// clockSkew is how far a publisher's clock may be ahead of the broker's.
	clockSkew = 5 * time.Minute

	copyBatchEvents, copyBatchBytes = 256, 4 << 20
)

func startQueue(group string) transport.Queue {
	return transport.Queue{Name: "bus.start." + group, Kind: transport.Parked}
}

// declareFrom is declareGroup, for a group that starts at that time if it is new.
func (b *Bus) declareFrom(ctx context.Context, group string, patterns []string, from time.Time) error {
	if _, err := b.transport.Inspect(ctx, groupQueue(group)); !errors.Is(err, warren.ErrNotFound) {
		return b.declare(ctx, group, transport.Group, patterns) // with no wait for a copy that is under way
	}
	start := startQueue(group)
	lock, err := b.transport.Lock(ctx, start.Name+".new")
	if err != nil {
		return err
	}
	defer lock.Release()
	if _, err = b.transport.Inspect(ctx, groupQueue(group)); errors.Is(err, warren.ErrNotFound) {
		err = inTurn(
			func() error { return b.transport.Delete(ctx, start) }, // of one who crashed here
			func() error { return b.transport.Declare(ctx, start) },
			func() error {
				return b.transport.Send(ctx, start.Name, transport.Message{Headers: warren.Table{fromHeader: max(from.Unix(), 0)}, Origin: transport.Replacement})
			},
			func() error { return b.transport.Declare(ctx, asideQueue(group, historyPattern)) },
		)
	}
	if err != nil {
		return err
	}
	return b.declare(ctx, group, transport.Group, patterns)
}

// inTurn stops at the first error.
func inTurn(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// awaitHistory returns once the group has its copy of the history, if it is to have one.
// Before any wait, it calls started.
func (s *session) awaitHistory(started func()) error {
	g, b, start := s.group, s.group.bus, startQueue(s.group.name)
	if !slices.Contains(s.aside, historyPattern) {
		return nil
	}
	if _, err := b.transport.Inspect(s.ctx, start.Name); err != nil {
		return unlessNotFound(err)
	}
	started()
	lock, err := b.transport.Lock(s.ctx, start.Name)
	if err != nil {
		return err
	}
	defer lock.Release()
	c := historyCopy{bus: b, group: g.name, lock: lock, live: map[eventIdentity]int{}}
	err = b.transport.Browse(s.ctx, start.Name, func(d transport.Delivery) bool {
		c.from = time.Unix(header[int64](d, fromHeader), 0)
		return false
	})
	if err != nil {
		return unlessNotFound(err) // another member has made it
	}
	if c.from.IsZero() {
		return fmt.Errorf("the queue %q has lost its note of where the group starts; delete the group, and subscribe again", start.Name)
	}
	if maxAge := orZero(b.options.History).MaxAge; maxAge > 0 && time.Since(c.from) > maxAge {
		c.from = time.Now().Add(-maxAge).Truncate(time.Second)
	}
	if err := c.make(s.ctx); err != nil {
		return fmt.Errorf("cannot copy the history: %w", err)
	}
	return b.transport.Delete(s.ctx, start)
}

func unlessNotFound(err error) error {
	if errors.Is(err, warren.ErrNotFound) {
		return nil
	}
	return err
}

// historyCopy is one try at copying the history for a group.
type historyCopy struct {
	bus      *Bus
	group    string
	lock     transport.Lock
	from     time.Time
	patterns []string

	// These are about the events in the group's own queue.
	live           map[eventIdentity]int
	seen, matched  int
	oldest, newest time.Time
	partial        bool // there may be more than were seen

	batch      []transport.Message
	batchBytes int
}

// eventIdentity covers more than the ID, which a publisher may use twice.
type eventIdentity [sha256.Size]byte

func identify(key string, m transport.Message) eventIdentity {
	return sha256.Sum256(fmt.Appendf(slices.Clip(m.Body), "%q %q %d", key, m.ID, m.Time.Unix()))
}

func (c *historyCopy) make(ctx context.Context) error {
	t, target := c.bus.transport, asideQueue(c.group, historyPattern)
	var end int64
	return inTurn(
		func() (err error) {
			c.patterns, err = c.bus.topicsOf(ctx, c.group)
			return err
		},
		func() error { return c.bus.awaitRouted(ctx) }, // all that missed the group is in the history
		func() (err error) {
			end, err = t.HistoryEnd(ctx)
			return err
		},
		func() error { return c.bus.awaitRouted(ctx) }, // all else before that end is in the group's queue
		func() error { return t.Browse(ctx, groupQueue(c.group), c.noteLive) },
		c.checkLock,
		func() error { return t.Declare(ctx, target) },
		func() error { return c.empty(ctx, target.Name) },
		func() error { return c.copyUpTo(ctx, end) },
		c.checkLock,
	)
}

// empty takes out what an earlier try has left. If the queue were deleted instead, a
// member that started just then would not know that it has to wait.
func (c *historyCopy) empty(ctx context.Context, queue string) error {
	for {
		var err error
		browseErr := c.bus.transport.Browse(ctx, queue, func(d transport.Delivery) bool {
			err = d.Ack()
			return err == nil
		})
		left, countErr := c.bus.transport.Inspect(ctx, queue)
		if err := errors.Join(err, browseErr, countErr); err != nil || left.Ready == 0 {
			return err
		}
	}
}

func (c *historyCopy) checkLock() error {
	if !c.lock.Held() {
		return errStreamLost
	}
	return nil
}

func (c *historyCopy) noteLive(d transport.Delivery) bool {
	m := d.Message()
	c.live[identify(keyOf(d), m)]++
	if m.Time.After(c.newest) {
		c.newest = m.Time
	}
	if c.seen == 0 {
		c.oldest = m.Time
	}
	c.seen++
	b := c.bus
	c.partial = c.seen >= enoughLiveSeen && b.transport.Durable() && (!b.inProcess || c.spansSeconds())
	return !c.partial
}

// spansSeconds reports whether all of the newest event's second is after the binding.
func (c *historyCopy) spansSeconds() bool { return c.newest.Sub(c.oldest) > time.Second }

// isWellPastBinding reports whether an event of the history, and so all after it, must be
// in the group's queue, though they may not have been seen there.
func (c *historyCopy) isWellPastBinding(published time.Time) bool {
	return c.matched > c.seen/2 || published.After(c.newest) || published.Equal(c.newest) && c.spansSeconds()
}

func (c *historyCopy) copyUpTo(ctx context.Context, end int64) (err error) {
	readErr := c.bus.transport.ReadHistory(ctx, c.from.Add(-clockSkew), end, func(d transport.Delivery) bool {
		key := keyOf(d)
		if !slices.ContainsFunc(c.patterns, func(pattern string) bool { return match.Topic(pattern, key) }) ||
			slices.Contains(strings.Split(header[string](d, rowsHeader), "\n"), c.group) {
			return true
		}
		m := copyOf(d, warren.Table{})
		if c.partial && c.isWellPastBinding(m.Time) {
			return false
		}
		if id := identify(key, m); c.live[id] > 0 {
			c.live[id]--
			c.matched++
		} else if !m.Time.Before(c.from) {
			c.batch, c.batchBytes = append(c.batch, m), c.batchBytes+len(m.Body)
		}
		if len(c.batch) == copyBatchEvents || c.batchBytes >= copyBatchBytes {
			err = c.flush(ctx)
		}
		return err == nil
	})
	if err := errors.Join(err, readErr); err != nil {
		return err
	}
	return c.flush(ctx)
}

// flush does not wait for memory, which only the handlers that wait for it could free.
func (c *historyCopy) flush(ctx context.Context) error {
	batch := c.batch
	c.batch, c.batchBytes = nil, 0
	if err := c.checkLock(); err != nil || len(batch) == 0 {
		return err
	}
	return c.bus.transport.SendAll(ctx, asideQueue(c.group, historyPattern).Name, batch)
}
