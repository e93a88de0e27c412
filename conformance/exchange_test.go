package conformance

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func TestDefaultExchangeOnlyRoutesByQueueName(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(nil, "a")
		c.holds(q, "a")
		for _, action := range []func(*client) error{
			func(c *client) error { return c.ExchangeDeclare("", "direct", true, false, false, false, nil) },
			func(c *client) error { return c.ExchangeDelete("", false, false) },
			func(c *client) error { return c.QueueBind(q, "key", "", false, nil) },
			func(c *client) error { return c.QueueUnbind(q, "key", "", nil) },
		} {
			c.refuses(403, "operation not permitted on the default exchange", action)
		}
	})
}

func TestPredeclaredExchangesCanBeRedeclared(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		for name, kind := range map[string]string{"direct": "direct", "fanout": "fanout", "topic": "topic", "headers": "headers", "match": "headers"} {
			c.ok(c.ExchangeDeclare("amq."+name, kind, true, false, false, false, nil))
		}
	})
}

func TestReservedNamesAreRefused(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		name := "amq." + uniqueName()
		reason := " name '" + name + "' contains reserved prefix 'amq.*'"
		c.refusesToDeclare(403, "queue"+reason, name, nil)
		c.refuses(403, "exchange"+reason, func(c *client) error { return c.ExchangeDeclare(name, "direct", true, false, false, false, nil) })
		for _, name := range []string{name, "amq.direct"} {
			c.refuses(403, "deletion of system "+c.theExchange(name)+" not allowed", func(c *client) error { return c.ExchangeDelete(name, false, false) })
		}
	})
}

func TestExchangeRedeclarationMustBeEquivalent(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		x := c.exchange("direct", nil)
		c.refuses(406, inequivalent("type", c.theExchange(x), "'topic'", "'direct'"), func(c *client) error {
			return c.ExchangeDeclare(x, "topic", false, false, false, false, nil)
		})
		for _, flag := range []string{"durable", "auto_delete", "internal"} {
			c.refuses(406, inequivalent(flag, c.theExchange(x), "'true'", "'false'"), func(c *client) error {
				return c.ExchangeDeclare(x, "direct", flag == "durable", flag == "auto_delete", flag == "internal", false, nil)
			})
		}
	})
}

func TestUnknownExchangeTypeClosesOnlyTheChannel(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		c.refuses(406, "unknown exchange type 'odd'", func(c *client) error {
			return c.ExchangeDeclare(uniqueName(), "odd", false, false, false, false, nil)
		})
	})
}

func TestPassiveDeclareLooksOnlyAtTheName(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		odd := amqp.Table{"x-max-length": "odd", "alternate-exchange": 1}
		c.ok(c.ExchangeDeclarePassive(c.exchange("direct", nil), "odd", true, true, true, false, odd))
		c.ok(errorOf(c.QueueDeclarePassive(c.queue(nil), false, true, true, false, odd)))
	})
}

func TestInternalExchangeIsReachedOnlyThroughABinding(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		front, internal := c.exchange("fanout", nil), c.name()
		c.ok(c.ExchangeDeclare(internal, "fanout", false, false, true, false, nil))
		c.ok(c.ExchangeBind(internal, "", front, false, nil))
		q := c.bound(internal, "", nil)
		c.refusesToPublish(403, "cannot publish to internal "+c.theExchange(internal), internal, "", text("a"))
		c.publish(front, "", text("b"))
		c.holds(q, "b")
	})
}

func TestAutoDeleteExchangeGoesWithItsLastBinding(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		for _, remove := range []func(q, x string) error{
			func(q, x string) error { return c.QueueUnbind(q, "", x, nil) },
			func(q, _ string) error { return errorOf(c.QueueDelete(q, false, false, false)) },
		} {
			x := c.name()
			c.ok(c.ExchangeDeclare(x, "fanout", false, true, false, false, nil))
			for _, q := range []string{c.bound(x, "", nil), c.bound(x, "", nil)} {
				c.ok(c.inspectExchange(x))
				c.ok(remove(q, x))
			}
			c.vanishes(func(c *client) error { return c.inspectExchange(x) })
		}
	})
}

func TestDeletingEitherEndRemovesABinding(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		x := c.exchange("fanout", nil)
		first := c.bound(x, "", nil)
		c.ok(c.ExchangeDelete(x, false, false))
		c.ok(c.ExchangeDeclare(x, "fanout", false, false, false, false, nil))
		second := c.bound(x, "", nil)
		c.ok(errorOf(c.QueueDelete(second, false, false, false)))
		c.ok(c.declare(second, nil))
		c.publish(x, "", text("a"))
		c.holds(first, "")
		c.holds(second, "")
	})
}

func TestRemovingWhatIsMissingSucceeds(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		missing := uniqueName()
		c.ok(c.ExchangeDelete(missing, false, false))
		c.ok(c.QueueUnbind(missing, "key", missing, nil))
		c.ok(c.QueueUnbind(c.queue(nil), "key", c.exchange("direct", nil), nil))
		count, err := c.QueueDelete(missing, false, false, false)
		c.ok(err)
		assert.Zero(t, count)
	})
}

// queueUses are the methods that need a queue to exist.
func queueUses(q string) []func(*client) error {
	return []func(*client) error{
		func(c *client) error { return errorOf(c.QueuePurge(q, false)) },
		func(c *client) error { return c.QueueBind(q, "key", "amq.direct", false, nil) },
		func(c *client) error { return errorOf(c.Consume(q, "", false, false, false, false, nil)) },
		func(c *client) error { _, _, err := c.Get(q, false); return err },
	}
}

func TestUsingWhatIsMissingIsNotFound(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		missing, q := uniqueName(), c.queue(nil)
		for _, use := range append(queueUses(missing), func(c *client) error { return errorOf(c.inspect(missing)) }) {
			c.refuses(404, "no "+c.theQueue(missing), use)
		}
		reason := "no " + c.theExchange(missing)
		c.refuses(404, reason, func(c *client) error { return c.inspectExchange(missing) })
		c.refuses(404, reason, func(c *client) error { return c.QueueBind(q, "", missing, false, nil) })
		c.refusesToPublish(404, reason, missing, "", text("a"))
	})
}

// RabbitMQ needs a plugin for delays, so it is left out.
func TestDelayedMessagesArriveInOrderOfTheirDeadlines(t *testing.T) {
	t.Parallel()
	_, url := startWarren(t)
	c := connect(t, url)
	x := c.exchange("x-delayed-message", amqp.Table{"x-delayed-type": "fanout"})
	deliveries := c.consume(c.bound(x, "", nil), 0, nil)
	c.ok(c.Tx()) // so that all three set out together
	for _, delay := range []int{1500, 250, 750} {
		c.ok(c.Publish(x, "", false, false, amqp.Publishing{Headers: amqp.Table{"x-delay": delay}, Body: fmt.Append(nil, delay)}))
	}
	c.ok(c.TxCommit())
	c.delivered(deliveries, "250 750 1500")
}

func TestATypeOfOnesOwnWorksOverAMQPAndAPanicClosesOnlyTheChannel(t *testing.T) {
	t.Parallel()
	byBody := func(_ *warren.Exchange, _ []string, m warren.Message, bindings []*warren.Binding) []*warren.Binding {
		if len(m.Body) == 0 {
			panic("no body")
		}
		return slices.DeleteFunc(bindings, func(b *warren.Binding) bool { return b.Key() != string(m.Body) })
	}
	options := warren.Options{Logger: slog.New(slog.DiscardHandler), ExchangeTypes: map[warren.ExchangeType]warren.Router{"x-body": {Route: byBody}}}
	c := connect(t, warrentest.New(t, warrentest.WithBrokerOptions(options)).URL())
	x := c.exchange("x-body", nil)
	q := c.bound(x, "a", nil)
	c.refusesToPublish(406, "the type 'x-body' of "+c.theExchange(x)+" failed: no body", x, "", text(""))
	c.publish(x, "", text("b"))
	c.publish(x, "", text("a"))
	c.holds(q, "a")
}
