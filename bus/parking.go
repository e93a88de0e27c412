package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// giveUp parks the event, in its place if its key is to be held.
func (j *job) giveUp(cause error) {
	g := j.subscription.group
	g.noteFailure(j.delivery, cause)
	j.failure, j.pause = &failure{cause, time.Now()}, 0
	if j.subscription.options.HoldKey && j.lane != nil {
		j.outcome = held
		j.logParked("bus: event parked, and later events of its key wait for it")
	} else {
		j.park()
	}
}

func (j *job) logParked(message string) {
	g := j.subscription.group
	g.bus.parked.Add(1)
	g.alert(&g.parkings, message, "key", keyOf(j.delivery), "id", j.delivery.Message().ID, "attempts", j.attempt, "error", errorText(j.failure.err))
}

// park moves the event to the group's parked queue.
func (j *job) park() {
	g, queue := j.subscription.group, groupQueue(j.subscription.group.name)
	m := copyOf(j.delivery, warren.Table{})
	markParked(&m, queue, j.attempt, errorText(j.failure.err), j.failure.time)
	g.bus.outbox.parked(j) // first, since a replay may follow at once
	switch err := g.sendToParked(m); {
	case err == nil:
		j.ack()
		j.logParked("bus: event parked")
	case errors.Is(err, errGroupDeleted):
		j.ack()
		g.warn(&g.parkings, "bus: event failed, and its group has been deleted", "key", keyOf(j.delivery), "id", m.ID, "error", errorText(j.failure.err))
	default:
		if j.pause == 0 {
			g.alert(&g.troubles, "bus: cannot park a failed event; keeping it and trying again", "key", keyOf(j.delivery), "error", err)
		}
		j.outcome, j.pause = parkLater, min(max(2*j.pause, 10*time.Millisecond), 5*time.Second)
	}
}

var errGroupDeleted = errors.New("the group has been deleted")

func (g *group) sendToParked(m transport.Message) error {
	b, ctx := g.bus, g.bus.alive
	queue := transport.Queue{Name: parkedQueue(g.name), Kind: transport.Parked}
	g.parking <- struct{}{}
	defer func() { <-g.parking }()
	state, err := b.transport.Inspect(ctx, queue.Name)
	if errors.Is(err, warren.ErrNotFound) {
		if _, err := b.transport.Inspect(ctx, groupQueue(g.name)); errors.Is(err, warren.ErrNotFound) {
			return errGroupDeleted
		}
		if g.kind == transport.Private { // which has none until it needs one
			queue.Kind = transport.Private
		} else {
			g.alert(&g.troubles, `bus: the queue of parked events has gone, with any that it had; a policy with "expires" does that`)
		}
		err = b.transport.Declare(ctx, queue)
	}
	if err != nil {
		return err
	}
	if count := state.Ready + state.Unacked; count >= b.options.ParkLimit {
		b.dropOutdatedParked(g.name) // for the next try
		return fmt.Errorf("the group has %d events parked, which is the limit: replay or discard some", count)
	}
	return b.transport.Send(ctx, queue.Name, m)
}

// ParkedEvent is an event that its group gave up on. Attempt is the last that was made.
type ParkedEvent struct {
	Event
	Error string
	Time  time.Time
}

func parkedEventOf(d transport.Delivery, group string) ParkedEvent {
	// The first release counted a parked event's attempts in attemptHeader.
	attempts := cmp.Or(header[int64](d, triedHeader), header[int64](d, attemptHeader))
	e := ParkedEvent{eventOf(d, group, int(attempts)), header[string](d, errorHeader), d.Message().Time}
	if death := lastDeath(d); death != nil && death["reason"] != "rejected" {
		e.Error = fmt.Sprintf("the broker took it out of the queue, as a policy's message-ttl, delivery-limit or max-length does: %v", death["reason"])
	}
	return e
}

// Parked lists a group's parked events, oldest first, and then those that this bus
// has parked in their places (see [SubscribeOptions].HoldKey).
//
// Parked, Replay and Discard take turns on one group, also between processes.
func (b *Bus) Parked(ctx context.Context, group string) (parked []ParkedEvent, err error) {
	_, err = b.removeParked(ctx, group, func(e ParkedEvent) bool {
		parked = append(parked, e)
		return false
	}, false)
	return parked, err
}

// Replay gives a group's parked events to that group again, with fresh attempts,
// and returns how many. If which is not nil, it chooses them; it must not look at
// the group's parked events itself.
func (b *Bus) Replay(ctx context.Context, group string, which func(ParkedEvent) bool) (int, error) {
	return b.removeParked(ctx, group, which, true)
}

// Discard deletes a group's parked events, chosen as by [Bus.Replay].
func (b *Bus) Discard(ctx context.Context, group string, which func(ParkedEvent) bool) (int, error) {
	return b.removeParked(ctx, group, which, false)
}

func (b *Bus) removeParked(ctx context.Context, group string, which func(ParkedEvent) bool, replay bool) (count int, err error) {
	if b.alive.Err() != nil {
		return 0, ErrClosed
	}
	if err := checkName("group", group); err != nil {
		return 0, err
	}
	if which == nil {
		which = func(ParkedEvent) bool { return true }
	}
	if err := b.adoptStored(ctx, group); err != nil {
		return 0, err
	}
	lock, err := b.transport.Lock(ctx, parkedQueue(group))
	if err == nil {
		defer lock.Release()
		count, err = b.removeFromParkedQueue(ctx, group, which, replay)
	}
	if err != nil {
		return count, fmt.Errorf("bus: parked events of group %q: %w", group, err)
	}
	if g := b.group(group); g != nil {
		count += g.releaseHeld(which, replay)
	}
	return count, nil
}

func (b *Bus) removeFromParkedQueue(ctx context.Context, group string, which func(ParkedEvent) bool, replay bool) (count int, err error) {
	outdated, err := b.loadParkedRows(ctx, group)
	if err != nil {
		return 0, err
	}
	browseErr := b.transport.Browse(ctx, parkedQueue(group), func(d transport.Delivery) bool {
		if outdated(d) {
			err = d.Ack()
			return err == nil
		}
		if !which(parkedEventOf(d, group)) {
			return true
		}
		removed := true
		if l, row := b.outbox.rowOf(d); l != nil {
			removed, err = l.outbox.Unpark(ctx, row, replay)
		} else if replay {
			err = b.transport.Send(ctx, groupQueue(group), copyOf(d, warren.Table{}))
		}
		if err == nil {
			err = d.Ack()
		}
		if err == nil && removed {
			count++
		}
		return err == nil
	})
	if errors.Is(browseErr, warren.ErrNotFound) { // a private group has none until it needs one
		_, browseErr = b.transport.Inspect(ctx, groupQueue(group))
	}
	return count, errors.Join(err, browseErr)
}

// releaseHeld replays or discards the events that are parked in their places.
func (g *group) releaseHeld(which func(ParkedEvent) bool, replay bool) (count int) {
	type heldEvent struct {
		job   *job
		event ParkedEvent
	}
	var all []heldEvent
	g.mu.Lock()
	for s := range g.members {
		for j := range s.waiting {
			if j.outcome == held {
				all = append(all, heldEvent{j, ParkedEvent{eventOf(j.delivery, g.name, j.attempt), errorText(j.failure.err), j.failure.time}})
			}
		}
	}
	g.mu.Unlock()
	slices.SortFunc(all, func(a, b heldEvent) int { return cmp.Compare(a.job.arrival, b.job.arrival) })
	for _, h := range all {
		if which(h.event) && h.job.release(replay) {
			count++
		}
	}
	return count
}

// release reports false if the job has been given back meanwhile.
func (j *job) release(replay bool) bool {
	s := j.subscription
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	if _, waiting := s.waiting[j]; !waiting {
		return false
	}
	j.outcome = discarding
	if replay {
		j.outcome, j.attempt = retrying, 1
		j.crashes, j.recorded = 0, j.suspect
	}
	s.wakeLocked(j)
	return true
}
