package warren_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// overLimit messages take about twice pagingLimit.
const overLimit = 500

var noPrefetchLimit = &warren.ConsumeOptions{Prefetch: warren.Unlimited}

func TestConsumersThatNeverAckDoNotBlockPublishers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := new(disk).openSmall(t)
		for i := range 5 {
			q := must(b.DeclareQueue(strconv.Itoa(i), durable))
			must(q.Consume(t.Context(), noPrefetchLimit))
			publishPadded(t, q, 0, overLimit)
		}
	})
}

func TestReadersOfAStreamThatNeverAckDoNotBlockPublishers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := must(new(disk).openSmall(t).DeclareQueue("q", &warren.QueueOptions{Durable: true, Type: warren.Stream}))
		for range 4 {
			must(q.Consume(t.Context(), &warren.ConsumeOptions{Prefetch: 10_000, Start: warren.FromFirst()}))
			synctest.Wait()
			publishPadded(t, q, 0, overLimit)
		}
	})
}

func TestWhatAStuckConsumerGivesBackDoesNotBlockPublishers(t *testing.T) {
	for _, kind := range []warren.QueueType{warren.Classic, warren.Quorum} {
		synctest.Test(t, func(t *testing.T) {
			q := must(new(disk).openSmall(t).DeclareQueue("q", &warren.QueueOptions{Durable: true, Type: kind}))
			stuck := must(q.Consume(t.Context(), noPrefetchLimit))
			publishPadded(t, q, 0, overLimit)
			require.NoError(t, stuck.Close())
			publishPadded(t, q, overLimit, 2*overLimit)
			consumeInOrder(t, q, nil, 0, 2*overLimit)
		})
	}
}

func TestAConsumerGoesOnBesideOneThatNeverAcks(t *testing.T) {
	withBacklog(t, durable, func(t *testing.T, _ *disk, _ *warren.Broker, q *warren.Queue) {
		must(q.Consume(t.Context(), noPrefetchLimit))
		synctest.Wait()
		consumeInOrder(t, q, &warren.ConsumeOptions{Prefetch: 1, Priority: 1}, q.Stats().Unacked, backlogLength)
	})
}

func TestAConsumerThatWasHeldBackGetsMoreWhenAnotherLetsGo(t *testing.T) {
	withBacklog(t, durable, func(t *testing.T, _ *disk, b *warren.Broker, q *warren.Queue) {
		other := must(b.DeclareQueue("other", durable))
		stuck := must(other.Consume(t.Context(), noPrefetchLimit))
		publishPadded(t, other, 0, overLimit)
		share := other.Stats().Unacked
		must(q.Consume(t.Context(), noPrefetchLimit))
		synctest.Wait()
		require.Less(t, q.Stats().Unacked, share*2/3)

		require.NoError(t, stuck.Close())
		synctest.Wait()
		assert.InDelta(t, share, q.Stats().Unacked, 2)
	})
}

func TestConsumersThatShareTheirMessagesAreNotHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const queues, messages = 20, 10
		b := new(disk).openSmall(t)
		x := must(b.DeclareExchange("x", warren.Fanout, nil))
		for i := range queues {
			q := must(b.DeclareQueue(strconv.Itoa(i), durable))
			must(q.Bind(x, "", nil))
			must(q.Consume(t.Context(), nil))
		}
		for range messages {
			require.NoError(t, x.Publish(t.Context(), "", warren.Message{Body: make([]byte, 1000)}))
		}
		synctest.Wait()
		assert.Equal(t, queues*messages, b.Totals().Unacked)
	})
}

func TestAnAutoAckConsumerThatWasHeldBackGoesOnAfterAPause(t *testing.T) {
	for _, size := range []int{pagingLimit / 50, pagingLimit / 4} {
		synctest.Test(t, func(t *testing.T) {
			const messages = 100
			q := must(new(disk).openSmall(t).DeclareQueue("q", durable))
			for range messages {
				require.NoError(t, q.Publish(t.Context(), warren.Message{Body: make([]byte, size)}))
			}
			c := must(q.Consume(t.Context(), &warren.ConsumeOptions{AutoAck: true}))
			for received := 0; received < messages; {
				letPass(time.Minute)
				require.NotEmpty(t, c.Deliveries(), "after %d", received)
				received += len(buffered(c))
			}
		})
	}
}

func TestAnAutoAckConsumerThatHasReadAllIsNotHeldBackForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, large := must(new(disk).openSmall(t).DeclareQueue("q", durable)), warren.Message{Body: make([]byte, pagingLimit*3/8)}
		c := must(q.Consume(t.Context(), &warren.ConsumeOptions{AutoAck: true}))
		for range 2 {
			require.NoError(t, q.Publish(t.Context(), large))
			letPass(time.Minute)
			require.Len(t, buffered(c), 1)
		}
	})
}

func TestConsumersThatShareTheirMessagesGoOnWhenOtherMessagesHaveLeftMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const queues, messages = 20, 6
		b := new(disk).openSmall(t)
		x, unstored := must(b.DeclareExchange("x", warren.Fanout, nil)), must(b.DeclareQueue("unstored", nil))
		for i := range queues {
			q := must(b.DeclareQueue(strconv.Itoa(i), durable))
			must(q.Bind(x, "", nil))
			must(q.Consume(t.Context(), nil))
		}
		require.NoError(t, unstored.Publish(t.Context(), warren.Message{Body: make([]byte, pagingLimit*11/16)}))
		for range messages {
			require.NoError(t, x.Publish(t.Context(), "", warren.Message{Body: make([]byte, 1000)}))
		}
		synctest.Wait()
		require.Less(t, b.Totals().Unacked, queues*messages)
		must(unstored.Purge())
		synctest.Wait()
		assert.Equal(t, queues*messages, b.Totals().Unacked)
	})
}
