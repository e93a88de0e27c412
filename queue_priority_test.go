package warren_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestAPriorityQueueServesTheHighestFirst(t *testing.T) {
	for maximum, want := range map[int]string{0: "037195", 4: "795310", 255: "975310"} {
		_, _, q := channelAndQueue(t, &warren.QueueOptions{MaxPriority: maximum})
		publishPriorities(t, q, "037195")
		assert.Equal(t, want, strings.Join(peekStarred(q), ""))
		assert.Equal(t, want, strings.Join(takeAll(t, q), ""))
	}
}

func TestAll256PrioritiesAreDistinct(t *testing.T) {
	_, _, q := channelAndQueue(t, &warren.QueueOptions{MaxPriority: 255})
	for _, priority := range rand.New(rand.NewPCG(1, 2)).Perm(256) {
		require.NoError(t, q.Publish(t.Context(), warren.Message{Priority: uint8(priority)}))
	}
	for want := 255; want >= 0; want-- {
		require.EqualValues(t, want, get(t, q).Message().Priority)
	}
}

func TestARequeuedMessageGoesBackWithinItsPriority(t *testing.T) {
	_, _, q := channelAndQueue(t, &warren.QueueOptions{MaxPriority: 9})
	publishPriorities(t, q, "11")
	d := get(t, q)
	publishPriorities(t, q, "5")
	require.NoError(t, d.Nack())
	assert.Equal(t, []string{"5", "1*", "1"}, peekStarred(q))
}

func TestOverflowDropsTheHeadEvenIfItHasTheHighestPriority(t *testing.T) {
	for want, options := range map[string]warren.QueueOptions{"31": {MaxPriority: 5}, "13": {Type: warren.Quorum, Durable: true}} {
		options.MaxLength = 2
		_, _, q := channelAndQueue(t, &options)
		publishPriorities(t, q, "153")
		assert.Equal(t, want, strings.Join(takeAll(t, q), ""))
	}
}

func TestALowPriorityExpiresBehindALiveHighOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, parked := parkDeadLetters(newBroker(t), warren.QueueOptions{MaxPriority: 9})
		publishPriorities(t, q, "9")
		require.NoError(t, q.Publish(t.Context(), warren.Message{Body: []byte("low"), Expiration: time.Second}))
		assert.Equal(t, "low", must(parked.Next(t.Context())).BodyString())
		assert.Equal(t, []string{"9"}, peekStarred(q))
	})
}
