package conformance

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func deaths(d amqp.Delivery) (all []amqp.Table) {
	entries, _ := d.Headers["x-death"].([]any)
	for _, entry := range entries {
		all = append(all, entry.(amqp.Table))
	}
	return all
}

// history is the queue, reason and count of each death.
func history(d amqp.Delivery) (all []string) {
	for _, death := range deaths(d) {
		all = append(all, fmt.Sprint(death["queue"], " ", death["reason"], " ", death["count"]))
	}
	return all
}

func (c *client) diedOf(reason string, all ...amqp.Delivery) {
	c.t.Helper()
	for _, d := range all {
		require.Len(c.t, deaths(d), 1)
		assert.Subset(c.t, deaths(d)[0], amqp.Table{"reason": reason, "count": int64(1)})
	}
}

func TestRejectedMessageIsRepublishedWithItsHistory(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		x, dlx := c.exchange("direct", nil), c.exchange("direct", nil)
		q, grave := c.queue(amqp.Table{"x-dead-letter-exchange": dlx}), c.bound(dlx, "key", nil)
		c.ok(c.QueueBind(q, "key", x, false, nil))
		c.publish(x, "key", amqp.Publishing{Body: []byte("a"), Headers: amqp.Table{"own": "kept", "CC": []any{"copy"}}})
		c.ok(c.get(q).Nack(false, true))
		c.ok(c.get(q).Nack(false, false))
		d := c.holds(grave, "a")[0]
		assertAddress(t, d, dlx, "key")
		require.Len(t, deaths(d), 1)
		at := deaths(d)[0]["time"]
		assert.IsType(t, time.Time{}, at)
		assert.Equal(t, amqp.Table{
			"own": "kept", "CC": []any{"copy"},
			"x-death": []any{amqp.Table{
				"queue": q, "reason": "rejected", "exchange": x, "routing-keys": []any{"key", "copy"}, "count": int64(1), "time": at,
			}},
			"x-first-death-queue": q, "x-first-death-reason": "rejected", "x-first-death-exchange": x,
			"x-last-death-queue": q, "x-last-death-reason": "rejected", "x-last-death-exchange": x,
		}, d.Headers)
	})
}

func TestDeathsAreListedLatestFirst(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		second, grave := c.withGrave(amqp.Table{"x-max-length": 0})
		first := c.filled(dyingTo(second, nil), "a")
		c.ok(c.get(first).Reject(false))
		d := c.get(grave)
		assertAddress(t, d, "", grave)
		require.Equal(t, []string{second + " maxlen 1", first + " rejected 1"}, history(d))
		assert.Equal(t, []any{first}, deaths(d)[1]["routing-keys"])
		assert.Subset(t, d.Headers, amqp.Table{
			"x-first-death-queue": first, "x-first-death-reason": "rejected", "x-last-death-queue": second, "x-last-death-reason": "maxlen",
		})
	})
}

func TestRetryLoopCountsItsRounds(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		wait := c.name()
		work := c.filled(dyingTo(wait, nil), "a")
		c.ok(c.declare(wait, dyingTo(work, amqp.Table{"x-message-ttl": 5})))
		for range 5 {
			c.ok(c.get(work).Reject(false))
		}
		assert.Equal(t, []string{wait + " expired 5", work + " rejected 5"}, history(c.get(work)))
	})
}

func TestPublishersOwnDeathHeaderIsNotContinued(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, grave := c.withGrave(nil)
		headers := amqp.Table{"x-death": "malformed"}
		for range 2 {
			c.publish("", q, amqp.Publishing{Headers: headers})
			c.ok(c.get(q).Reject(false))
			d := c.get(grave)
			c.diedOf("rejected", d)
			headers = d.Headers
		}
	})
}

func TestCycleWithoutARejectionEnds(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		dlx := c.exchange("fanout", nil)
		q, witness := c.queue(amqp.Table{"x-dead-letter-exchange": dlx, "x-message-ttl": 1}), c.bound(dlx, "", nil)
		c.ok(c.QueueBind(q, "", dlx, false, nil))
		c.fill(q, "a")
		c.outlast(100)
		c.holds(witness, "a")
		c.holds(q, "")
	})
}

func TestDeadLettersAreDroppedUntilTheirExchangeExists(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		dlx := c.name()
		q := c.filled(amqp.Table{"x-dead-letter-exchange": dlx, "x-max-length": 1}, "a b")
		c.counts(q, 1, 0)
		c.ok(c.ExchangeDeclare(dlx, "fanout", false, false, false, false, nil))
		grave := c.bound(dlx, "", nil)
		c.fill(q, "c")
		c.holds(grave, "b")
	})
}

func TestMultipleRejectDeadLettersAPriorityQueuesHighestFirst(t *testing.T) {
	scenario(t, func(_ *testing.T, c *client) {
		for _, test := range []struct {
			args amqp.Table
			dead string
		}{
			{amqp.Table{"x-max-priority": 5}, "5 9 3 1"}, {nil, "1 5 3 9"}, {quorum(nil), "1 5 3 9"},
		} {
			c := c.another()
			q, grave := c.withGrave(test.args)
			deliveries := c.consume(q, 0, nil)
			var last amqp.Delivery
			for _, priority := range []uint8{1, 5, 3, 9} {
				c.publish("", q, amqp.Publishing{Priority: priority, Body: fmt.Append(nil, priority)})
				last = receive(c.t, deliveries)
			}
			c.ok(last.Nack(true, false))
			c.holds(grave, test.dead)
		}
	})
}

func TestMultipleRejectFreesRoomBeforeItsDeadLettersArrive(t *testing.T) {
	// RabbitMQ nearly always does, but its queues race.
	t.Parallel()
	_, url := startWarren(t)
	c := connect(t, url)
	c.ok(c.declare("b", amqp.Table{"x-message-ttl": 0}))
	c.ok(c.declare("a", dyingTo("b", nil)))
	deliveries := c.consume("b", 1, nil)
	c.fill("b", "held")
	c.fill("a", "dead")
	c.delivered(deliveries, "held")
	c.ok(c.get("a").Nack(true, false))
	c.delivered(deliveries, "dead")
}

// In RabbitMQ this is a race, which the dead letter all but always loses.
func TestAClosingChannelGivesBackToEveryQueueBeforeAnyDeadLetterArrives(t *testing.T) {
	t.Parallel()
	_, url := startWarren(t)
	c := connect(t, url)
	source, target := "a", "b" // in the order in which they are given back to
	c.ok(c.declare(source, dyingTo(target, amqp.Table{"x-max-length": 1})))
	c.ok(c.declare(target, amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"}))
	holder := c.another()
	for queue, body := range map[string]string{source: "dying", target: "held"} {
		c.fill(queue, body)
		holder.get(queue)
	}
	c.fill(source, "later")
	c.ok(holder.Close())
	c.counts(target, 1, 0)
	assert.Equal(t, "held", string(c.get(target).Body))
}
