package warren_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestCancelOnAChannelRequeuesNothingUntilItCloses(t *testing.T) {
	_, ch, q := channelAndQueue(t, nil, "a", "b", "c")
	tag := must(ch.Consume("q", nil))
	require.NoError(t, ch.Cancel(tag))

	notices := pollOutbox(t, ch)
	require.Len(t, notices, 4)
	assert.Equal(t, warren.Notice{Kind: warren.NoticeConsumerEnded, Consumer: tag}, notices[3])
	assert.Empty(t, peekStarred(q))
	assert.ErrorIs(t, ch.Cancel(tag), warren.ErrNotFound)

	require.NoError(t, ch.Ack(2, false))
	require.NoError(t, ch.Close())
	assert.Equal(t, []string{"a*", "c*"}, peekStarred(q))
}

func TestAConsumerTagIsUniqueOnItsChannel(t *testing.T) {
	b, ch, _ := channelAndQueue(t, nil)
	named := &warren.ConsumeOptions{Tag: "worker"}
	must(ch.Consume("q", named))
	requireHarmlessRefusal(t, b, 530, warren.ErrConflict, func() error { return onlyError(ch.Consume("q", named)) })
	assert.NoError(t, onlyError(trustedChannel(b).Consume("q", named)))
	require.NoError(t, ch.Cancel("worker"))
	assert.NoError(t, onlyError(ch.Consume("q", named)))
}

func TestDeletingAQueueEndsItsConsumerAndLeavesTheChannelOpen(t *testing.T) {
	b, ch, q := channelAndQueue(t, nil, "a", "b")
	tag := must(ch.Consume("q", nil))
	must(q.Delete(nil))

	notices := pollOutbox(t, ch)
	require.Len(t, notices, 3)
	assert.Equal(t, tag, notices[2].Consumer)
	assert.ErrorIs(t, notices[2].Err, warren.ErrNotFound)
	assert.NoError(t, ch.Ack(1, false))
	assert.NoError(t, ch.Nack(2, false))
	assert.Zero(t, b.Totals().Memory)
}

func TestTheOutboxKeepsTheOrderOfAllConsumers(t *testing.T) {
	b, ch, q := channelAndQueue(t, nil)
	other := must(b.DeclareQueue("other", nil))
	must(ch.Consume("q", &warren.ConsumeOptions{Tag: "first"}))
	must(ch.Consume("q", &warren.ConsumeOptions{Tag: "second"}))
	must(ch.Consume("other", &warren.ConsumeOptions{Tag: "third"}))
	publish(t, q, "a")
	publish(t, other, "b")
	publish(t, q, "c", "d")

	var got []string
	for _, n := range pollOutbox(t, ch) {
		got = append(got, n.Consumer+" "+n.Delivery.BodyString())
	}
	assert.Equal(t, []string{"first a", "third b", "second c", "first d"}, got)
}

func TestSharedPrefetchLimitsConsumersAcrossQueuesAndTheyTakeTurns(t *testing.T) {
	b, ch, _ := channelAndQueue(t, nil, "a1", "a2", "a3", "a4", "a5")
	publish(t, must(b.DeclareQueue("other", nil)), "b1", "b2")
	require.NoError(t, ch.SetSharedPrefetch(2))
	must(ch.Consume("q", nil))
	must(ch.Consume("other", nil))
	require.Equal(t, []string{"a1", "a2"}, bodiesOf(pollDeliveries(t, ch)))

	for i, want := range []string{"a3", "b1", "a4"} {
		require.NoError(t, ch.Ack(uint64(i+1), false))
		require.Equal(t, []string{want}, bodiesOf(pollDeliveries(t, ch)))
	}
	require.NoError(t, ch.SetSharedPrefetch(0))
	assert.ElementsMatch(t, []string{"a5", "b2"}, bodiesOf(pollDeliveries(t, ch)))
}

func TestSharedPrefetchBesideAGetAndAConsumersOwnOptions(t *testing.T) {
	for _, c := range []struct {
		options warren.ConsumeOptions
		want    []string
	}{
		{warren.ConsumeOptions{}, []string{"b", "c"}},
		{warren.ConsumeOptions{Prefetch: 1}, []string{"b"}},
		{warren.ConsumeOptions{AutoAck: true}, []string{"b", "c", "d"}},
	} {
		_, ch, _ := channelAndQueue(t, nil, "a", "b", "c", "d")
		require.NoError(t, ch.SetSharedPrefetch(2))
		getOn(t, ch)
		must(ch.Consume("q", &c.options))
		assert.Equal(t, c.want, bodiesOf(pollDeliveries(t, ch)), "%+v", c.options)
	}
}

func TestAConsumerOfLowerPriorityGetsOnlyWhatHigherOnesCannot(t *testing.T) {
	_, _, q := channelAndQueue(t, nil)
	low := must(q.Consume(t.Context(), &warren.ConsumeOptions{Priority: -1}))
	normal := must(q.Consume(t.Context(), &warren.ConsumeOptions{Prefetch: 1}))
	high := must(q.Consume(t.Context(), &warren.ConsumeOptions{Prefetch: 2, Args: warren.Table{"x-priority": int8(5)}}))
	publish(t, q, "a", "b", "c", "d")
	require.NoError(t, (<-high.Deliveries()).Ack())
	publish(t, q, "e")

	assert.Equal(t, []string{"b", "e"}, bodiesOf(buffered(high)))
	assert.Equal(t, []string{"c"}, bodiesOf(buffered(normal)))
	assert.Equal(t, []string{"d"}, bodiesOf(buffered(low)))
}

func TestAnExclusiveConsumerToleratesNoOther(t *testing.T) {
	b, ch, _ := channelAndQueue(t, nil)
	exclusive := &warren.ConsumeOptions{Exclusive: true}
	for _, pair := range [][2]*warren.ConsumeOptions{{nil, exclusive}, {exclusive, nil}} {
		tag := must(ch.Consume("q", pair[0]))
		requireHarmlessRefusal(t, b, 403, warren.ErrAccessRefused, func() error { return onlyError(ch.Consume("q", pair[1])) })
		require.NoError(t, ch.Cancel(tag))
	}
	assert.NoError(t, onlyError(ch.Consume("q", nil)))
}
