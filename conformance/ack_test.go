package conformance

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

func TestDeliveryTagsCountPerChannel(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(nil, "a b c")
		assert.EqualValues(t, 1, c.another().get(q).DeliveryTag)
		got := c.get(q)
		automatic := c.subscribed(c.Consume(q, "", true, false, false, false, nil))
		consumed := c.delivered(automatic, "c")[0]
		c.ok(got.Reject(true))
		again := c.delivered(automatic, "b*")[0]
		assert.Equal(t, []uint64{1, 2, 3}, []uint64{got.DeliveryTag, consumed.DeliveryTag, again.DeliveryTag})
	})
}

func TestMultipleAckPassesOverSettledTags(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, worker := c.filled(nil, "a b c d"), c.another()
		all := worker.holds(q, "a b c d")
		c.ok(all[1].Ack(false))
		c.ok(all[2].Ack(true))
		c.ok(worker.Close())
		c.holds(q, "d*")
	})
}

func TestOnlyAnOutstandingTagCanBeSettled(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		for _, settle := range []func(*client) error{
			func(c *client) error { return c.Ack(1, false) },
			func(c *client) error { return c.Nack(1, false, true) },
			func(c *client) error { return c.Reject(1, false) },
		} {
			const reason = "unknown delivery tag 1"
			q := c.filled(nil, "a b")
			c.refuses(406, reason, settle)
			c.refuses(406, reason, func(c *client) error {
				c.get(q)
				c.ok(settle(c))
				return settle(c)
			})
			c.refuses(406, reason, func(c *client) error {
				_, found, err := c.Get(q, true)
				c.ok(err)
				assert.True(t, found)
				return settle(c)
			})
		}
	})
}

func TestRequeuedMessageGoesBackToItsPlace(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(nil, "a b c")
		all := c.holds(q, "a b c")
		c.fill(q, "d")
		for _, i := range []int{1, 2, 0} {
			c.ok(all[i].Reject(true))
		}
		c.holds(q, "a* b* c* d")
	})
}

func TestCancelRequeuesNothing(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, worker := c.filled(nil, "a b c"), c.another()
		all := c.delivered(worker.consume(q, 0, nil), "a b c")
		c.ok(worker.Cancel(q, false))
		c.holds(q, "")
		c.ok(all[1].Ack(false))
		c.ok(worker.Close())
		c.holds(q, "a* c*")
	})
}

func TestLosingAChannelRequeuesInOrder(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		for _, end := range append(connectionEnds, (*client).Close, func(c *client) error { return c.Ack(99, false) }) {
			q, worker := c.filled(nil, "a b c"), c.stranger()
			c.delivered(worker.consume(q, 2, nil), "a b")
			c.ok(end(worker))
			c.holds(q, "a* b* c")
		}
	})
}

func TestRecoverRedeliversUnderNewTags(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		deliveries := c.consume(c.filled(nil, "a b"), 0, nil)
		c.delivered(deliveries, "a b")
		c.ok(c.recover(true))
		assert.EqualValues(t, 4, c.delivered(deliveries, "a* b*")[1].DeliveryTag)
	})
}

func TestGetCountsWhatIsLeftAndIsNoConsumer(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(nil, "a b c")
		assert.EqualValues(t, 2, c.get(q).MessageCount)
		c.counts(q, 2, 0)
	})
}

// RabbitMQ looks for overdue deliveries only once a minute, so it is left out.
func TestHoldingADeliveryTooLongClosesTheChannel(t *testing.T) {
	t.Parallel()
	_, url := startWarren(t)
	c := connect(t, url)
	const timeout = 50
	q := c.filled(amqp.Table{"x-consumer-timeout": timeout}, "a")
	reason := fmt.Sprintf("delivery acknowledgement on channel 3 timed out. Timeout value used: %d ms. "+
		"This timeout value can be configured, see consumers doc guide to learn more", timeout)
	c.refuses(406, reason, func(c *client) error { return errorOf(c.Consume(q, "", false, false, false, false, nil)) })
	c.holds(q, "a*")
}

func TestMultipleNackReachesTheQueueOneHolderAtATime(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(nil, "a b")
		a := c.get(q)
		c.get(q)
		c.ok(a.Reject(true))
		last := c.get(q)
		deliveries := c.another().consume(q, 0, nil)
		c.ok(last.Nack(true, true))
		c.delivered(deliveries, "b* a*")
	})
}

func TestAMultipleAckFreesConsumersOneByOne(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(nil, "a b c d e f g h")
		c.ok(c.Qos(2, 0, false))
		second := c.subscribed(c.Consume(q, "second", false, false, false, false, nil))
		c.delivered(second, "a b")
		first := c.subscribed(c.Consume(q, "first", false, false, false, false, nil))
		c.ok(c.delivered(first, "c d")[1].Ack(true))
		c.delivered(first, "e f")
		c.delivered(second, "g h")
	})
}
