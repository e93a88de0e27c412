package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bus/internal/transport"
)

// AMQP can look at a message only by fetching it and requeuing it.

// each shows visit the messages that are ready now, while it returns true. The
// caller must then call requeueAll.
func (c *consumer) each(ctx context.Context, prefetch int, visit func(transport.Delivery) bool) error {
	state, err := inspect(c.channel, c.queue)
	if err != nil || state.Ready == 0 {
		return translate(err)
	}
	if err := c.Start(ctx, prefetch); err != nil {
		return err
	}
	for left, stalls := state.Ready, 0; left > 0; {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case c.deliveries == nil:
			return amqp.ErrClosed
		case c.held() >= largestPrefetch:
			return fmt.Errorf("RabbitMQ shows only the first %d messages of a queue", largestPrefetch)
		case c.receive(time.Second):
			left, stalls = left-1, 0
			if !visit(c.early.Pop()) {
				return nil
			}
		default: // one that was counted may have expired
			stalls++
			if now, err := inspect(c.channel, c.queue); err != nil || now.Ready == 0 && stalls >= 5 {
				return translate(err)
			}
		}
	}
	return nil
}

func (t *broker) Browse(ctx context.Context, queue string, visit func(transport.Delivery) bool) error {
	if holdsWaitingEvents(queue) {
		lock, err := t.Lock(ctx, startLock(queue))
		if err != nil {
			return err
		}
		defer lock.Release()
	}
	c, err := t.newConsumer(ctx, t.consuming, queue, true)
	if err != nil {
		return err
	}
	defer c.requeueAll()
	err = c.each(ctx, largestPrefetch, visit)
	if !hasCode(err, amqp.NotFound) {
		return err
	}
	if marked, failure := t.isMarked(ctx, queue); !marked {
		return cmp.Or(failure, err)
	}
	if err := t.declareLasting(ctx, queue, delayQueue(0)); err != nil { // so that it is said once
		return err
	}
	return fmt.Errorf("%s: %w", queue, errQueueGone)
}

// startLock is held to glance at a queue, and to start a consumer on it or look at all
// of it. Doing both at once would change the order, or hide events.
func startLock(queue string) string { return "start." + queue }
