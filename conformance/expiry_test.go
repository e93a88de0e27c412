package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

func expiring(body, expiration string) amqp.Publishing {
	return amqp.Publishing{Body: []byte(body), Expiration: expiration}
}

func TestMessagesExpireInOrderWithNobodyReading(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, grave := c.withGrave(amqp.Table{"x-message-ttl": 50})
		c.fill(q, "a b c")
		c.diedOf("expired", c.holds(grave, "a b c")...)
		c.holds(q, "")
	})
}

func TestZeroTTLNeedsAConsumerWithRoom(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, grave := c.withGrave(amqp.Table{"x-message-ttl": 0})
		deliveries := c.consume(q, 1, nil)
		c.fill(q, "a b")
		c.delivered(deliveries, "a")
		c.diedOf("expired", c.holds(grave, "b")...)
	})
}

func TestExpiredMessageWaitsBehindALiveOne(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, grave := c.withGrave(nil)
		c.fill(q, "live")
		c.publish("", q, expiring("stale", "1"))
		c.outlast(50)
		c.counts(q, 2, 0)
		c.delivered(c.consume(q, 0, nil), "live")
		c.holds(grave, "stale")
	})
}

// outlast returns once that many milliseconds have passed on the broker's clock.
func (c *client) outlast(milliseconds int) {
	c.counts(c.filled(amqp.Table{"x-message-ttl": milliseconds}, "a"), 0, 0)
}

func TestDeadLetterDoesNotExpireAgain(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, grave := c.withGrave(nil)
		c.publish("", q, expiring("a", "10"))
		c.counts(grave, 1, 0)
		c.outlast(100)
		d := c.holds(grave, "a")[0]
		assert.Empty(t, d.Expiration)
		assert.Equal(t, "10", deaths(d)[0]["original-expiration"])
	})
}

func TestMalformedExpirationIsRefused(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		for expiration, problem := range map[string]string{
			"soon":         "no_integer",
			"-1":           "{value_negative,-1}",
			"1.5":          `{leftover_string,".5"}`,
			"1 ":           `{leftover_string," "}`,
			"315360000001": "{value_too_large,315360000001}",
		} {
			c.refusesToPublish(406, "invalid expiration '"+expiration+"': "+problem, "", "", expiring("a", expiration))
		}
	})
}

func TestExpirationLosesItsSignAndLeadingZeros(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(nil)
		for _, expiration := range []string{"+3600000", "003600000"} {
			c.publish("", q, expiring("a", expiration))
			assert.Equal(t, "3600000", c.get(q).Expiration)
		}
	})
}
