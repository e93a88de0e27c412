package amqpserver_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/frame"
)

func TestAReplyFollowsAllTheReturnsBeforeIt(t *testing.T) {
	const count = 2000
	bubble(t, func(r *rig) {
		p := r.open()
		p.call(method(1, frame.TxSelect), frame.TxSelectOK)
		p.push(strings.Repeat(publish("none", mandatory, "x"), count) + method(1, frame.TxCommit) + closeChannel)
		for range count {
			p.expect(frame.BasicReturn)
			p.body()
		}
		p.expect(frame.TxCommitOK)
		p.expect(frame.ChannelCloseOK)
	})
}

func TestClosingLosesNoConfirm(t *testing.T) {
	const count = 5000
	each(t, map[string]string{"channel": closeChannel, "connection": closeConnection}, func(r *rig, closing string) {
		p := r.open()
		p.call(selectConfirms, frame.ConfirmSelectOK)
		p.push(strings.Repeat(publish("q", optional, "x"), count) + closing)
		for confirmed := uint64(0); confirmed < count; {
			ack := p.expect(frame.BasicAck)
			sequence := ack.Uint64()
			require.Equal(r, sequence > confirmed+1, ack.Bits().At(0), "multiple")
			confirmed = sequence
		}
		assert.Contains(r, p.next().String(), "close-ok")
	})
}

func TestEachOutcomeOfAPublishIsAnnouncedInOrder(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.open()
		p.call(selectConfirms, frame.ConfirmSelectOK)
		r.broker.Faults().NackNext(1)
		p.send(publish("q", optional, "refused") + publish("none", mandatory, "returned") + publish("q", optional, "taken"))
		assert.Equal(r, uint64(1), p.expect(frame.BasicNack).Uint64())
		returned := p.expect(frame.BasicReturn)
		assert.Equal(r, []any{uint16(312), "NO_ROUTE", "", "none"}, []any{returned.Uint16(), returned.Short(), returned.Short(), returned.Short()})
		assert.Equal(r, "returned", p.body())
		assert.Equal(r, uint64(2), p.expect(frame.BasicAck).Uint64())
		assert.Equal(r, uint64(3), p.expect(frame.BasicAck).Uint64())
	})
}

func TestOnlyClientsThatAskHearThatTheirConsumerHasEnded(t *testing.T) {
	bubble(t, func(r *rig) {
		asks, deaf := r.open(), r.dial()
		deaf.capabilities = nil
		asks.consume()
		deaf.open().consume()
		require.Equal(r, 2, r.broker.Faults().CancelConsumer(r.queue, ""))
		assert.Equal(r, "tag", asks.expect(frame.BasicCancel).Short())
		deaf.call(inspectQueue, frame.QueueDeclareOK)
	})
}
