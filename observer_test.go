package warren_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestEventsTellAMessagesStoryBeforeEachCallReturns(t *testing.T) {
	b := newBroker(t)
	q, parked := parkDeadLetters(b, warren.QueueOptions{})
	o := must(b.Observe(nil))
	defer o.Close()
	expect := func(want ...string) {
		t.Helper()
		var got []string
		for _, e := range o.Take() {
			assert.Equal(t, "a", e.Delivery.BodyString())
			got = append(got, strings.Join(strings.Fields(fmt.Sprintln(e.Kind, e.Queue, e.Reason, strings.Join(e.Queues, ","))), " "))
		}
		assert.Equal(t, want, got)
	}

	publish(t, q, "a")
	expect("published q")
	require.NoError(t, get(t, q).Nack())
	expect("delivered q", "requeued q")
	require.NoError(t, get(t, q).Reject())
	expect("delivered q", "rejected q", "dead-lettered q rejected parked")
	takeAll(t, parked)
	expect("delivered parked", "acked parked")
	publish(t, q, "a")
	must(q.Purge())
	expect("published q", "discarded q purged")
	require.Error(t, must(b.Exchange("")).Publish(t.Context(), "nowhere", text("a")))
	expect("published", "unroutable unroutable")
}

func TestTopologyEventsIncludeWhatTheBrokerRemovesItself(t *testing.T) {
	b := newBroker(t)
	o := must(b.Observe(&warren.ObserveOptions{Kinds: warren.EventTopology}))
	defer o.Close()
	connection := must(b.Connect(nil))
	ch := must(connection.Channel(nil))
	x := must(ch.DeclareExchange("x", warren.Fanout, &warren.ExchangeOptions{AutoDelete: true}))
	must(must(ch.DeclareQueue("q", &warren.QueueOptions{Exclusive: true})).Bind(x, "", nil))
	must(ch.Consume("q", nil))
	sendOn(t, ch, "q", "not topology")
	require.NoError(t, connection.Close())

	var changes []string
	for _, e := range o.Take() {
		changes = append(changes, e.Change)
	}
	assert.Equal(t, []string{
		"connection opened", "exchange declared", "queue declared", "bound", "consumer started",
		"consumer ended", "unbound", "exchange deleted", "queue deleted", "connection closed",
	}, changes)
}

func TestEachObserverHasItsOwnBuffer(t *testing.T) {
	b, _, q := channelAndQueue(t, nil)
	bounded, lossless := must(b.Observe(&warren.ObserveOptions{Buffer: 2})), must(b.Observe(&warren.ObserveOptions{Buffer: warren.Unlimited}))
	defer bounded.Close()
	publish(t, q, make([]string, 2000)...)
	lossless.Close()
	publish(t, q, "only the full one listens")

	assert.Len(t, lossless.Take(), 2000)
	assert.Zero(t, lossless.Dropped())
	assert.Len(t, bounded.Take(), 2)
	assert.EqualValues(t, 1999, bounded.Dropped())
	publish(t, q, "there is room again")
	assert.Len(t, bounded.Take(), 1)
}

func TestAnObserverMayChangeItsEventsWhileOthersGetTheirs(t *testing.T) {
	b, _, q := channelAndQueue(t, nil)
	careless, careful := must(b.Observe(nil)), must(b.Observe(nil))
	defer careful.Close()
	var reader sync.WaitGroup
	reader.Go(func() {
		for careless.Wait(t.Context()) == nil {
			for _, e := range careless.Take() {
				clear(e.Queues)
			}
		}
	})
	publish(t, q, make([]string, 500)...)
	careless.Close()
	reader.Wait()

	events := careful.Take()
	require.Len(t, events, 500)
	for _, e := range events {
		require.Equal(t, []string{"q"}, e.Queues)
	}
}

func TestWaitEndsWithAnEventTheContextOrTheBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, q := channelAndQueue(t, &warren.QueueOptions{MessageTTL: time.Minute}, "a")
		o := must(b.Observe(&warren.ObserveOptions{Kinds: warren.EventDiscarded}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, o.Wait(ctx), context.DeadlineExceeded)

		require.NoError(t, o.Wait(t.Context()))
		assert.Equal(t, warren.ReasonExpired, o.Take()[0].Reason)

		publish(t, q, "b")
		require.NoError(t, b.Close())
		assert.Equal(t, warren.ReasonBrokerClosed, o.Take()[0].Reason)
		assert.ErrorIs(t, o.Wait(t.Context()), warren.ErrClosed)
		assert.ErrorIs(t, onlyError(b.Observe(nil)), warren.ErrClosed)
	})
}

func TestALimitedObserverKeepsFewLargeMessagesAlive(t *testing.T) {
	b := newBroker(t)
	q := must(b.DeclareQueue("q", nil))
	limited, unlimited := must(b.Observe(nil)), must(b.Observe(&warren.ObserveOptions{Buffer: warren.Unlimited}))
	pass := func(size int) {
		require.NoError(t, q.Publish(t.Context(), warren.Message{Body: make([]byte, size)}))
		require.NoError(t, get(t, q).Ack())
	}
	const eventsEach = 3
	for _, size := range []int{12 << 20, 12 << 20, 12 << 20, 100} {
		pass(size)
	}
	assert.Equal(t, 4*eventsEach, len(unlimited.Take()))
	assert.Equal(t, 3*eventsEach, len(limited.Take()))
	assert.EqualValues(t, eventsEach, limited.Dropped())

	pass(12 << 20)
	assert.Equal(t, eventsEach, len(limited.Take()), "taking makes room")
}
