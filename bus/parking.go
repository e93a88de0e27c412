package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren"
)

// park moves d to the group's parked events.
func (g *group) park(d Delivery, attempts int, cause error, giveUp <-chan struct{}) {
	b, queue := g.bus, parkedQueue(g.name)
	m := copyOf(d, warren.Table{attemptHeader: int64(attempts), errorHeader: errorText(cause)})
	m.Timestamp = time.Now()
	g.replace(d, giveUp, func(ctx context.Context) error {
		g.parking <- struct{}{}
		defer func() { <-g.parking }()
		count, err := b.transport.Count(ctx, queue)
		if errors.Is(err, warren.ErrNotFound) {
			if _, err := b.transport.Count(ctx, g.queue()); errors.Is(err, warren.ErrNotFound) {
				b.options.Logger.Warn("bus: event failed, and its group has been deleted", "group", g.name, "key", keyOf(d), "id", m.MessageID, "error", cause)
				return nil
			}
			err = b.transport.Declare(ctx, Queue{Name: queue, Lifetime: g.lifetime})
		}
		if count >= b.options.ParkLimit {
			err = fmt.Errorf("the group has %d events parked, which is the limit: replay or discard some", count)
		}
		if err == nil {
			err = b.transport.Send(ctx, queue, m)
		}
		if err == nil {
			b.parked.Add(1)
			b.options.Logger.Error("bus: event parked", "group", g.name, "key", keyOf(d), "id", m.MessageID, "attempts", attempts, "error", cause)
		}
		return err
	})
}

// replace acks d once send has made its copy safe. It keeps trying until giveUp,
// and then leaves d in the queue.
func (g *group) replace(d Delivery, giveUp <-chan struct{}, send func(context.Context) error) {
	err := send(g.bus.alive)
	if err != nil {
		g.bus.options.Logger.Error("bus: cannot set a failed event aside; holding it and trying again", "group", g.name, "key", keyOf(d), "error", err)
		g.stalled.Add(1)
		defer g.stalled.Add(-1)
	}
	for pause := 10 * time.Millisecond; err != nil; pause = min(2*pause, 5*time.Second) {
		if !sleep(pause, giveUp) {
			_ = d.Nack() // if it fails, the transport has taken d back
			return
		}
		err = send(g.bus.alive)
	}
	_ = d.Ack() // if it fails, d comes again: at least once
}

// ParkedEvent is an event that its group gave up on. Attempt is the last that was made.
type ParkedEvent struct {
	Event
	Error string
	Time  time.Time
}

// Parked lists a group's parked events, oldest first. While it runs, others who
// look at them may miss some.
func (b *Bus) Parked(ctx context.Context, group string) (parked []ParkedEvent, err error) {
	_, err = b.removeParked(ctx, group, func(e ParkedEvent) bool {
		parked = append(parked, e)
		return false
	}, nil)
	return parked, err
}

// Replay gives a group's parked events to that group again, with fresh attempts,
// and returns how many. If which is not nil, it chooses them.
func (b *Bus) Replay(ctx context.Context, group string, which func(ParkedEvent) bool) (int, error) {
	return b.removeParked(ctx, group, which, func(d Delivery) error {
		return b.transport.Send(ctx, groupQueue(group), copyOf(d, warren.Table{}))
	})
}

// Discard deletes a group's parked events, chosen as by [Bus.Replay].
func (b *Bus) Discard(ctx context.Context, group string, which func(ParkedEvent) bool) (int, error) {
	return b.removeParked(ctx, group, which, func(Delivery) error { return nil })
}

func (b *Bus) removeParked(ctx context.Context, group string, which func(ParkedEvent) bool, move func(Delivery) error) (count int, err error) {
	if b.alive.Err() != nil {
		return 0, ErrClosed
	}
	browseErr := b.transport.Browse(ctx, parkedQueue(group), func(d Delivery) bool {
		e := ParkedEvent{eventOf(d, group, int(header[int64](d, attemptHeader))), header[string](d, errorHeader), d.Message().Timestamp}
		if which != nil && !which(e) {
			return true
		}
		if err = move(d); err == nil {
			if err = d.Ack(); err == nil {
				count++
			}
		}
		return err == nil
	})
	if err = errors.Join(err, browseErr); err != nil {
		err = fmt.Errorf("bus: parked events of group %q: %w", group, err)
	}
	return count, err
}
