package conformance

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/frame"
)

func TestUnroutableMessageIsAckedAndIfMandatoryReturned(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		x := c.exchange("direct", nil)
		c.publish(x, "key", text("dropped"))
		r, _ := c.returned(x, "key", amqp.Publishing{Body: []byte("a"), MessageId: "id", Headers: amqp.Table{"h": "v"}})
		assert.Equal(t, amqp.Return{
			ReplyCode: 312, ReplyText: "NO_ROUTE", Exchange: x, RoutingKey: "key",
			Body: []byte("a"), MessageId: "id", Headers: amqp.Table{"h": "v"},
		}, r)
	})
}

func openWire(t *testing.T, url string) *wire {
	w, _ := dialWire(t, url)
	w.expect(1, call(frame.ChannelOpen, ""), frame.ChannelOpenOK)
	return w
}

func TestEachReturnPrecedesItsAck(t *testing.T) {
	const count = 1000
	brokers(t, func(t *testing.T, url string) {
		w, key := openWire(t, url), uniqueName()
		w.expect(1, call(frame.ConfirmSelect, bits{}), frame.ConfirmSelectOK)
		for range count {
			w.send(1, call(frame.BasicPublish, reserved, "", key, bits{true}))
		}
		for returned, acked := uint64(0), uint64(0); acked < count; {
			if _, m := w.read(); m.id == frame.BasicReturn {
				returned++
			} else {
				require.Equal(t, frame.BasicAck, m.id)
				acked = m.fields[0].(uint64)
				require.LessOrEqual(t, acked, returned)
			}
		}
	})
}

func TestConfirmsCountFromTheSelect(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(nil)
		c.ok(c.Publish("", q, false, false, text("a")))
		c.ok(c.Confirm(false))
		confirms := c.NotifyPublish(make(chan amqp.Confirmation, 1))
		for i, key := range []string{uniqueName(), q} {
			c.ok(c.Publish("", key, false, false, text("b")))
			assert.Equal(t, amqp.Confirmation{DeliveryTag: uint64(i + 1), Ack: true}, receive(t, confirms))
		}
		c.holds(q, "a b")
	})
}

func TestPublishToAMissingExchangeIsNeverAcked(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		missing := uniqueName()
		c.refuses(404, "no "+c.theExchange(missing), func(c *client) error {
			c.publisher = c.Channel
			c.ok(c.Confirm(false))
			assert.False(t, c.offer(missing, "", amqp.Publishing{}))
			return nil
		})
	})
}

func TestUserIDMustBeTheLogin(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		uri, err := amqp.ParseURI(c.url)
		c.ok(err)
		q := c.queue(nil)
		c.refusesToPublish(406, "user_id property set to 'other' but authenticated user was '"+uri.Username+"'", "", q, amqp.Publishing{UserId: "other"})
		for _, user := range []string{uri.Username, ""} {
			c.publish("", q, amqp.Publishing{UserId: user})
			assert.Equal(t, user, c.get(q).UserId)
		}
	})
}

func TestPropertiesAndHeadersArriveUnchanged(t *testing.T) {
	at := time.Unix(1_700_000_000, 0)
	headers := amqp.Table{
		"t": true, "b": int8(-1), "B": uint8(200), "s": int16(-2), "u": uint16(60_000), "I": int32(-3), "i": uint32(4e9), "l": int64(-4),
		"f": float32(1.5), "d": 2.5, "D": amqp.Decimal{Scale: 2, Value: 314}, "S": "text", "x": []byte{0, 255}, "T": at, "V": nil,
		"A": []any{int32(1), []any{"a"}, amqp.Table{"b": false}}, "F": amqp.Table{"empty": amqp.Table{}},
	}
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(nil)
		c.publish("", q, amqp.Publishing{
			Headers: headers, ContentType: "a", ContentEncoding: "b", DeliveryMode: 2, Priority: 200, CorrelationId: "c",
			ReplyTo: "d", Expiration: "3600000", MessageId: "e", Timestamp: at, Type: "f", AppId: "g", Body: []byte("h"),
		})
		c.fill(q, "bare")
		assert.Equal(t, amqp.Delivery{
			Headers: headers, ContentType: "a", ContentEncoding: "b", DeliveryMode: 2, Priority: 200, CorrelationId: "c",
			ReplyTo: "d", Expiration: "3600000", MessageId: "e", Timestamp: at, Type: "f", AppId: "g", Body: []byte("h"),
			Acknowledger: c.Channel, DeliveryTag: 1, MessageCount: 1, RoutingKey: q,
		}, c.get(q))
		assert.Equal(t, amqp.Delivery{Acknowledger: c.Channel, DeliveryTag: 2, RoutingKey: q, Body: []byte("bare")}, c.get(q))
	})
}

func TestEmptyBodyIsDelivered(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(nil)
		c.publish("", q, text(""))
		c.publish("", q, text(""))
		assert.Empty(t, c.get(q).Body)
		d := receive(t, c.consume(q, 0, nil))
		assert.Empty(t, d.Body)
		assert.EqualValues(t, 2, d.DeliveryTag)
	})
}

func TestBodyMayHaveSixteenMebibytes(t *testing.T) {
	const most = 16 << 20
	scenario(t, func(t *testing.T, c *client) {
		q, body := c.queue(nil), make([]byte, most+1)
		c.publish("", q, amqp.Publishing{Body: body[:most]})
		assert.Equal(t, most, len(c.get(q).Body))
		c.refusesToPublish(406, "message size 16777217 is larger than configured max size 16777216", "", uniqueName(), amqp.Publishing{Body: body})
	})
}
