package conformance

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

func TestFullQueueDropsItsOldestReadyMessage(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, grave := c.withGrave(amqp.Table{"x-max-length": 2})
		c.fill(q, "unacked")
		c.get(q)
		c.fill(q, "a b c")
		c.holds(q, "b c")
		c.diedOf("maxlen", c.holds(grave, "a")...)
	})
}

func TestByteLimitCountsOnlyBodies(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.filled(amqp.Table{"x-max-length-bytes": 5}, "a bb")
		c.publish("", q, amqp.Publishing{Body: []byte("ccc"), Headers: amqp.Table{"long": "enough to matter"}})
		c.holds(q, "bb ccc")
	})
}

func TestRejectPublishNacksWhatDoesNotFit(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		for overflow, dead := range map[string]string{"reject-publish": "", "reject-publish-dlx": "bbb d"} {
			q, grave := c.withGrave(amqp.Table{"x-max-length": 2, "x-max-length-bytes": 5, "x-overflow": overflow})
			c.fill(q, "aaa")
			assert.False(t, c.offer("", q, text("bbb")))
			c.fill(q, "c")
			assert.False(t, c.offer("", q, text("d")))
			c.holds(q, "aaa c")
			c.diedOf("maxlen", c.holds(grave, dead)...)
		}
	})
}

func TestOneFullQueueNacksAPublishThatOthersKeep(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		x, full := c.exchange("fanout", nil), c.queue(amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
		c.ok(c.QueueBind(full, "", x, false, nil))
		other := c.bound(x, "", nil)
		assert.False(t, c.offer(x, "", text("a")))
		c.holds(other, "a")
	})
}

// prioritised publishes a message for each priority, with that as its body.
func (c *client) prioritised(args amqp.Table, priorities ...uint8) (queue string) {
	queue = c.queue(args)
	for _, priority := range priorities {
		c.publish("", queue, amqp.Publishing{Priority: priority, Body: fmt.Append(nil, priority)})
	}
	return queue
}

func TestPriorityCountsUpToTheQueuesMaximum(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		priorities := []uint8{0, 1, 5, 200, 3, 6}
		c.holds(c.prioritised(amqp.Table{"x-max-priority": 5}, priorities...), "5 200 6 3 1 0")
		c.holds(c.prioritised(nil, priorities...), "0 1 5 200 3 6")
	})
}

func TestMaximumPriorityOfZeroCountsAsOne(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		c.holds(c.prioritised(amqp.Table{"x-max-priority": 0}, 0, 1, 9), "1 9 0")
	})
}
