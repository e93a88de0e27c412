package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

func (b *Bus) publishWith(ctx context.Context, topic *topicSettings, key string, out *encoded, o PublishOptions) error {
	if o.Delay > MaxDelay {
		return invalid("the longest delay is %v, not %v", MaxDelay, o.Delay)
	}
	if o.ID == "" {
		o.ID = b.newID()
	}
	e, delay := Event{Key: key, ID: o.ID, Headers: o.Headers}, max(o.Delay, 0)
	if len(topic.publish) == 0 {
		return b.publishEvent(ctx, &e, out, delay)
	}
	return topic.throughMiddleware(ctx, e, out, func(ctx context.Context, e *Event, out encoded) error {
		defer out.free()
		return b.publishEvent(ctx, e, &out, delay)
	})
}

// publishEvent sends the body in out, and ignores that of e.
func (b *Bus) publishEvent(ctx context.Context, e *Event, out *encoded, delay time.Duration) error {
	if err := e.check(); err != nil {
		return err
	}
	return b.publish(ctx, e.Key, func() error {
		if t, ok := b.transport.(*embedded); ok && delay == 0 {
			return t.publishEncoded(ctx, b.originOf(ctx), e.Key, out, []byte(e.ID), e.Headers, b.clock.after(0).unix())
		}
		var m transport.Message
		out.fill(&m)
		m.Headers, m.ID = tableOf(e.Headers), e.ID
		m.Time, m.Delay, m.Origin = b.clock.after(delay).time(), delay, b.originOf(ctx)
		return b.transport.Publish(ctx, e.Key, m)
	})
}

// publishPlain is publishEvent for an event with no options and no middleware, on a broker
// in the process. It builds no Event or ID.
func (b *Bus) publishPlain(ctx context.Context, key string, out *encoded) error {
	if err := checkKey(key); err != nil {
		return err
	}
	return b.publish(ctx, key, func() error {
		var id [longestID]byte
		return b.transport.(*embedded).publishEncoded(ctx, b.originOf(ctx), key, out, b.appendID(id[:0]), nil, b.clock.after(0).unix())
	})
}

// publish calls send unless it is too late, and counts the event.
func (b *Bus) publish(ctx context.Context, key string, send func() error) error {
	if b.refuses(ctx) {
		return ErrClosed
	}
	b.publishing.Add(1)
	defer b.publishing.Add(-1)
	if b.refuses(ctx) { // Shutdown may have looked at the count just before
		return ErrClosed
	}
	b.monitor.arm(b)
	if err := send(); err != nil {
		if !errors.Is(err, warren.ErrUnroutable) {
			return fmt.Errorf("bus: cannot publish %q: %w", key, err)
		}
		b.unrouted.Add(1)
	}
	b.published.Add(1)
	return nil
}

func (b *Bus) originOf(ctx context.Context) transport.Origin {
	if ctx.Value(busKey{}) == b {
		return transport.FollowUp
	}
	return transport.Outside
}

// refuses reports whether it is too late to publish or call with ctx.
func (b *Bus) refuses(ctx context.Context) bool {
	return b.draining.Load() && (b.originOf(ctx) == transport.Outside || b.alive.Err() != nil)
}
