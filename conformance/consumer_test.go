package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/internal/frame"
)

func TestPrefetchLimitsEachConsumerAsItWasAtItsStart(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		early, late := c.filled(nil, "a b c d e"), c.filled(nil, "a b c d e")
		deliveries := c.consume(early, 2, nil)
		held := c.delivered(deliveries, "a b")
		c.delivered(c.consume(late, 4, nil), "a b c d")
		c.counts(early, 3, 1)
		c.ok(held[1].Ack(false))
		c.delivered(deliveries, "c")
		c.counts(early, 2, 1)
		c.counts(late, 1, 1)
	})
}

func TestGlobalPrefetchIsSharedAcrossQueues(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		first, second := c.filled(nil, "a b"), c.filled(nil, "c d e")
		c.ok(c.Qos(3, 0, true))
		held := c.delivered(c.subscribed(c.Consume(first, "", false, false, false, false, nil)), "a b")
		deliveries := c.subscribed(c.Consume(second, "", false, false, false, false, nil))
		c.delivered(deliveries, "c")
		c.counts(second, 2, 1)
		c.ok(held[0].Ack(false))
		c.delivered(deliveries, "d")
		c.counts(second, 1, 1)
	})
}

func TestConsumersTakeTurnsInOrderOfSubscription(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(nil)
		first, second, third := c.consume(q, 0, nil), c.another().consume(q, 0, nil), c.another().consume(q, 0, nil)
		c.fill(q, "a b c d e f")
		c.delivered(first, "a d")
		c.delivered(second, "b e")
		c.delivered(third, "c f")
	})
}

func TestHighestPriorityConsumerIsFilledFirst(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(nil)
		low := c.consume(q, 2, amqp.Table{"x-priority": -1})
		usual := c.another().consume(q, 2, nil)
		high := c.another().consume(q, 2, amqp.Table{"x-priority": 5})
		c.fill(q, "a b c d e f")
		c.delivered(high, "a b")
		c.delivered(usual, "c d")
		c.delivered(low, "e f")
	})
}

func TestExclusiveConsumerIsAlone(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(nil)
		consume := func(exclusive bool) func(*client) error {
			return func(c *client) error { return errorOf(c.Consume(q, "tag", false, exclusive, false, false, nil)) }
		}
		for _, exclusive := range []bool{false, true, false} {
			c.ok(consume(exclusive)(c))
			c.refuses(403, c.theQueue(q)+" in exclusive use", consume(!exclusive))
			c.ok(c.Cancel("tag", false))
		}
	})
}

func TestSingleActiveConsumerHandsOverInOrder(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(amqp.Table{"x-single-active-consumer": true}, "a b c d")
		closing := c.another()
		first, second, third := c.consume(q, 1, nil), closing.consume(q, 1, nil), c.another().consume(q, 0, nil)
		c.delivered(first, "a")
		c.counts(q, 3, 3)
		c.ok(c.Cancel(q, false))
		c.delivered(second, "b")
		c.ok(closing.Close())
		c.delivered(third, "b* c d")
	})
}

func TestConsumerTagIsUniqueOnItsChannel(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(nil)
		c.consume(q, 0, nil)
		c.refuses(530, "attempt to reuse consumer tag '"+q+"'", func(c *client) error {
			c.consume(q, 0, nil)
			return errorOf(c.Consume(q, q, false, false, false, false, nil))
		})
	})
}

func TestDeletingAQueueCancelsItsConsumers(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, cancelled := c.queue(nil), c.NotifyCancel(make(chan string, 1))
		c.consume(q, 0, nil)
		c.ok(errorOf(c.another().QueueDelete(q, false, false, false)))
		assert.Equal(t, q, receive(t, cancelled))
		c.ok(c.declare(q, nil))
	})
}

func TestConsumeOKPrecedesTheFirstDelivery(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		w := openWire(t, c.url)
		w.expect(1, call(frame.BasicConsume, reserved, c.filled(nil, "a"), "tag", bits{}, map[string]any{}), frame.BasicConsumeOK)
		_, delivery := w.read()
		assert.Equal(t, "a", delivery.body)
	})
}

func TestSingleActiveConsumerIsSucceededByTheHighestPriority(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(amqp.Table{"x-single-active-consumer": true})
		first := c.consume(q, 0, nil)
		c.another().consume(q, 0, nil)
		high := c.another().consume(q, 0, amqp.Table{"x-priority": 5})
		c.fill(q, "a")
		c.delivered(first, "a")
		c.ok(c.Cancel(q, false))
		c.fill(q, "b")
		c.delivered(high, "b")
	})
}

func TestGlobalPrefetchCountsEarlierGetsAndHoldsUpAutoAck(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(nil, "a b")
		c.get(q)
		c.ok(c.Qos(1, 0, true))
		deliveries := c.subscribed(c.Consume(q, "", true, false, false, false, nil))
		c.counts(q, 1, 1)
		c.ok(c.Qos(2, 0, true))
		c.delivered(deliveries, "b")
	})
}

func TestConsumersKeepTheirTurnsWhileGlobalPrefetchIsReached(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(nil)
		c.ok(c.Qos(1, 0, true))
		first := c.subscribed(c.Consume(q, "", false, false, false, false, nil))
		second := c.subscribed(c.Consume(q, "", false, false, false, false, nil))
		c.fill(q, "a b")
		c.ok(c.delivered(first, "a")[0].Ack(false))
		c.ok(c.delivered(second, "b")[0].Ack(false))
		c.fill(q, "c")
		c.delivered(first, "c")
	})
}
