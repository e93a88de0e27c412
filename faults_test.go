package warren_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

func TestBlockHoldsPublishersUntilEveryBlockIsLifted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, q := channelAndQueue(t, nil)
		var reasons []string
		options := &warren.ConnectOptions{OnBlocked: func(reason string) { reasons = append(reasons, reason) }}
		connection := must(b.Connect(options))
		frontend.Broker.Attach(connection, func() {})
		ch := must(connection.Channel(nil))
		require.NoError(t, ch.Confirm())
		start := time.Now()
		time.AfterFunc(time.Minute, b.Faults().Block("low on disk"))
		time.AfterFunc(time.Hour, b.Faults().Block(""))

		err := q.Publish(t.Context(), text("gives up"))
		assert.ErrorIs(t, err, warren.ErrMemoryLimit)
		assert.ErrorContains(t, err, "low on disk")
		sendOn(t, ch, "q", "a", "b")

		assert.Equal(t, time.Hour, time.Since(start))
		assert.Equal(t, []string{"low on disk", ""}, reasons)
		assert.Equal(t, []publishOutcome{{warren.NoticeAccepted, 1}, {warren.NoticeAccepted, 2}}, pollOutcomes(t, ch))
		assert.Equal(t, []string{"a", "b"}, peekStarred(q))
	})
}

func TestClosingAChannelWakesItsBlockedPublisher(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ch, _ := channelAndQueue(t, nil)
		b.Faults().Block("")
		time.AfterFunc(time.Second, func() { assert.NoError(t, ch.Close()) })
		assert.ErrorIs(t, onlyError(ch.Publish(t.Context(), "", "q", text(""))), warren.ErrClosed)
	})
}

func TestRefuseTurnsAwayOnlyPublishesWhoseOutcomeIsHeard(t *testing.T) {
	b, ch, q := channelAndQueue(t, nil)
	b.Faults().NackNext(2)
	sendOn(t, ch, "q", "unconfirmed")
	assert.ErrorIs(t, q.Publish(t.Context(), text("refused")), warren.ErrRefused)
	require.NoError(t, ch.Confirm())
	sendOn(t, ch, "q", "refused", "accepted")

	assert.Equal(t, []publishOutcome{{warren.NoticeRefused, 1}, {warren.NoticeAccepted, 2}}, pollOutcomes(t, ch))
	assert.Equal(t, []string{"unconfirmed", "accepted"}, peekStarred(q))
	assert.EqualValues(t, 2, b.Totals().Discards[warren.ReasonRefused])
}

func TestAWithheldPublishIsUnconfirmedButInItsQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, q := channelAndQueue(t, nil)
		b.Faults().WithholdConfirms(1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, q.Publish(ctx, text("a")), warren.ErrUnconfirmed)
		assert.Equal(t, []string{"a"}, peekStarred(q))
	})
}

func TestClearLiftsEveryFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, q := channelAndQueue(t, nil)
		f := b.Faults()
		unblock, release := f.Block(""), f.WithholdConfirms(5)
		f.NackNext(5)
		f.Clear()
		publish(t, q, "a")
		assert.NotPanics(t, unblock)
		assert.NotPanics(t, release)
	})
}

func TestRedeliverLeavesTheOldDeliveriesWithoutEffect(t *testing.T) {
	b, ch, q := channelAndQueue(t, nil, "a", "b")
	must(ch.Consume("q", nil))
	pollOutbox(t, ch)

	assert.Equal(t, 2, b.Faults().Redeliver(q))

	assert.Equal(t, []string{"a*", "b*"}, starredBodies(pollDeliveries(t, ch)))
	require.NoError(t, ch.Ack(2, true))
	assert.Equal(t, 2, q.Stats().Unacked)
	require.NoError(t, ch.Ack(4, true))
	assert.Zero(t, q.Stats().Unacked)
}

func TestCancelConsumerEndsTheChosenOnesWithACause(t *testing.T) {
	b, ch, q := channelAndQueue(t, nil)
	must(ch.Consume("q", &warren.ConsumeOptions{Tag: "chosen"}))
	other := must(q.Consume(t.Context(), nil))

	assert.Equal(t, 1, b.Faults().CancelConsumer(q, "chosen"))
	assert.ErrorIs(t, pollOutbox(t, ch)[0].Err, warren.ErrClosed)
	assert.NoError(t, other.Err())
	assert.Equal(t, 1, b.Faults().CancelConsumer(q, ""))
	assert.ErrorIs(t, other.Err(), warren.ErrClosed)
}
