package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// A group that starts in the past gets a copy of the history in an Aside queue, which
// members read before the group's own. From there on these are events like any others.
//
// Before the group is declared, a start queue notes the time to start from. While that
// queue exists no member consumes: one of them makes the copy, under a lock
// (history_copy.go), and then deletes the note. After a crash the next one makes the copy anew.

// These name Aside queues that suit every handler. Members read them in this order.
const (
	historyPattern = "#"   // the copy
	overlapPattern = "#.#" // see moveLive
)

// endHeader is on a start queue's note. It is the history's end before the group was bound.
const endHeader = "bus-history-end"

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
		var end int64
		err = inTurn(
			func() (err error) {
				end, err = b.transport.HistoryEnd(ctx)
				return err
			},
			func() error { return b.transport.Delete(ctx, start) }, // of one who crashed here
			func() error { return b.transport.Declare(ctx, start) },
			func() error {
				note := warren.Table{fromHeader: max(from.Unix(), 0), endHeader: end}
				return b.transport.Send(ctx, start.Name, transport.Message{Headers: note, Origin: transport.Replacement})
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
	if !slices.Contains(s.aside, historyPattern) {
		return nil
	}
	if err := s.copyHistory(started); err != nil {
		return err
	}
	return s.findAside() // whoever made the copy may have added a queue
}

func (s *session) copyHistory(started func()) error {
	g, b, start := s.group, s.group.bus, startQueue(s.group.name)
	if _, err := b.transport.Inspect(s.ctx, start.Name); err != nil {
		return unlessNotFound(err)
	}
	started()
	lock, err := b.transport.Lock(s.ctx, start.Name)
	if err != nil {
		return err
	}
	defer lock.Release()
	c := historyCopy{bus: b, group: g.name, lock: lock, live: map[eventIdentity]int{}, copiedLive: map[eventIdentity]int{}}
	err = b.transport.Browse(s.ctx, start.Name, func(d transport.Delivery) bool {
		c.from, c.boundAfter = time.Unix(header[int64](d, fromHeader), 0), header[int64](d, endHeader)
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
	// If the session still runs, DeleteGroup has not, and the note is not that of a new group.
	return b.change(s.ctx, func() error { return b.transport.Delete(s.ctx, start) })
}

func unlessNotFound(err error) error {
	if errors.Is(err, warren.ErrNotFound) {
		return nil
	}
	return err
}
