package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

func TestQuorumQueueMustBeDurableSharedAndNamed(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.name()
		for _, flag := range []string{"non-durable", "auto-delete", "exclusive-owner"} {
			c.refuses(406, "invalid property '"+flag+"' for "+c.theQueue(q), func(c *client) error {
				return errorOf(c.QueueDeclare(q, flag != "non-durable", flag == "auto-delete", flag == "exclusive-owner", false, quorum(nil)))
			})
		}
		c.refusesToDeclare(406, "Cannot declare a server-named queue for type rabbit_quorum_queue", "", quorum(nil))
	})
}

func TestArgumentOfAnotherQueueTypeIsRefusedWhateverItsValue(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.name()
		refused := func(kind, name string, value any) {
			c.refusesToDeclare(406, "invalid arg '"+name+"' for "+c.theQueue(q)+" of queue type rabbit_"+kind+"_queue", q, amqp.Table{"x-queue-type": kind, name: value})
		}
		refused("quorum", "x-max-priority", 5)
		refused("quorum", "x-max-priority", "odd")
		refused("quorum", "x-queue-mode", "lazy")
		refused("classic", "x-max-in-memory-length", 1.5)
	})
}

func TestQuorumQueueCountsDeliveriesUpToItsLimit(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		for limit, args := range map[int64]amqp.Table{2: {"x-delivery-limit": 2}, 20: nil} {
			q, grave := c.withGrave(quorum(args))
			c.fill(q, "a b")
			deliveries := c.consume(q, 1, nil)
			d := c.delivered(deliveries, "a")[0]
			assert.NotContains(t, d.Headers, "x-delivery-count")
			for count := range limit {
				c.ok(d.Reject(true))
				d = c.delivered(deliveries, "a*")[0]
				assert.Equal(t, count+1, d.Headers["x-delivery-count"])
			}
			c.ok(d.Reject(true))
			c.delivered(deliveries, "b")
			c.diedOf("delivery_limit", c.holds(grave, "a")...)
		}
	})
}

func TestQuorumQueueRefusesGlobalPrefetch(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(quorum(nil))
		c.refuses(540, c.theQueue(q)+" does not support global qos", func(c *client) error {
			c.ok(c.Qos(1, 0, true))
			return errorOf(c.Consume(q, "", false, false, false, false, nil))
		})
	})
}

func TestQuorumQueueServesTwoHighPrioritiesForEachNormalOne(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		c.delivered(c.consume(c.prioritised(quorum(nil), 0, 4, 1, 5, 9, 6, 7), 0, nil), "5 9 0 6 7 4 1")
	})
}

func TestQuorumQueueCountsItsTurnsAfreshAfterAPurge(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(quorum(nil), "a b")
		c.ok(errorOf(c.QueuePurge(q, false)))
		c.fill(q, "normal")
		c.publish("", q, amqp.Publishing{Priority: 9, Body: []byte("high")})
		c.delivered(c.consume(q, 0, nil), "high normal")
	})
}

func TestQuorumQueueRedeliversBeforeItTrims(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(quorum(amqp.Table{"x-max-length": 1}), "a")
		deliveries := c.consume(q, 1, nil)
		c.fill(q, "b")
		c.ok(c.delivered(deliveries, "a")[0].Reject(true))
		c.delivered(deliveries, "a*")
	})
}

func TestQuorumConsumersRejoinInTheOrderOfTheirAcks(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(quorum(nil))
		first, second := c.consume(q, 1, nil), c.subscribed(c.Consume(q, "", false, false, false, false, nil))
		c.fill(q, "a b")
		c.ok(c.delivered(second, "b")[0].Ack(false))
		c.ok(c.delivered(first, "a")[0].Ack(false))
		c.ok(c.Publish("", q, false, false, text("c")))
		c.delivered(second, "c")
	})
}

func TestClosedChannelGivesAQuorumQueueItsConsumersMessagesFirst(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, worker := c.filled(quorum(amqp.Table{"x-delivery-limit": -1}), "got consumed waiting"), c.another()
		worker.get(q)
		c.delivered(worker.consume(q, 1, nil), "consumed")
		c.ok(worker.Close())
		c.counts(q, 3, 0)
		c.delivered(c.consume(q, 0, nil), "consumed* got* waiting")
	})
}

func TestQuorumQueueWithNoLimitRequeuesAtTheBack(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.prioritised(quorum(amqp.Table{"x-delivery-limit": -1}), 9, 0)
		c.ok(c.get(q).Reject(true))
		c.counts(q, 2, 0)
		c.delivered(c.consume(q, 0, nil), "0 9*")
	})
}

func TestQuorumRedeclarationNamesTheDeadLetterExchangeBeforeTheTTL(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(quorum(nil))
		reason := inequivalent("x-dead-letter-exchange", c.theQueue(q), "the value 'x' of type 'longstr'", "none")
		c.refusesToDeclare(406, reason, q, quorum(amqp.Table{"x-message-ttl": 1, "x-dead-letter-exchange": "x"}))
	})
}

func TestFullQuorumQueueStillTakesDeadLetters(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		full := c.filled(quorum(amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"}), "over")
		c.counts(full, 1, 0)
		assert.False(t, c.stranger().offer("", full, text("refused")))
		c.ok(c.get(c.filled(dyingTo(full, nil), "dead")).Reject(false))
		c.counts(full, 2, 0)
	})
}

func TestQuorumPrefersTheWaitingSingleActiveConsumerWithTheLargestPrefetch(t *testing.T) {
	scenario(t, func(_ *testing.T, c *client) {
		q, first := c.filled(quorum(amqp.Table{"x-single-active-consumer": true}), "a"), c.another()
		first.delivered(first.consume(q, 1, nil), "a")
		c.another().consume(q, 1, nil)
		c.another().consume(q, 0, nil) // which counts as 2,000
		largest := c.another().consume(q, 2001, nil)
		c.another().consume(q, 2001, nil)
		c.ok(first.Close())
		assert.Equal(c.t, "a", string(receive(c.t, largest).Body))
	})
}

func TestQuorumCountsAnAutoAckConsumersPrefetchInChoosingTheSingleActiveOne(t *testing.T) {
	scenario(t, func(_ *testing.T, c *client) {
		q, first, auto := c.filled(quorum(amqp.Table{"x-single-active-consumer": true}), "a"), c.another(), c.another()
		first.delivered(first.consume(q, 1, nil), "a")
		c.ok(auto.Qos(1, 0, false))
		auto.subscribed(auto.Consume(q, "", true, false, false, false, nil))
		deliveries := c.another().consume(q, 2, nil)
		c.ok(first.Close())
		c.delivered(deliveries, "a*")
	})
}

func TestQuorumSingleActiveConsumerTakesOverBeforeTheLengthLimitDropsAnything(t *testing.T) {
	scenario(t, func(_ *testing.T, c *client) {
		q, first := c.queue(quorum(amqp.Table{"x-single-active-consumer": true, "x-max-length": 1})), c.another()
		held := first.consume(q, 10, nil)
		first.subscribed(first.Consume(q, "second", false, false, false, false, nil))
		next := c.another().consume(q, 10, nil)
		c.fill(q, "a b c")
		first.delivered(held, "a b c")
		c.ok(first.Close())
		for _, body := range []string{"a", "b", "c"} {
			assert.Equal(c.t, body, string(receive(c.t, next).Body))
		}
	})
}
