package bus_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

func TestTheDefaultsRideOutFiveMinutesInOrder(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, got, back := w.open(), newInbox[int](w), time.Now().Add(5*time.Minute)
		w.subscribe(b, "g", nil, numbers.Handler(func(ctx context.Context, n int) error {
			if time.Now().Before(back) {
				return errBoom
			}
			return got.put(ctx, n)
		}))
		w.publish(b, span(1, 100)...)
		assert.Equal(w, span(1, 100), got.take(100))
		assert.Contains(w, w.awaitLog("handler failed"), "boom")
		w.finish(b, bus.Remaining{})
	})
}

func TestAStormOfFailuresIsSpreadOutAndLoggedInAFewLines(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b, retries := w.open(), newInbox[time.Time](w)
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 4, Backoff: 2 * time.Minute}, numbers.Handler(func(ctx context.Context, n int) error {
			if eventOf(ctx).Attempt == 1 {
				return errBoom
			}
			return retries.put(ctx, time.Now())
		}))
		w.publish(b, span(1, 500)...)
		moments := map[time.Time]bool{}
		for _, at := range retries.take(500) {
			moments[at] = true
		}
		assert.Greater(w, len(moments), 400)
		assert.Len(w, w.logged("handler failed"), 10)
		w.publish(b, 0)
		assert.Contains(w, w.awaitLog("handler failed"), "not_logged=490")
	})
}

func TestRetryAfterCostsNoAttempt(t *testing.T) {
	for _, workers := range []int{1, 2} {
		contract(t, func(w *world) {
			b, attempts, start := w.open(), newInbox[int](w), time.Now()
			var calls atomic.Int64
			w.subscribe(b, "g", &bus.SubscribeOptions{Workers: workers, Attempts: 1}, numbers.Handler(func(ctx context.Context, _ int) error {
				attempts.c <- eventOf(ctx).Attempt
				if calls.Add(1) <= 3 {
					return fmt.Errorf("wrapped: %w", bus.RetryAfter(errBoom, 30*time.Millisecond))
				}
				return nil
			}))
			w.publish(b, 1)
			assert.Equal(w, []int{1, 1, 1, 1}, attempts.take(4))
			assert.GreaterOrEqual(w, time.Since(start), 90*time.Millisecond)
			w.finish(b, bus.Remaining{})
		})
	}
	assert.NoError(t, bus.RetryAfter(nil, time.Second))
}

func TestHoldKeyLetsNothingPassAParkedEvent(t *testing.T) {
	contract(t, func(w *world) {
		got := newInbox[int](w)
		var mended atomic.Bool
		start := func() *bus.Bus {
			b := w.open()
			w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 2, HoldKey: true}, numbers.KeyedHandler(lastDigit, func(ctx context.Context, n int) error {
				if n <= 2 && !mended.Load() {
					return bus.Permanent(errBoom)
				}
				return got.put(ctx, n)
			}))
			return b
		}
		b := start()
		w.publish(b, 1, 2, 11, 12, 21, 3)
		assert.Equal(w, 3, got.next())
		w.eventually("two to be parked", func() bool { return len(w.parked(b, "g")) == 2 })
		w.finish(b, bus.Remaining{Waiting: 5})

		b = start()
		w.eventually("two to be parked", func() bool { return len(w.parked(b, "g")) == 2 })
		assert.Equal(w, []string{"1", "2"}, bodies(w.parked(b, "g")))
		assert.Empty(w, got.c)
		count, err := b.Discard(w.Context(), "g", func(e bus.ParkedEvent) bool { return string(e.Body) == "2" })
		require.NoError(w, err)
		assert.Equal(w, 1, count)
		assert.Equal(w, 12, got.next())
		mended.Store(true)
		count, err = b.Replay(w.Context(), "g", nil)
		require.NoError(w, err)
		assert.Equal(w, 1, count)
		assert.Equal(w, []int{1, 11, 21}, got.take(3))
		w.finish(b, bus.Remaining{})
	})
}

func TestShutdownWithNoDeadlineDoesNotHangOnABadEventNorHideItsError(t *testing.T) {
	for _, workers := range []int{1, 2} {
		embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
			b, start := w.open(), time.Now()
			_, h := failing(w, 100)
			w.subscribe(b, "g", &bus.SubscribeOptions{Workers: workers}, h)
			w.publish(b, 1, 2, 3)
			remaining, err := b.Shutdown(context.Background())
			assert.InDelta(w, 10, time.Since(start).Seconds(), 0.5)
			assert.Equal(w, 1, remaining.Total())
			assert.EqualValues(w, 2, b.Stats().Handled)
			assert.ErrorIs(w, err, bus.ErrUnfinished)
			assert.ErrorContains(w, err, "boom")
			assert.Contains(w, w.awaitLog("waiting for retries"), "boom")
			assert.Contains(w, w.awaitLog("shut down with work left"), "boom")
		})
	}
}

func TestAHungHandlerMeetsItsTimeLimitAndOneThatIgnoresItIsLogged(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, got, deaf, start := w.open(), newInbox[int](w), newGate(w), time.Now()
		w.subscribe(b, "g", nil, numbers.Handler(func(ctx context.Context, n int) error {
			switch {
			case n == 1 && eventOf(ctx).Attempt == 1:
				<-ctx.Done()
				return ctx.Err()
			case n == 2:
				return deaf.hold(context.Background(), n)
			}
			return got.put(ctx, n)
		}))
		w.publish(b, 1, 2, 3)
		assert.Equal(w, 1, got.next())
		assert.InDelta(w, 10, time.Since(start).Minutes(), 0.1)
		assert.Contains(w, w.awaitLog("handler failed"), "deadline exceeded")
		w.awaitLog("past its time limit")
		assert.InDelta(w, 20, time.Since(start).Minutes(), 0.2)
		time.Sleep(time.Hour)
		assert.Empty(w, w.logged("past its time limit"))
		deaf.open()
		assert.Equal(w, 3, got.next())
	})
}

func TestReplayDuringAListingReplaysAll(t *testing.T) {
	contract(t, func(w *world) {
		const count = 100
		b, other := w.open(), w.open()
		s := w.subscribe(b, "g", nil, hopeless)
		w.publish(b, span(1, count)...)
		w.eventually("all to be parked", func() bool { return b.Stats().Parked == count })
		s.Close()

		halfway, listed := make(chan struct{}), make(chan int)
		go func() {
			seen := 0
			_, err := other.Discard(w.Context(), "g", func(bus.ParkedEvent) bool {
				seen++
				if seen == count/2 {
					close(halfway)
					time.Sleep(200 * time.Millisecond)
				}
				return false
			})
			assert.NoError(w, err)
			listed <- seen
		}()
		w.await(halfway)
		replayed, err := b.Replay(w.Context(), "g", nil)
		require.NoError(w, err)
		assert.Equal(w, count, replayed)
		assert.Equal(w, count, receive(w, listed))
		got, _ := w.listen(b, "g")
		assert.Equal(w, span(1, count), got.take(count))
	})
}

func TestAParkedEventIsADeadLetterThatAnyToolCanSendBack(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		b := w.open()
		tries, h := failing(w, 2)
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 2, Attempts: 2}, h)
		w.publish(b, 1)
		w.awaitLog("event parked")
		parked, err := broker.Queue("bus.parked.g")
		require.NoError(w, err)
		_, err = parked.Replay(w.Context(), nil) // as the admin page does
		require.NoError(w, err)
		assert.Equal(w, []string{"1/1", "1/2", "1/1"}, tries.take(3))
	})
}

func TestADelayThatHasPassedMeansNow(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		got, _ := w.listen(b, "g")
		require.NoError(w, numbers.PublishWith(w.Context(), b, 1, &bus.PublishOptions{Delay: -time.Millisecond}))
		w.publish(b, 2)
		assert.Equal(w, []int{1, 2}, got.take(2))
	})
}

func TestAnEventIsPublishedEvenIfItsContextHasEnded(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		got, _ := w.listen(b, "g")
		require.NoError(w, numbers.Publish(w.within(0), b, 1))
		require.NoError(w, numbers.PublishWith(w.within(0), b, 2, &bus.PublishOptions{Delay: time.Millisecond}))
		assert.Equal(w, []int{1, 2}, got.take(2))
	})
}
