package warren_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func quorumWith(options warren.QueueOptions) *warren.QueueOptions {
	options.Type, options.Durable = warren.Quorum, true
	return &options
}

func TestAQuorumQueueRefusesWhatItCannotDo(t *testing.T) {
	b, ch, _ := channelAndQueue(t, quorumWith(warren.QueueOptions{}))
	for name, options := range map[string]*warren.QueueOptions{
		"":            quorumWith(warren.QueueOptions{}),
		"transient":   {Type: warren.Quorum},
		"auto-delete": quorumWith(warren.QueueOptions{AutoDelete: true}),
		"exclusive":   quorumWith(warren.QueueOptions{Exclusive: true}),
		"priorities":  quorumWith(warren.QueueOptions{MaxPriority: 5}),
		"lazy":        quorumWith(warren.QueueOptions{Args: warren.Table{"x-queue-mode": "lazy"}}),
	} {
		requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, func() error { return onlyError(ch.DeclareQueue(name, options)) })
	}
	require.NoError(t, ch.SetSharedPrefetch(1))
	for _, request := range []func() error{
		func() error { return onlyError(ch.Consume("q", nil)) },
		func() error { return onlyError(ch.DeleteQueue("q", &warren.DeleteOptions{IfEmpty: true})) },
		func() error { return onlyError(ch.DeleteQueue("q", &warren.DeleteOptions{IfUnused: true})) },
	} {
		requireHarmlessRefusal(t, b, 540, warren.ErrNotImplemented, request)
	}
}

func TestDeliveriesAreCountedUpToTheLimit(t *testing.T) {
	for limit, deliveries := range map[int]int64{2: 3, 0: 21} {
		q, parked := parkDeadLetters(newBroker(t), *quorumWith(warren.QueueOptions{DeliveryLimit: limit}))
		publish(t, q, "poison")
		first := get(t, q)
		assert.Nil(t, first.Headers())
		require.NoError(t, first.Nack())
		for count := int64(1); count < deliveries; count++ {
			d := get(t, q)
			require.Equal(t, warren.Table{"x-delivery-count": count}, d.Headers())
			require.NoError(t, d.Nack())
		}
		assert.Equal(t, "delivery_limit", get(t, parked).Headers()["x-first-death-reason"])
		assert.Zero(t, q.Stats().Ready)
	}
}

func TestAQuorumQueueRequeuesInTheOrderOfReturn(t *testing.T) {
	oneByOne := func(ch *warren.Channel) error {
		return errors.Join(ch.Nack(3, false), ch.Nack(1, false), ch.Nack(2, false))
	}
	for _, c := range []struct {
		limit    int
		giveBack func(*warren.Channel) error
		want     []string
	}{
		{0, oneByOne, []string{"c*", "a*", "b*", "d"}},
		{0, func(ch *warren.Channel) error { return ch.Nack(3, true) }, []string{"a*", "b*", "c*", "d"}},
		{0, (*warren.Channel).Close, []string{"a*", "b*", "c*", "d"}},
		{warren.Unlimited, oneByOne, []string{"d", "c*", "a*", "b*"}},
	} {
		_, ch, q := channelAndQueue(t, quorumWith(warren.QueueOptions{DeliveryLimit: c.limit}), "a", "b", "c", "d")
		for range 3 {
			getOn(t, ch)
		}
		require.NoError(t, c.giveBack(ch))
		assert.Equal(t, c.want, peekStarred(q))
	}
}

func TestAQuorumQueueServesTwoHighForEachNormal(t *testing.T) {
	_, _, q := channelAndQueue(t, quorumWith(warren.QueueOptions{}))
	publishPriorities(t, q, "0415967")
	assert.Equal(t, "5906741", strings.Join(peekStarred(q), ""))
	assert.Equal(t, "5906741", strings.Join(takeAll(t, q), ""))
}

func TestAQuorumQueueGoesOverItsLimitBeforeItRefuses(t *testing.T) {
	_, _, q := channelAndQueue(t, quorumWith(warren.QueueOptions{MaxLength: 2, Overflow: warren.RejectPublish}), "a", "b", "c")
	assert.ErrorIs(t, q.Publish(t.Context(), text("d")), warren.ErrQueueFull)
	assert.Equal(t, []string{"a", "b", "c"}, takeAll(t, q))
	assert.NoError(t, q.Publish(t.Context(), text("e")))
}

func TestAClientsDeclareDoesNotPutOffAQuorumQueuesExpiry(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		ch, o := trustedChannel(w.Broker), &warren.QueueOptions{Type: warren.Quorum, Durable: true, Expires: time.Minute}
		must(ch.DeclareQueue("q", o))
		letPass(40 * time.Second)
		must(ch.DeclareQueue("q", o))
		letPass(20 * time.Second)
		assert.ErrorIs(t, failureOf(w.Queue("q")), warren.ErrNotFound)
	})
}
