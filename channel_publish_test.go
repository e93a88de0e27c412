package warren_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/private"
)

func TestConfirmsCountFromOneAndComeInOrder(t *testing.T) {
	_, ch, q := channelAndQueue(t, &warren.QueueOptions{MaxLength: 3, Overflow: warren.RejectPublish})
	sendOn(t, ch, "q", "before confirms")
	require.NoError(t, ch.Confirm())
	require.NoError(t, ch.Confirm())

	sendOn(t, ch, "q", "1", "2")
	sendOn(t, ch, "nowhere", "3")
	assert.EqualValues(t, 4, must(ch.Publish(t.Context(), "", "nowhere", warren.Message{Optional: true})))
	sendOn(t, ch, "q", "5")

	assert.Equal(t, 3, q.Stats().Ready)
	assert.Equal(t, []publishOutcome{
		{warren.NoticeAccepted, 1}, {warren.NoticeAccepted, 2}, {warren.NoticeUnroutable, 3}, {warren.NoticeAccepted, 4}, {warren.NoticeRefused, 5},
	}, pollOutcomes(t, ch))
}

func TestAnUnroutableMessageComesBackWhole(t *testing.T) {
	b, ch, _ := channelAndQueue(t, nil)
	m := warren.Message{Body: []byte("lost"), MessageID: "7", Headers: warren.Table{"k": "v"}}
	must(ch.Publish(t.Context(), "amq.direct", "key", m))

	notices := pollOutbox(t, ch)
	require.Len(t, notices, 1)
	requireReply(t, notices[0].Err, 312, warren.ErrUnroutable)
	d := notices[0].Delivery
	assert.Equal(t, m, d.Message())
	assert.Equal(t, "amq.direct key", d.Exchange()+" "+d.RoutingKey())
	assert.Zero(t, b.Totals().Memory)
}

func TestEachOfManyReturnsIsReportedInTurn(t *testing.T) {
	_, ch, _ := channelAndQueue(t, nil)
	require.NoError(t, ch.Confirm())
	var want []publishOutcome
	for range 1000 {
		want = append(want, publishOutcome{warren.NoticeUnroutable, must(ch.Publish(t.Context(), "", "nowhere", text("")))})
	}
	assert.Equal(t, want, pollOutcomes(t, ch))
}

func TestARefusedPublishTakesNoSequenceNumber(t *testing.T) {
	b, ch, _ := channelAndQueue(t, nil)
	must(b.DeclareExchange("internal", warren.Fanout, &warren.ExchangeOptions{Internal: true}))
	require.NoError(t, ch.Confirm())
	send := func(exchange string, m warren.Message) func() error {
		return func() error { return onlyError(ch.Publish(t.Context(), exchange, "q", m)) }
	}
	requireHarmlessRefusal(t, b, 404, warren.ErrNotFound, send("missing", text("")))
	requireHarmlessRefusal(t, b, 403, warren.ErrAccessRefused, send("internal", text("")))
	requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, send("", warren.Message{Headers: warren.Table{"CC": "q"}}))
	requireHarmlessRefusal(t, b, 501, warren.ErrInvalid, func() error {
		return onlyError(frontend.Broker.Publish(t.Context(), ch, &private.Encoded{Key: "q", Properties: []byte{0x80, 0, 9}}))
	})
	sendOn(t, ch, "q", "a")
	assert.Equal(t, []publishOutcome{{warren.NoticeAccepted, 1}}, pollOutcomes(t, ch))
}

func TestEncodedPropertiesPassThroughUnchanged(t *testing.T) {
	_, ch, q := channelAndQueue(t, nil)
	for properties, contentType := range map[string]string{"\x00\x00": "", "\x80\x00\x00": "", "\x80\x00\x03a/b": "a/b"} {
		must(frontend.Broker.Publish(t.Context(), ch, &private.Encoded{Key: "q", Properties: []byte(properties)}))
		d := get(t, q)
		assert.Equal(t, properties, frontend.Broker.EncodedProperties(d))
		assert.Equal(t, contentType, d.Message().ContentType)
	}
}

func TestLateOutcomesKeepTheOrderOfPublishing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ch, q := channelAndQueue(t, nil)
		other := trustedChannel(b)
		require.NoError(t, errors.Join(ch.Confirm(), other.Confirm()))
		sendOn(t, ch, "q", "1")
		releaseSecond, releaseThird := b.Faults().WithholdConfirms(1), b.Faults().WithholdConfirms(1)
		sendOn(t, ch, "q", "2", "3")
		sendOn(t, ch, "nowhere", "4")
		sendOn(t, other, "q", "not held up")

		releaseThird()
		synctest.Wait()
		assert.Equal(t, 4, q.Stats().Ready)
		assert.Equal(t, []publishOutcome{{warren.NoticeAccepted, 1}}, pollOutcomes(t, ch))
		assert.Equal(t, []publishOutcome{{warren.NoticeAccepted, 1}}, pollOutcomes(t, other))
		assert.Equal(t, 3, b.Snapshot().Connections[0].Channels[0].Unconfirmed)

		releaseSecond()
		synctest.Wait()
		assert.Equal(t, []publishOutcome{{warren.NoticeAccepted, 2}, {warren.NoticeAccepted, 3}, {warren.NoticeUnroutable, 4}}, pollOutcomes(t, ch))
	})
}

func TestClosingAChannelFreesTheOutcomesThatNobodyRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ch, _ := channelAndQueue(t, nil)
		require.NoError(t, ch.Confirm())
		sendOn(t, ch, "nowhere", "in the outbox")
		b.Faults().WithholdConfirms(1)
		sendOn(t, ch, "nowhere", "withheld")
		require.Positive(t, b.Totals().Memory)

		require.NoError(t, ch.Close())
		assert.Zero(t, b.Totals().Memory)
	})
}
