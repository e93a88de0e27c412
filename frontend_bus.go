package warren

import (
	"context"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/private"
)

func init() {
	private.RegisteredBus = private.Bus[Exchange, Queue, Consumer, Message, Delivery]{
		Publish: func(ctx context.Context, x *Exchange, key string, m Message, isCompact bool) error {
			p := publication{compact: isCompact}
			return p.complete(ctx, x, nil, key, &m)
		},
		PublishEncoded: publishEvent,
		BeginPublish:   beginPublish,
		Copy:           copyEvent,
		Content:        Delivery.content,
		Consume: func(q *Queue, prefetch int) (*Consumer, error) {
			return q.consume(context.Background(), ConsumeOptions{Prefetch: prefetch}, false)
		},
		Take:   (*Consumer).take,
		IsLost: func(c *Consumer) bool { return c.Err() != nil || c.revoked.err() != nil },

		WatchRestarts: func(q *Queue) func() bool { return q.vhost.broker.restarts.watch() },

		CountDelayed: func(ctx context.Context, x *Exchange) int { return x.delayer.countAfterRelease(ctx) },

		EnableBarrier: (*Exchange).enableBarrier,
		AwaitBarrier:  (*Exchange).awaitBarrier,
	}
}

func publishEvent(ctx context.Context, x *Exchange, key string, properties, body []byte, flags message.Flags) error {
	var p publication
	if err := x.fill(&p.Contents, key, properties, body); err != nil {
		return err
	}
	p.Flags = flags
	return p.finish(ctx, x, p.publishComposed(ctx, x, nil, false))
}

// copyEvent clears what the broker would act on again: CC keys, a priority, an expiration and
// an offset in a stream.
func copyEvent(d Delivery, to *Queue) error {
	p, x := publication{Contents: d.content().Unpack()}, to.vhost.defaultExchange
	p.OtherKeys, p.Priority, p.Flags = "", 0, p.Flags&message.Compact|message.Persistent
	return p.finish(private.IgnoreMemoryLimit, x, p.publishComposed(private.IgnoreMemoryLimit, x, to, false))
}

func beginPublish(ctx context.Context, x *Exchange, key string, m Message) (wait func() error, err error) {
	p := new(publication)
	defer p.free()
	o := p.publish(ctx, x, nil, key, &m)
	return func() error { return o.wait(ctx, x.vhost.broker) }, o.err
}

// visibleBody returns the body that a message's readers see. A bus on a broker with no
// store publishes typed events in the form of package compact. Only that bus reads the
// form, and everyone else gets the JSON that it stands for.
func visibleBody(body string, flags message.Flags) string {
	if flags.Has(message.Compact) {
		return message.View(compact.JSON(body))
	}
	return body
}
