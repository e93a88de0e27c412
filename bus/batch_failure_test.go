package bus_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/bus"
)

func TestRetryAfterHoldsBackAllOfABatchThatKeepsNoOrder(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, got, opens := w.open(), newInbox[int](w), time.Now().Add(time.Minute)
		var refused atomic.Int64
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 2}, numbers.BatchHandler(10, time.Second, func(_ context.Context, batch []int) error {
			if time.Now().Before(opens) {
				refused.Add(1)
				return bus.RetryAfter(errBoom, time.Minute)
			}
			for _, n := range batch {
				got.c <- n
			}
			return nil
		}))
		w.publish(b, span(1, 10)...)
		assert.ElementsMatch(w, span(1, 10), got.take(10))
		assert.EqualValues(w, 1, refused.Load())
	})
}

func TestMiddlewareThatTriesAgainDoesNotMultiplyABatch(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, sizes := w.open(), newInbox[int](w)
		tryTwice := func(ctx context.Context, e *bus.Event, next bus.Step) error {
			if next(ctx, e) == nil {
				return nil
			}
			return next(ctx, e)
		}
		o := bus.SubscribeOptions{Middleware: []bus.Middleware{tryTwice}}
		w.subscribe(b, "g", &o, numbers.BatchHandler(4, time.Second, func(_ context.Context, batch []int) error {
			sizes.c <- len(batch)
			if len(batch) > 1 {
				return errBoom
			}
			return nil
		}))
		w.publish(b, 1, 2, 3, 4)
		assert.Equal(w, []int{4, 1, 1, 1, 1}, sizes.take(5))
	})
}
