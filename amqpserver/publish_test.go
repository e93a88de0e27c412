package amqpserver_test

import (
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
)

func TestAMessageCrossesBetweenGoAndAMQPUnchanged(t *testing.T) {
	r := newRig(t)
	connection, err := amqp.Dial("amqp://" + r.serve(listen(t)))
	require.NoError(t, err)
	defer connection.Close()
	ch, err := connection.Channel()
	require.NoError(t, err)

	when := time.Unix(1_700_000_000, 0)
	headers := func(decimal, table any) warren.Table {
		return warren.Table{
			"t": true, "b": int8(-1), "B": uint8(255), "s": int16(-2), "u": uint16(65535), "I": int32(-3), "i": uint32(math.MaxUint32),
			"l": int64(math.MinInt64), "f": float32(1.5), "d": -2.5, "D": decimal, "S": "text", "x": []byte{0, 255},
			"T": when, "V": nil, "F": table, "A": []any{"a", int32(1), []any{table}},
		}
	}
	m := warren.Message{
		Body: []byte(strings.Repeat("0123456", 60_000)), Headers: headers(warren.Decimal{Scale: 2, Value: -314}, warren.Table{"k": "v"}),
		ContentType: "text/plain", ContentEncoding: "identity", DeliveryMode: warren.Persistent, Priority: 200, CorrelationID: "c",
		ReplyTo: "r", Expiration: time.Hour, MessageID: "m", Timestamp: when, Type: "t", UserID: "guest", AppID: "a",
	}
	want := amqp.Publishing{
		Body: m.Body, Headers: headers(amqp.Decimal{Scale: 2, Value: -314}, amqp.Table{"k": "v"}),
		ContentType: "text/plain", ContentEncoding: "identity", DeliveryMode: amqp.Persistent, Priority: 200, CorrelationId: "c",
		ReplyTo: "r", Expiration: "3600000", MessageId: "m", Timestamp: when, Type: "t", UserId: "guest", AppId: "a",
	}

	require.NoError(t, r.queue.Publish(t.Context(), m))
	d, _, err := ch.Get("q", true)
	require.NoError(t, err)
	assert.Equal(t, want, amqp.Publishing{
		Body: d.Body, Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId,
		Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId,
	})

	require.NoError(t, ch.Publish("", "q", false, false, want))
	back, err := r.queue.Next(t.Context())
	require.NoError(t, err)
	assert.Equal(t, m, back.Message())
}

func TestBodiesOfSeveralFramesMayInterleaveAcrossChannels(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.dial()
		p.frameMax, p.frames.MaxPayload = 8192, 8192-frame.Overhead
		p.open().call(openChannel(2), frame.ChannelOpenOK)
		p.consume()
		a, b := strings.Repeat("a", 8192), strings.Repeat("b", 5000)
		p.send(beginPublish + method(2, frame.BasicPublish, reserved, "", "q", optional) + header(2, 2*len(b)) + header(1, len(a)+1) +
			bodyFrame(1, a) + bodyFrame(2, b) + heartbeat + bodyFrame(1, "") + bodyFrame(2, b) + bodyFrame(1, "!") + beginPublish + header(1, 0))
		assert.Equal(r, []string{b + b, a + "!", ""}, []string{p.delivery(), p.delivery(), p.delivery()})
	})
}

func TestAnOversizedBodyIsRefusedAtItsHeader(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.open()
		p.send(beginPublish + header(1, 16<<20+1))
		p.hear("channel.close 406 PRECONDITION_FAILED - message size 16777217 is larger than configured max size 16777216")
		p.call(bodyFrame(1, "passed over")+openChannel(2), frame.ChannelOpenOK)
	})
}

// beginLargest opens a channel, and announces on it a body of 16 MiB.
func (p *peer) beginLargest(channel uint16) {
	p.call(openChannel(channel)+method(channel, frame.BasicPublish, reserved, "", "q", optional)+header(channel, 16<<20), frame.ChannelOpenOK)
}

// allocated returns the bytes that the process allocates while f runs.
func allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestABodyTakesNoMemoryUntilItArrives(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.open()
		assert.Less(r, allocated(func() {
			for channel := range uint16(100) {
				p.beginLargest(2 + channel)
			}
		}), 16<<20)
	})
}

func TestIncompleteMessagesAreLimitedTogether(t *testing.T) {
	limited(t, warren.Unlimited, func(r *rig) {
		const channels = 2046
		p, part := r.holding(), []byte(bodyFrame(0, strings.Repeat("x", frameSize)))
		sendPart := func(channel uint16) {
			part[1], part[2] = byte(channel>>8), byte(channel)
			_, err := p.socket.Write(part)
			require.NoError(r, err)
		}
		for channel := range uint16(channels) {
			p.beginLargest(2 + channel)
			sendPart(2 + channel)
		}
		sendPart(2)
		sendPart(2)
		p.call(inspectQueue, frame.QueueDeclareOK)
		sendPart(2)
		p.hear("connection.close 506 RESOURCE_ERROR - incomplete messages on this connection are over the limit of 268435456 bytes")
		r.requireRequeued()
	})
}
