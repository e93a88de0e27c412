package warren_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// quorumIn43 returns the quorum queue "q" of a broker of release 4.3, and a channel.
func quorumIn43(t *testing.T, store warren.Store, args warren.Table, bodies ...string) (*warren.Broker, *warren.Channel, *warren.Queue) {
	b := openBroker(t, warren.Options{Release: "4.3", Store: store})
	q := must(b.DeclareQueue("q", &warren.QueueOptions{Type: warren.Quorum, Durable: true, Args: args}))
	publish(t, q, bodies...)
	return b, trustedChannel(b), q
}

func requeueHeaders(acquired, failed int64) warren.Table {
	headers := warren.Table{"x-acquired-count": acquired}
	if failed > 0 {
		headers["x-delivery-count"] = failed
	}
	return headers
}

func TestIn43OnlyFailuresCountTowardsTheDeliveryLimit(t *testing.T) {
	b, ch, q := quorumIn43(t, nil, warren.Table{"x-delivery-limit": 2}, "a")
	for range 5 {
		require.NoError(t, ch.Nack(getOn(t, ch).Tag(), false))
	}
	d := getOn(t, ch)
	assert.True(t, d.Redelivered())
	assert.Equal(t, requeueHeaders(5, 0), d.Headers())
	require.NoError(t, ch.Fail(d.Tag()))
	assert.Equal(t, requeueHeaders(6, 1), getOn(t, ch).Headers())
	require.NoError(t, ch.Close())

	d = getOn(t, trustedChannel(b))
	assert.Equal(t, requeueHeaders(7, 2), d.Headers())
	require.NoError(t, d.Nack())
	assert.Equal(t, uint64(1), q.Stats().Discarded)
}

func TestIn43PrioritiesAreStrictAndRequeuedMessagesComeFirst(t *testing.T) {
	_, _, q := quorumIn43(t, nil, warren.Table{"x-delivery-limit": -1}, "requeued")
	held := get(t, q)
	for i, priority := range []uint8{3, 0, 5, 4, 31, 200, 30} {
		require.NoError(t, q.Publish(t.Context(), warren.Message{Body: []byte{'a' + byte(i)}, Priority: priority}))
	}
	require.NoError(t, held.Nack())
	want := []string{"requeued", "e", "f", "g", "c", "b", "d", "a"}
	assert.Equal(t, want, bodiesOf(must(q.Peek(9))))
	assert.Equal(t, want, takeAll(t, q))
}

func retrying(kind string) warren.Table {
	return warren.Table{"x-delayed-retry-type": kind, "x-delayed-retry-min": 1000, "x-delayed-retry-max": 2500}
}

func TestADelayedRetryGrowsToItsMaximumAndOthersPassIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, q := quorumIn43(t, nil, retrying("failed"), "a", "b")
		d := get(t, q)
		for i, want := range []time.Duration{time.Second, 2 * time.Second, 2500 * time.Millisecond, 2500 * time.Millisecond} {
			start := time.Now()
			require.NoError(t, d.Nack())
			assert.Equal(t, 1, q.Stats().Delayed)
			if i == 0 {
				assert.Equal(t, []string{"b"}, takeAll(t, q))
			}
			d = must(q.Next(t.Context()))
			assert.Equal(t, want, time.Since(start))
		}
	})
}

func TestTheTypeOfADelayedRetrySaysWhichRequeuesWait(t *testing.T) {
	for kind, want := range map[string][]string{"all": nil, "failed": {"nacked"}, "returned": {"failed"}, "disabled": {"nacked", "failed"}} {
		synctest.Test(t, func(t *testing.T) {
			_, ch, q := quorumIn43(t, nil, retrying(kind), "nacked", "failed")
			nacked, failed := getOn(t, ch), getOn(t, ch)
			require.NoError(t, ch.Nack(nacked.Tag(), false))
			require.NoError(t, ch.Fail(failed.Tag()))
			assert.Equal(t, want, bodiesOf(must(q.Peek(2))), kind)

			assert.Equal(t, 2, must(q.Purge()))
			time.Sleep(time.Minute)
			stats := q.Stats()
			assert.Zero(t, stats.Ready+stats.Delayed+int(stats.Bytes))
		})
	}
}

func TestADelayedMessageAndItsCountsSurviveAStopAndACrash(t *testing.T) {
	store := new(disk)
	b, ch, _ := quorumIn43(t, store, warren.Table{"x-delayed-retry-type": "failed", "x-delayed-retry-min": 3_600_000}, "a")
	require.NoError(t, ch.Nack(getOn(t, ch).Tag(), false))
	require.NoError(t, ch.Fail(getOn(t, ch).Tag()))
	policy := warren.Policy{Name: "p", Definition: warren.Table{"delayed-retry-min": 1}}
	require.NoError(t, must(b.VirtualHost("/")).SetPolicy(policy)) // which waits for the disk
	crashed := store.crash()
	require.NoError(t, b.Close())
	for _, image := range []*disk{crashed, store} {
		for release, want := range map[string]warren.Table{"4.3": requeueHeaders(2, 1), "4.2": {"x-delivery-count": int64(1)}} {
			q := must(openBroker(t, warren.Options{Release: release, Store: image.crash()}).Queue("q"))
			assert.Equal(t, "p", q.Info().Policy)
			assert.Equal(t, want, get(t, q).Headers())
		}
	}
}

func TestIn43ATimeoutCancelsTheConsumerAndLeavesItsChannelOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, ch, q := quorumIn43(t, nil, warren.Table{"x-consumer-timeout": 60_000}, "got", "consumed")
		getOn(t, ch)
		must(ch.Consume("q", &warren.ConsumeOptions{Args: warren.Table{"x-consumer-timeout": 1000}}))
		late := pollDeliveries(t, ch)[0]
		time.Sleep(2 * time.Second)
		notices := pollOutbox(t, ch)
		require.Len(t, notices, 1)
		assert.Equal(t, warren.NoticeConsumerEnded, notices[0].Kind)
		assert.ErrorIs(t, notices[0].Err, warren.ErrAckTimeout)
		assert.Equal(t, 1, q.Stats().Ready)

		time.Sleep(time.Minute)
		require.NoError(t, ch.Ack(late.Tag(), true))
		assert.Equal(t, 2, q.Stats().Ready)
		assert.Equal(t, requeueHeaders(1, 0), getOn(t, ch).Headers())
	})
}

func TestIn43AClassicQueueHasNoConsumerTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, warren.Options{Release: "4.3"})
		publish(t, must(b.DeclareQueue("q", nil)), "a")
		d := getOn(t, must(must(b.Connect(&warren.ConnectOptions{AckTimeout: time.Minute})).Channel(nil)))
		time.Sleep(time.Hour)
		assert.NoError(t, d.Ack())
	})
}
