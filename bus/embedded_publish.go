package bus

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/private"
	"github.com/warren/warren/internal/property"
)

func (t *embedded) Publish(ctx context.Context, key string, m transport.Message) error {
	if m.Delay > 0 {
		return t.publish(ctx, t.eventsLater, key, &m)
	}
	return t.publish(ctx, t.events, key, &m)
}

func (t *embedded) Send(ctx context.Context, queue string, m transport.Message) error {
	if m.Delay > 0 {
		return t.publish(ctx, t.byNameLater, queue, &m)
	}
	return t.publish(ctx, t.byName, queue, &m)
}

func (t *embedded) Broadcast(ctx context.Context, m transport.Message) error {
	return t.publish(ctx, t.notices, "", &m)
}

// fillMessage takes a pointer, since a literal would be built aside, and copied.
func fillMessage(out *warren.Message, m *transport.Message) {
	out.Body, out.Headers, out.MessageID, out.ContentType, out.Type = m.Body, m.Headers, m.ID, m.ContentType, m.Type
	out.CorrelationID, out.ReplyTo, out.Timestamp, out.Delay = m.CorrelationID, m.ReplyTo, m.Time, m.Delay
	out.DeliveryMode = warren.Persistent
	if m.Transient {
		out.DeliveryMode = warren.Transient
	}
}

func (t *embedded) publish(ctx context.Context, x *warren.Exchange, key string, m *transport.Message) error {
	var out warren.Message
	fillMessage(&out, m)
	return t.publishFrom(ctx, m.Origin, x, key, m.Delay > 0, func(ctx context.Context) error {
		return brokerHooks.Publish(ctx, x, key, out, m.Compact)
	})
}

// publishEncoded is Publish for an event with no delay. It builds no Message, which takes
// about a quarter off the time of a small event.
func (t *embedded) publishEncoded(ctx context.Context, origin transport.Origin, key string, out *encoded, id []byte, headers map[string]string, seconds int64) (err error) {
	const usualProperties = 512
	flags, properties := message.Persistent, out.spareRoom(usualProperties)
	if out.isCompact {
		flags |= message.Compact
	}
	if out.contentType != "" {
		properties = property.Append(properties, property.ContentType, out.contentType)
	}
	if len(headers) > 0 {
		if properties, err = property.AppendHeaders(properties, tableOf(headers)); err != nil {
			return invalid("invalid message headers: %v", err)
		}
	}
	properties = property.Append(properties, property.DeliveryMode, []byte{warren.Persistent})
	if len(id) > 0 {
		properties = property.Append(properties, property.MessageID, id)
	}
	properties = property.Append(properties, property.Timestamp, binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(seconds)))
	return t.publishFrom(ctx, origin, t.events, key, false, func(ctx context.Context) error {
		return brokerHooks.PublishEncoded(ctx, t.events, key, properties, out.body, flags)
	})
}

// publishFrom calls publish with a context that waits for memory as the origin allows.
func (t *embedded) publishFrom(ctx context.Context, origin transport.Origin, x *warren.Exchange, key string, delayed bool, publish func(context.Context) error) error {
	switch origin {
	case transport.Outside:
		return publish(ctx)
	case transport.FollowUp:
		if err := publish(t.noWait); !errors.Is(err, warren.ErrMemoryLimit) {
			return err
		}
		if err := t.awaitReserve(ctx, x, key, delayed); err != nil {
			return err
		}
	}
	return publish(private.IgnoreMemoryLimit)
}

// awaitReserve waits until a handler's message may go over the memory limit.
//
// Handlers share a reserve of a fifth of the limit. If one stage of a pipeline has used
// that up, the later stages must still get on, since only they can free it. So a
// message may also go to queues that have no backlog, which adds no more than
// their consumers' prefetch.
func (t *embedded) awaitReserve(ctx context.Context, x *warren.Exchange, key string, delayed bool) error {
	hasBacklog := func(q *warren.Queue) bool { return q.Stats().Ready > 0 }
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 100*time.Millisecond) {
		used := t.broker.Totals().Memory
		if used-t.memoryLimit < t.memoryLimit/5 || !delayed && !slices.ContainsFunc(x.Route(key, nil), hasBacklog) {
			return nil
		}
		if !clock.Sleep(pause, ctx.Done()) {
			return fmt.Errorf("%w, and handlers have used up their reserve: %w", warren.ErrMemoryLimit, ctx.Err())
		}
	}
}

func (t *embedded) Crowded(held int64) bool {
	return held > t.memoryLimit/16 && t.broker.Totals().Memory > t.memoryLimit/4*3
}
