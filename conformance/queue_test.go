package conformance

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

func TestQueueRedeclarationMustBeEquivalent(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		plain := c.queue(nil)
		c.refuses(406, inequivalent("durable", c.theQueue(plain), "'false'", "'true'"), func(c *client) error {
			return errorOf(c.QueueDeclare(plain, false, false, false, false, nil))
		})
		c.refuses(406, inequivalent("auto_delete", c.theQueue(plain), "'true'", "'false'"), func(c *client) error {
			return errorOf(c.QueueDeclare(plain, true, true, false, false, nil))
		})
		for _, name := range []string{"x-max-length", "x-message-ttl", "x-max-priority"} {
			const five = "the value '5' of type 'signedint'"
			q := c.queue(amqp.Table{name: int32(5)})
			c.ok(c.declare(q, amqp.Table{name: int64(5), "x-unknown": 1}))
			c.refusesToDeclare(406, inequivalent(name, c.theQueue(plain), five, "none"), plain, amqp.Table{name: int32(5)})
			c.refusesToDeclare(406, inequivalent(name, c.theQueue(q), "none", five), q, nil)
			c.refusesToDeclare(406, inequivalent(name, c.theQueue(q), "'6'", "'5'"), q, amqp.Table{name: int32(6)})
			c.refusesToDeclare(406, inequivalent(name, c.theQueue(q), "none", "'5'"), q, amqp.Table{name: nil})
		}
	})
}

func TestQueueWithoutATypeIsClassic(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		classic := amqp.Table{"x-queue-type": "classic"}
		c.ok(c.declare(c.queue(classic), nil))
		q := c.queue(nil)
		c.ok(c.declare(q, classic))
		c.refusesToDeclare(406, inequivalent("x-queue-type", c.theQueue(q), "'quorum'", "'classic'"), q, quorum(nil))
	})
}

func TestDeclareCountsReadyMessagesAndConsumers(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(nil, "a b c")
		c.delivered(c.consume(q, 1, nil), "a")
		c.counts(q, 2, 1)
		state, err := c.QueueDeclare(q, true, false, false, false, nil)
		c.ok(err)
		assert.Equal(t, amqp.Queue{Name: q, Messages: 2, Consumers: 1}, state)
	})
}

func TestServerNamedQueueCannotBeRedeclared(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, err := c.QueueDeclare("", false, false, true, false, nil)
		c.ok(err)
		assert.Regexp(t, `^amq\.gen-[\w-]{22}$`, q.Name)
		c.counts(q.Name, 0, 0)
		c.refusesToDeclare(403, "queue name '"+q.Name+"' contains reserved prefix 'amq.*'", q.Name, nil)
	})
}

func TestEmptyNameMeansTheQueueDeclaredLast(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		remove := func(c *client) error { return errorOf(c.QueueDelete("", false, false, false)) }
		for _, use := range append(queueUses(""), remove) {
			c.refuses(404, "no previously declared queue", use)
		}
		x, earlier, q := c.exchange("direct", nil), c.filled(nil, "a"), c.queue(nil)
		c.ok(c.QueueBind("", "key", x, false, nil))
		c.publish(x, "key", text("b"))
		c.publish(x, "key", text("c"))
		assert.Equal(t, "b", string(c.get("").Body))
		c.ok(errorOf(c.QueuePurge("", false)))
		c.another().holds(q, "")
		c.ok(remove(c))
		c.queueVanishes(q)
		c.holds(earlier, "a")
	})
}

func (c *client) locked(queue string) string {
	return "cannot obtain exclusive access to locked " + c.theQueue(queue) + ". It could be originally declared on another " +
		"connection or the exclusive property value does not match that of the original declaration."
}

func declareExclusive(queue string) func(*client) error {
	return func(c *client) error { return errorOf(c.QueueDeclare(queue, false, false, true, false, nil)) }
}

func TestSharedQueueCannotBecomeExclusive(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(nil)
		c.refuses(405, c.locked(q), declareExclusive(q))
	})
}

func TestExclusiveQueueBelongsToItsConnection(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, stranger := uniqueName(), c.stranger()
		c.ok(declareExclusive(q)(c))
		uses := append(queueUses(q), declareExclusive(q),
			func(c *client) error { return errorOf(c.inspect(q)) },
			func(c *client) error { return errorOf(c.QueueDelete(q, false, false, false)) })
		for _, use := range uses {
			stranger.refuses(405, c.locked(q), use)
		}
		stranger.fill(q, "a")
		c.ok(c.Close())
		c.another().holds(q, "a")
		for _, use := range uses {
			c.ok(use(c.another()))
		}
	})
}

// connectionEnds are the ways in which a client's connection can go.
var connectionEnds = []func(*client) error{
	func(c *client) error { return c.connection.Close() },
	func(c *client) error { return c.socket.Close() },
}

func TestExclusiveQueueGoesWithItsConnection(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		for _, end := range connectionEnds {
			q, owner := uniqueName(), c.stranger()
			c.ok(declareExclusive(q)(owner))
			c.ok(end(owner))
			c.queueVanishes(q)
		}
	})
}

func TestAutoDeleteQueueGoesWithItsLastConsumer(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, consumers := c.name(), []*client{c.another(), c.another()}
		c.ok(errorOf(c.QueueDeclare(q, false, true, false, false, nil)))
		for _, consumer := range consumers {
			consumer.consume(q, 0, nil)
		}
		for i, consumer := range consumers {
			c.counts(q, 0, 2-i)
			c.ok(consumer.Close())
		}
		c.queueVanishes(q)
	})
}

func TestUnusedQueueExpiresThoughItIsPublishedTo(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		expires := amqp.Table{"x-expires": 1500}
		consumed := c.queue(expires)
		c.consume(consumed, 0, nil)
		unused := c.queue(expires)
		// A passive declare would count as a use.
		eventually(t, true, func() bool {
			_, returned, _ := c.tryMandatory("", unused, text("a")) // RabbitMQ nacks one that comes just as the queue goes
			return returned
		})
		c.counts(consumed, 0, 1)
	})
}

func TestPurgeSparesUnackedMessages(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(nil, "a b c")
		d := c.get(q)
		count, err := c.QueuePurge(q, false)
		c.ok(err)
		assert.Equal(t, 2, count)
		c.ok(d.Reject(true))
		c.holds(q, "a*")
	})
}

func TestDeleteHasConditionsAndCountsMessages(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, used := c.filled(nil, "a b"), c.queue(nil)
		c.consume(used, 0, nil)
		c.refuses(406, c.theQueue(q)+" not empty", func(c *client) error { return errorOf(c.QueueDelete(q, false, true, false)) })
		c.refuses(406, c.theQueue(used)+" in use", func(c *client) error { return errorOf(c.QueueDelete(used, true, false, false)) })
		count, err := c.QueueDelete(q, true, false, false)
		c.ok(err)
		assert.Equal(t, 2, count)
	})
}

func TestBadQueueArgumentsAreRefused(t *testing.T) {
	const notInteger = `"expected integer, got longstr"`
	scenario(t, func(t *testing.T, c *client) {
		q := c.name()
		c.refusesToDeclare(406, "invalid type 'signedint' for arg 'x-dead-letter-exchange' in "+c.theQueue(q), q, amqp.Table{"x-dead-letter-exchange": int32(1)})
		for _, bad := range []struct {
			name    string
			value   any
			problem string
		}{
			{"x-message-ttl", "1", notInteger},
			{"x-expires", "1", notInteger},
			{"x-max-length", "1", notInteger},
			{"x-max-priority", "1", notInteger},
			{"x-single-active-consumer", "true", "{unacceptable_type,longstr}"},
			{"x-message-ttl", 1.5, `"expected integer, got double"`},
			{"x-max-length-bytes", true, `"expected integer, got bool"`},
			{"x-dead-letter-routing-key", "key", "routing_key_but_no_dlx_defined"},
			{"x-message-ttl", -1, "{value_negative,-1}"},
			{"x-expires", 0, "{value_zero,0}"},
			{"x-max-length", -1, "{value_negative,-1}"},
			{"x-max-priority", 256, "{max_value_exceeded,256}"},
			{"x-overflow", "odd", "invalid_overflow"},
			{"x-queue-type", "odd", `"unsupported queue type 'odd'"`},
		} {
			c.refusesToDeclare(406, fmt.Sprintf("invalid arg '%s' for %s: %s", bad.name, c.theQueue(q), bad.problem), q, amqp.Table{bad.name: bad.value})
		}
	})
}

func TestOnlyAnExistingBindingOfAnExclusiveQueueIsLocked(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, x, stranger := uniqueName(), c.exchange("direct", nil), c.stranger()
		unbind := func(c *client) error { return c.QueueUnbind(q, "key", x, nil) }
		c.ok(declareExclusive(q)(c))
		c.ok(unbind(stranger))
		c.ok(c.QueueBind(q, "key", x, false, nil))
		stranger.refuses(405, c.locked(q), unbind)
	})
}

func TestStreamFilterSizeIsIgnored(t *testing.T) {
	scenario(t, func(_ *testing.T, c *client) { c.queue(amqp.Table{"x-stream-filter-size-bytes": "odd"}) })
}
