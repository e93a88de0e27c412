package warren_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestOnlyTheFirstConsumerIsActiveUntilItGoes(t *testing.T) {
	b, first, q := channelAndQueue(t, &warren.QueueOptions{SingleActiveConsumer: true}, "a", "b")
	second, third := trustedChannel(b), trustedChannel(b)
	must(first.Consume("q", &warren.ConsumeOptions{Prefetch: 1}))
	must(third.Consume("q", nil))
	tag := must(second.Consume("q", &warren.ConsumeOptions{Priority: 9}))
	assert.Equal(t, []string{"a"}, bodiesOf(pollDeliveries(t, first)))
	assert.Empty(t, pollOutbox(t, second))
	assert.Equal(t, 3, q.Stats().Consumers)

	require.NoError(t, first.Close())
	assert.Equal(t, []string{"a*", "b"}, starredBodies(pollDeliveries(t, second)))

	require.NoError(t, second.Cancel(tag))
	publish(t, q, "c")
	assert.Equal(t, []string{"c"}, bodiesOf(pollDeliveries(t, third)))
}

func TestAQuorumQueueChangesToAHigherPriorityOnceAllIsSettled(t *testing.T) {
	b, ch, q := channelAndQueue(t, &warren.QueueOptions{Type: warren.Quorum, Durable: true, SingleActiveConsumer: true}, "a")
	low := must(q.Consume(t.Context(), nil))
	high := must(q.Consume(t.Context(), &warren.ConsumeOptions{Priority: 5}))
	publish(t, q, "b")
	held := buffered(low)
	require.Equal(t, []string{"a"}, bodiesOf(held))
	assert.Empty(t, buffered(high))
	requireHarmlessRefusal(t, b, 405, warren.ErrAccessRefused, func() error { return channelGetError(ch, "q") })

	require.NoError(t, held[0].Ack())
	assert.Equal(t, []string{"b"}, bodiesOf(buffered(high)))
}
