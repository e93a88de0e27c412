package warren_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestDeliveryTagsAreSharedByGetsAndConsumers(t *testing.T) {
	b, ch, q := channelAndQueue(t, nil, "a", "b", "c")
	assert.EqualValues(t, 1, getOn(t, ch).Tag())
	autoAcked, left, _, err := ch.Get("q", true)
	require.NoError(t, err)
	assert.EqualValues(t, 2, autoAcked.Tag())
	assert.Equal(t, 1, left)
	assert.Zero(t, q.Stats().Consumers)

	must(ch.Consume("q", nil))
	assert.EqualValues(t, 3, pollDeliveries(t, ch)[0].Tag())
	require.NoError(t, ch.Nack(1, false))
	assert.EqualValues(t, 4, pollDeliveries(t, ch)[0].Tag())

	require.NoError(t, ch.Close())
	assert.EqualValues(t, 1, getOn(t, trustedChannel(b)).Tag())
}

func TestMultipleSettlesAllOutstandingUpToTheTag(t *testing.T) {
	b := newBroker(t)
	q, parked := parkDeadLetters(b, warren.QueueOptions{})
	publish(t, q, strings.Split("12345678", "")...)
	ch := trustedChannel(b)
	must(ch.Consume("q", &warren.ConsumeOptions{Tag: "c"}))
	require.NoError(t, ch.Cancel("c"))
	pollOutbox(t, ch)

	require.NoError(t, ch.Ack(2, false))
	require.NoError(t, ch.Ack(3, true))
	require.NoError(t, ch.Reject(5, true))
	require.NoError(t, ch.Nack(7, false))
	require.NoError(t, ch.Nack(0, true))
	require.NoError(t, ch.Ack(0, true), "with nothing outstanding")

	assert.EqualValues(t, 3, q.Stats().Acked)
	assert.Equal(t, []string{"4", "5"}, peekStarred(parked))
	assert.Equal(t, []string{"6*", "7*", "8*"}, peekStarred(q))
}

func TestATagThatIsNotOutstandingIsRefused(t *testing.T) {
	b, ch, _ := channelAndQueue(t, nil, "outstanding", "acked", "auto-acked")
	getOn(t, ch)
	acked := getOn(t, ch)
	require.NoError(t, acked.Ack())
	autoAcked, _, _, err := ch.Get("q", true)
	require.NoError(t, err)

	for _, settle := range []func(uint64, bool) error{ch.Ack, ch.Nack, ch.Reject} {
		for _, tag := range []uint64{acked.Tag(), autoAcked.Tag(), 99} {
			for _, multiple := range []bool{false, true} {
				requireHarmlessRefusal(t, b, 406, warren.ErrAlreadySettled, func() error { return settle(tag, multiple) })
			}
		}
		requireHarmlessRefusal(t, b, 406, warren.ErrAlreadySettled, func() error { return settle(0, false) })
	}
	assert.ErrorIs(t, acked.Reject(), warren.ErrAlreadySettled)
}

func TestManyTagsCanBeSettledInAnyOrder(t *testing.T) {
	const count = 2000
	_, ch, q := channelAndQueue(t, nil, make([]string, count)...)
	must(ch.Consume("q", &warren.ConsumeOptions{Prefetch: warren.Unlimited}))
	require.Len(t, pollDeliveries(t, ch), count)
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(count) {
		require.NoError(t, ch.Ack(uint64(i+1), false))
		require.ErrorIs(t, ch.Ack(uint64(i+1), false), warren.ErrAlreadySettled)
	}
	assert.EqualValues(t, count, q.Stats().Acked)
}

func TestRecoverRedeliversInOrderUnderNewTags(t *testing.T) {
	_, ch, _ := channelAndQueue(t, nil, "a", "b", "c")
	getOn(t, ch)
	must(ch.Consume("q", nil))
	pollOutbox(t, ch)

	require.NoError(t, ch.Recover())

	again := pollDeliveries(t, ch)
	require.Equal(t, []string{"a*", "b*", "c*"}, starredBodies(again))
	assert.EqualValues(t, 4, again[0].Tag())
	assert.ErrorIs(t, ch.Ack(1, false), warren.ErrAlreadySettled)
}
