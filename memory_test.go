package warren_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestAtTheMemoryLimitAPublishWaitsForRoomItsContextOrTheTimeout(t *testing.T) {
	inVirtualTime(t, warren.Options{MemoryLimit: 10_000}, func(t *testing.T, w workbench) {
		hog, q := w.queue("hog"), w.queue("q")
		large := warren.Message{Headers: warren.Table{"headers count too": make([]byte, 6000)}}
		require.NoError(t, hog.Publish(t.Context(), large))
		start := time.Now()

		assertFails(t, q.Publish(t.Context(), large), warren.ErrMemoryLimit, "'hog'", "10000")
		assert.Equal(t, 5*time.Second, time.Since(start))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := q.Publish(ctx, large)
		assert.ErrorIs(t, err, warren.ErrMemoryLimit)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, q.Stats().Enqueued)

		held := get(t, hog)
		time.AfterFunc(time.Second, func() { assert.NoError(t, held.Ack()) })
		assert.NoError(t, q.Publish(t.Context(), large))
		assert.Equal(t, 7*time.Second, time.Since(start))
	})
}

func TestAnEmptyBrokerTakesAnyMessageAndDeadLetteringNeverWaits(t *testing.T) {
	assert.Equal(t, 512<<20, newBroker(t).Options().MemoryLimit)
	inVirtualTime(t, warren.Options{MemoryLimit: 100}, func(t *testing.T, w workbench) {
		work, dead := w.withDeadLetters(warren.QueueOptions{})
		start := time.Now()
		for _, size := range []int{500, 1 << 20, 0} {
			publish(t, work, strings.Repeat("x", size))
			require.NoError(t, get(t, work).Reject())
			assert.Len(t, takeAll(t, dead), 1)
		}
		assert.Zero(t, time.Since(start))
	})
}

func TestAFullBrokerDoesNotDeadlockWithAHandlerThatPublishesBeforeItAcks(t *testing.T) {
	inVirtualTime(t, warren.Options{MemoryLimit: 20_000}, func(t *testing.T, w workbench) {
		in, out, m := w.queue("in"), w.queue("out"), warren.Message{Body: make([]byte, 500)}
		for in.Publish(t.Context(), m) == nil {
			require.LessOrEqual(t, in.Stats().Bytes, int64(20_000))
		}
		go func() {
			_ = in.Handle(t.Context(), func(ctx context.Context, _ warren.Delivery) error { return out.Publish(ctx, m) }, nil)
		}()
		synctest.Wait()
		require.NoError(t, w.Drain(t.Context()))
		assert.Equal(t, in.Stats().Enqueued-1, out.Stats().Enqueued, "only the first, which made room, was rejected")
		assert.Equal(t, map[warren.Reason]uint64{warren.ReasonRejected: 1}, w.discards())
	})
}
