package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

// withDelayPlugin is scenario for Warren alone, since the plugin does not come with
// RabbitMQ. What the tests expect was observed with the plugin on 4.2.5.
func withDelayPlugin(t *testing.T, run func(c *client, exchange string)) {
	t.Parallel()
	_, url := startWarren(t)
	c := connect(t, url)
	run(c, c.exchange("x-delayed-message", amqp.Table{"x-delayed-type": "fanout"}))
}

func delayedBy(delay any) amqp.Publishing {
	return amqp.Publishing{Body: []byte("a"), Headers: amqp.Table{"x-delay": delay}}
}

func TestWhichHeadersDelayAMessage(t *testing.T) {
	withDelayPlugin(t, func(c *client, x string) {
		q := c.bound(x, "", nil)
		for _, delay := range []any{uint8(2), int16(2), int32(2), int64(2), float32(2), 2.9, "2", []byte("2")} {
			c.publish(x, "", delayedBy(delay))
			c.counts(q, 1, 0)
			assert.Equal(t, amqp.Table{"x-delay": int64(-2)}, c.holds(q, "a")[0].Headers, "%T", delay)
		}
		for _, delay := range []any{int8(2), true, int32(-2), int32(0), int64(1 << 32), "99999999999999999999", 1e30} {
			c.publish(x, "", delayedBy(delay))
			assert.Equal(t, amqp.Table{"x-delay": delay}, c.holds(q, "a")[0].Headers, "%T", delay)
		}
		c.refusesToPublish(541, `the header x-delay is not an integer: <<"soon">>`, x, "", delayedBy("soon"))
	})
}

func TestAMandatoryDelayedMessageIsReturnedAndStillDelivered(t *testing.T) {
	withDelayPlugin(t, func(c *client, x string) {
		q := c.bound(x, "", nil)
		_, returned := c.returned(x, "", delayedBy(1))
		assert.True(t, returned)
		c.counts(q, 1, 0)

		_, returned = c.returned(x, "", text("b"))
		assert.False(t, returned)

		returns := c.NotifyReturn(make(chan amqp.Return, 1))
		c.ok(c.Tx())
		c.ok(c.Publish(x, "", true, false, delayedBy(1)))
		c.ok(c.TxCommit())
		assert.EqualValues(t, 312, receive(t, returns).ReplyCode)
		c.counts(q, 3, 0)
	})
}

func TestTheAlternateOfADelayingExchangeGetsACopyAtOnce(t *testing.T) {
	withDelayPlugin(t, func(c *client, _ string) {
		alternate := c.exchange("fanout", nil)
		x := c.exchange("x-delayed-message", amqp.Table{"x-delayed-type": "fanout", "alternate-exchange": alternate})
		early, late := c.bound(alternate, "", nil), c.bound(x, "", nil)
		_, returned := c.returned(x, "", delayedBy(3_600_000))
		assert.False(t, returned)
		c.holds(early, "a")
		c.counts(late, 0, 0)

		c.publish(x, "", delayedBy(1))
		c.counts(late, 1, 0)
		c.holds(early, "a")
	})
}

func TestTheDelayedTypeIsCheckedOnlyOnTheFirstDeclare(t *testing.T) {
	withDelayPlugin(t, func(c *client, x string) {
		declare := func(c *client, name string, args amqp.Table) error {
			return c.ExchangeDeclare(name, "x-delayed-message", false, false, false, false, args)
		}
		c.ok(declare(c, x, amqp.Table{"x-delayed-type": "topic"}))
		c.ok(declare(c, x, nil))
		c.refuses(406, "unknown exchange type 'nope'", func(c *client) error {
			return declare(c, uniqueName(), amqp.Table{"x-delayed-type": "nope"})
		})
	})
}
