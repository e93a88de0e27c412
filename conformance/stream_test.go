package conformance

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// stream declares one, and publishes each word with a confirm, which gives it a chunk of its own.
func (c *client) stream(args amqp.Table, bodies string) string {
	return c.filled(merged(amqp.Table{"x-queue-type": "stream"}, args), bodies)
}

func from(start any) amqp.Table { return amqp.Table{"x-stream-offset": start} }

func TestAStreamsConsumerStartsWhereItAsks(t *testing.T) {
	scenario(t, func(_ *testing.T, c *client) {
		for _, test := range []struct {
			start any
			reads string
		}{
			{"first", "a b c d e"}, {[]byte("first"), "a b c d e"}, {"last", "c d e"}, {"next", "d e"}, {int8(1), "b c d e"}, {-5, "a b c d e"}, {4, "e"},
			{"1h", "a b c d e"}, {time.Now().Add(-time.Hour), "a b c d e"}, {time.Now().Add(time.Hour), "d e"},
		} {
			c := c.another()
			s := c.stream(nil, "a b c")
			deliveries := c.consume(s, 10, from(test.start))
			c.fill(s, "d e")
			c.delivered(deliveries, test.reads)
		}
	})
}

func TestSettlingInAnyWayGivesAStreamsConsumerCreditAndRemovesNothing(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		s := c.stream(nil, "a b c d")
		deliveries := c.consume(s, 1, from("first"))
		c.ok(c.delivered(deliveries, "a")[0].Nack(false, true))
		c.ok(c.delivered(deliveries, "b")[0].Reject(false))
		c.ok(c.delivered(deliveries, "c")[0].Ack(false))
		assert.Equal(t, amqp.Table{"x-stream-offset": int64(3)}, c.delivered(deliveries, "d")[0].Headers)
		other := c.another()
		other.delivered(other.consume(s, 10, from(0)), "a b c d")
	})
}

func TestAStreamFiltersByValue(t *testing.T) {
	scenario(t, func(_ *testing.T, c *client) {
		for reads, args := range map[string]amqp.Table{
			"x z":        {"x-stream-filter": []any{5, "z", "x"}},
			"z":          {"x-stream-filter": "z"},
			"none z":     {"x-stream-filter": "z", "x-stream-match-unfiltered": true},
			"none x y z": {"x-stream-filter": 5},
		} {
			c := c.another()
			s := c.stream(nil, "none")
			for _, value := range []string{"x", "y", "z"} {
				c.publish("", s, amqp.Publishing{Body: []byte(value), Headers: amqp.Table{"x-stream-filter-value": value}})
			}
			c.delivered(c.consume(s, 10, merged(from("first"), args)), reads)
		}
	})
}

func TestAStreamKeepsOnlyWhatAMQP10CanSay(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		s, list := c.stream(nil, ""), []any{"a", int32(1)}
		c.publish("", s, amqp.Publishing{Body: []byte("m"), Expiration: "0", Headers: amqp.Table{
			"list": list, "x-list": list, "table": amqp.Table{}, "bytes": []byte("b"), "small": int8(1), "x-stream-offset": "mine",
			"x-death": list, "x-exchange": "mine", "x-routing-key": "mine", "x-basic-mine": 1,
		}})
		d := c.delivered(c.consume(s, 1, from("first")), "m")[0]
		assert.Equal(t, amqp.Table{"x-list": list, "bytes": "b", "small": int8(1), "x-stream-offset": int64(0)}, d.Headers)
		assert.Equal(t, []any{amqp.Transient, "0", s}, []any{d.DeliveryMode, d.Expiration, d.RoutingKey})
	})
}

func TestAStreamDropsWholeSegmentsOnly(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		oneSegment := c.stream(amqp.Table{"x-max-length-bytes": 1}, "a b c")
		c.delivered(c.consume(oneSegment, 10, from("first")), "a b c")

		s := c.stream(amqp.Table{"x-max-length-bytes": 3000, "x-stream-max-segment-size-bytes": 1000}, "")
		for range 40 {
			c.publish("", s, amqp.Publishing{Body: make([]byte, 200)})
		}
		eventually(t, true, func() bool {
			return receive(t, c.another().consume(s, 1, from("first"))).Headers["x-stream-offset"].(int64) > 20
		})
	})
}

func TestAStreamsRefusals(t *testing.T) {
	scenario(t, func(_ *testing.T, c *client) {
		s := c.stream(nil, "a")
		consume := func(prefetch int, global, autoAck bool, args amqp.Table) func(*client) error {
			return func(c *client) error {
				c.ok(c.Qos(prefetch, 0, false))
				if global {
					c.ok(c.Qos(1, 0, true))
				}
				return errorOf(c.Consume(s, "", autoAck, false, false, false, args))
			}
		}
		name := c.theQueue(s)
		c.stranger().refuses(406, "consumer prefetch count is not set for stream "+name, consume(0, false, true, nil))
		c.stranger().refuses(540, "automatic acknowledgement not supported by stream "+name, consume(1, false, true, nil))
		c.stranger().refuses(540, name+" does not support global qos", consume(1, true, false, nil))
		c.stranger().refuses(406, fmt.Sprintf(`invalid arg 'x-stream-offset' for %s: {invalid_stream_offset_arg,{longstr,<<"5x">>}}`, name), consume(1, false, false, from("5x")))
		c.stranger().refuses(540, "queue.purge not supported by stream queues "+name, func(c *client) error { return errorOf(c.QueuePurge(s, false)) })
		c.stranger().refuses(540, "basic.get not supported by stream queues "+name, func(c *client) error {
			_, _, err := c.Get(s, false)
			return err
		})
		count, err := c.QueueDelete(s, true, true, false)
		c.ok(err)
		assert.Zero(c.t, count)
	})
}

func TestAStreamChecksAnOffsetFirstIfItIsAStringAndOtherwiseLast(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		s := c.stream(nil, "a")
		consume := func(prefetch int, args amqp.Table) func(*client) error {
			return func(c *client) error {
				c.ok(c.Qos(prefetch, 0, false))
				return errorOf(c.Consume(s, "", false, false, false, false, args))
			}
		}
		name := c.theQueue(s)
		badAge := fmt.Sprintf(`invalid arg 'x-stream-offset' for %s: {invalid_stream_offset_arg,{longstr,<<"5x">>}}`, name)
		c.refuses(406, badAge, consume(1, merged(from("5x"), amqp.Table{"x-priority": 1})))
		c.refuses(406, badAge, consume(0, from("5x")))
		c.refuses(406, "consumer prefetch count is not set for stream "+name, consume(0, from(true)))

		var refusal *amqp.Error
		require.ErrorAs(t, consume(1, from([]byte("7D")))(c.stranger()), &refusal, "an age must be a string")
		assert.Equal(t, amqp.InternalError, refusal.Code)
	})
}
