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
)

// historyCopy is one try at copying the history for a group, which is bound already.
// Two barriers make it exact:
//
//  1. After the first, each event that missed the binding is in the history. The copy
//     goes up to the end that the history has then, so there is no gap.
//  2. After the second, each other event before that end is in the group's queue. Those
//     are left out of the copy, so there is no repeat.
type historyCopy struct {
	bus   *Bus
	group string
	lock  transport.Lock

	from       time.Time
	boundAfter int64 // no event below this offset is in the group's queue
	end        int64
	fromOffset *int64 // or nil; see isEarly
	patterns   []string
	live       map[eventIdentity]int // the events that the group has without the copy
	copiedLive map[eventIdentity]int // see history_order.go
}

// clockSkew is how far a publisher's clock may be ahead of the broker's.
const clockSkew = 5 * time.Minute

// eventIdentity covers more than the ID, which a publisher may use twice.
type eventIdentity [sha256.Size]byte

func identify(d transport.Delivery) eventIdentity {
	m := d.Message()
	return sha256.Sum256(fmt.Appendf(slices.Clip(m.Body), "%q %q %d", keyOf(d), m.ID, m.Time.Unix()))
}

func (c *historyCopy) make(ctx context.Context) error {
	t, target := c.bus.transport, asideQueue(c.group, historyPattern)
	check := func() error { return c.check(ctx) }
	return inTurn(
		func() (err error) {
			c.patterns, err = c.bus.topicsOf(ctx, c.group)
			return err
		},
		func() error { return c.bus.awaitRetained(ctx) },
		func() (err error) {
			c.end, err = t.HistoryEnd(ctx)
			return err
		},
		func() error { return t.AwaitRouted(ctx) },
		check,
		func() error { return c.findLive(ctx) },
		check,
		func() error { return t.Declare(ctx, target) },
		func() error { return c.empty(ctx, target.Name) },
		func() error { return c.copyTo(ctx, target.Name) },
		check,
		func() error { return c.removeCopied(ctx) },
		check,
	)
}

// awaitRetained returns once the history has each event whose groups have been chosen.
func (b *Bus) awaitRetained(ctx context.Context) error {
	if l := memoryOutboxes.on(b.Broker()); l != nil {
		if err := l.outbox.AwaitAnnounced(ctx); err != nil {
			return err
		}
	}
	return b.transport.AwaitRouted(ctx)
}

// check stops a copy whose session has ended, also on a transport that never waits.
func (c *historyCopy) check(ctx context.Context) error {
	if !c.lock.Held() {
		return errStreamLost
	}
	return ctx.Err()
}

func (c *historyCopy) findLive(ctx context.Context) error {
	if !c.bus.inProcess {
		return c.moveLive(ctx)
	}
	return c.bus.transport.Browse(ctx, groupQueue(c.group), func(d transport.Delivery) bool {
		c.live[identify(d)]++
		return true
	})
}

// mostBrowsed is below the number of a queue's messages that AMQP can look at.
const mostBrowsed = 65_000

// moveLive is findLive for AMQP, which can see all of a long queue only by taking its
// messages. They go to the queue that members read between the copy and the group's own.
func (c *historyCopy) moveLive(ctx context.Context) error {
	t, overlap, seen := c.bus.transport, asideQueue(c.group, overlapPattern), 0
	err := t.Browse(ctx, overlap.Name, func(d transport.Delivery) bool { // what an earlier try has moved
		c.live[identify(d)]++
		seen++
		return seen < mostBrowsed
	})
	if seen == mostBrowsed {
		c.bus.options.Logger.Warn("bus: a copy of the history was interrupted, so the group may get some events twice", "group", c.group)
	}
	if err := unlessNotFound(err); err != nil {
		return err
	}
	return t.(transport.Mover).Move(ctx, groupQueue(c.group), overlap, func(d transport.Delivery) transport.Message {
		c.live[identify(d)]++
		return copyOf(d, warren.Table{})
	})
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

// copyTo does not wait for memory, which only the handlers that wait for it could free.
func (c *historyCopy) copyTo(ctx context.Context, queue string) error {
	var batch transport.Batch
	var failure error
	send := func() {
		if failure = c.check(ctx); failure == nil {
			failure = c.bus.transport.SendAll(ctx, queue, batch.Take())
		}
	}
	add := func(m transport.Message) {
		if failure == nil && batch.Add(m) {
			send()
		}
	}
	var earlier earlierLive
	var offsets offsetCheck
	err := c.bus.transport.ReadHistory(ctx, c.from.Add(-clockSkew), func(d transport.Delivery, offset int64) bool {
		offsets.note(d, offset, c.end)
		if offset >= c.end {
			return false
		}
		if !c.concerns(d) {
			return true
		}
		id, isLive := c.matchLive(d, offset)
		m := c.bus.retainedCopy(d)
		var early bool
		early, failure = c.isEarly(ctx, m, offset)
		switch {
		case early:
		case isLive:
			earlier.add(identified{m, id})
		default:
			for _, e := range earlier.take() {
				c.copiedLive[e.identity]++
				add(e.Message)
			}
			add(m)
		}
		return failure == nil
	})
	if err := errors.Join(err, failure); err != nil {
		return err
	}
	if send(); failure != nil {
		return failure
	}
	return c.reportDropped(ctx, offsets)
}

// isEarly reports whether an event is from before the group's start. One with no time,
// as from the first release or another client, goes by its arrival in the history.
func (c *historyCopy) isEarly(ctx context.Context, m transport.Message, offset int64) (bool, error) {
	if !m.Time.IsZero() {
		return m.Time.Before(c.from), nil
	}
	if c.fromOffset == nil {
		c.fromOffset = new(int64)
		err := c.bus.transport.ReadHistory(ctx, c.from, func(_ transport.Delivery, first int64) bool {
			*c.fromOffset = first
			return false
		})
		if err != nil {
			return true, err
		}
	}
	return offset < *c.fromOffset, nil
}

// concerns reports whether a message of the history is an event of the group's topics,
// and not one that it gets from its row in an outbox.
func (c *historyCopy) concerns(d transport.Delivery) bool {
	if transport.EnvelopeOf(d).Type == transport.MarkType || !matchesAny(c.patterns, keyOf(d)) {
		return false
	}
	groups := header[string](d, rowsHeader)
	return groups == "" || !slices.Contains(strings.Split(groups, "\n"), c.group)
}

// matchLive reports whether the group has a retained event live. Each live one matches once.
func (c *historyCopy) matchLive(d transport.Delivery, offset int64) (id eventIdentity, isLive bool) {
	if offset < c.boundAfter || len(c.live) == 0 {
		return id, false
	}
	id = identify(d)
	if c.live[id] == 0 {
		return id, false
	}
	c.live[id]--
	return id, true
}

// offsetCheck follows the offsets of one reading of the history.
type offsetCheck struct {
	first, next int64
	firstTime   time.Time
	skipped     int64
}

func (o *offsetCheck) note(d transport.Delivery, offset, end int64) {
	if o.next == 0 {
		o.first = offset
	} else {
		o.skipped += min(offset, end) - o.next
	}
	if o.firstTime.IsZero() {
		o.firstTime = d.Message().Time
	}
	o.next = offset + 1
}

// reportDropped logs it if retention has taken messages that the copy would have read.
func (c *historyCopy) reportDropped(ctx context.Context, read offsetCheck) error {
	logger := c.bus.options.Logger
	if read.skipped > 0 {
		logger.Error("bus: retention dropped part of the history while it was being copied, so the group misses those events", "group", c.group, "messages", read.skipped)
	}
	if read.first == 0 || read.firstTime.Before(c.from) {
		return nil
	}
	return c.bus.transport.ReadHistory(ctx, Beginning, func(_ transport.Delivery, oldest int64) bool {
		if oldest >= read.first { // or the reading has merely started at its time
			logger.Warn("bus: retention has dropped the start of the history, so the group's copy starts later than From", "group", c.group, "start", read.firstTime)
		}
		return false
	})
}
