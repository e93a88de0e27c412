package amqpserver_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/internal/frame"
)

// withoutWaiting has every method with a no-wait flag, and leaves "x" bound to "q".
var withoutWaiting = method(1, frame.ExchangeDeclare, reserved, "x", "fanout", bits(1<<4), noArgs) +
	method(1, frame.ExchangeDeclare, reserved, "gone", "fanout", bits(1<<4), noArgs) +
	method(1, frame.ExchangeBind, reserved, "gone", "x", "", bits(1), noArgs) +
	method(1, frame.ExchangeUnbind, reserved, "gone", "x", "", bits(1), noArgs) +
	method(1, frame.ExchangeDelete, reserved, "gone", bits(1<<1)) +
	method(1, frame.QueueDeclare, reserved, "gone", bits(1<<4|1<<1), noArgs) +
	method(1, frame.QueueDelete, reserved, "gone", bits(1<<2)) +
	method(1, frame.QueueBind, reserved, "q", "x", "", bits(1), noArgs) +
	method(1, frame.QueuePurge, reserved, "q", bits(1)) +
	consume(bits(1<<3)) +
	method(1, frame.BasicCancel, "tag", bits(1)) +
	method(1, frame.ConfirmSelect, bits(1))

func TestNoWaitIsCarriedOutAndNotAnswered(t *testing.T) {
	bubble(t, func(r *rig) {
		r.enqueue("purged")
		declared := r.open().call(withoutWaiting+inspectQueue, frame.QueueDeclareOK)
		assert.Equal(r, []any{"q", uint32(0), uint32(0)}, []any{declared.Short(), declared.Uint32(), declared.Uint32()})
		x, err := r.broker.Exchange("x")
		require.NoError(r, err)
		assert.Equal(r, []*warren.Queue{r.queue}, x.Route("", nil))
		_, err = r.broker.Exchange("gone")
		assert.ErrorIs(r, err, warren.ErrNotFound)
		_, err = r.broker.Queue("gone")
		assert.ErrorIs(r, err, warren.ErrNotFound)
	})
}

func TestAChannelErrorClosesOnlyThatChannel(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.holding()
		p.send(method(1, frame.BasicAck, uint64(9), bits(0)) + publish("q", optional, "passed over") + get)
		closed := p.hear("channel.close 406 PRECONDITION_FAILED - unknown delivery tag 9")
		_, _ = closed.Uint16(), closed.Short()
		assert.Equal(r, frame.BasicAck, frame.Method(closed.Uint32()))
		r.requireRequeued()

		p.call(closeChannel, frame.ChannelCloseOK) // as if the two had crossed
		p.call(method(1, frame.ChannelCloseOK)+openChannel(1), frame.ChannelOpenOK)
		p.call(get, frame.BasicGetEmpty)
	})
}

func TestALongReplyTextIsCutBetweenCharacters(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.open()
		p.send(method(1, frame.BasicGet, reserved, "x"+strings.Repeat("é", 127), bits(0)))
		p.hear("channel.close 404 NOT_FOUND - no queue 'x" + strings.Repeat("é", 114) + "...")
	})
}

func TestChannelsAreLimitedAsNegotiated(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.dial()
		p.channelMax = 1
		p.open().call(closeChannel, frame.ChannelCloseOK)
		p.call(openChannel(1), frame.ChannelOpenOK)
		p.send(openChannel(2))
		p.hear(notAllowed + "number of channels opened (1) has reached the negotiated channel_max (1)")
	})
}

func TestADeliveryHeldTooLongClosesItsChannel(t *testing.T) {
	type timeout struct {
		option, want time.Duration
		text         string
	}
	each(t, map[string]timeout{"default": {0, 30 * time.Minute, "1800000"}, "set": {time.Second, time.Second, "1000"}}, func(r *rig, c timeout) {
		r.configure(&amqpserver.Options{AckTimeout: c.option})
		p := r.holding()
		p.hearAfter(c.want, "channel.close 406 PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out. Timeout value used: "+
			c.text+" ms. This timeout value can be configured, see consumers doc guide to learn more")
		r.requireRequeued()
		p.call(openChannel(2), frame.ChannelOpenOK)
	})
}

func TestANegativeAckTimeoutIsNone(t *testing.T) {
	bubble(t, func(r *rig) {
		r.configure(&amqpserver.Options{AckTimeout: -1})
		p := r.holding()
		time.Sleep(24 * time.Hour)
		p.call(inspectQueue, frame.QueueDeclareOK)
		assert.Equal(r, 1, r.queue.Stats().Unacked)
	})
}
