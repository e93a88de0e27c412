package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/private"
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
	switch m.Origin {
	case transport.Outside:
		return publishTo(ctx, x, key, &out, m.Compact)
	case transport.FollowUp:
		if err := publishTo(t.noWait, x, key, &out, m.Compact); !errors.Is(err, warren.ErrMemoryLimit) {
			return err
		}
		if err := t.awaitReserve(ctx, x, key, m.Delay > 0); err != nil {
			return err
		}
	}
	return publishTo(private.IgnoreMemoryLimit, x, key, &out, m.Compact)
}

var brokerHooks = private.RegisteredBus.(private.Bus[warren.Exchange, warren.Queue, warren.Consumer, warren.Message, warren.Delivery])

func publishTo(ctx context.Context, x *warren.Exchange, key string, m *warren.Message, isCompact bool) error {
	return brokerHooks.Publish(ctx, x, key, *m, isCompact)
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
		if !sleep(pause, ctx.Done()) {
			return fmt.Errorf("%w, and handlers have used up their reserve: %w", warren.ErrMemoryLimit, ctx.Err())
		}
	}
}

func (t *embedded) Crowded(held int64) bool {
	return held > t.memoryLimit/16 && t.broker.Totals().Memory > t.memoryLimit/4*3
}
