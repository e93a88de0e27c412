package bus_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

// failing reports each attempt as "value/attempt", and fails the first so many for the value 1.
func failing(w *world, failures int) (inbox[string], bus.Handler) {
	tries := newInbox[string](w)
	return tries, numbers.Handler(func(ctx context.Context, n int) error {
		attempt := eventOf(ctx).Attempt
		tries.c <- fmt.Sprint(n, "/", attempt)
		if n == 1 && attempt <= failures {
			return errBoom
		}
		return nil
	})
}

var hopeless = numbers.Handler(func(context.Context, int) error { return bus.Permanent(errBoom) })

func TestARetryKeepsTheOrderAndConcernsOneGroup(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		tries, h := failing(w, 2)
		w.subscribe(b, "g", &bus.SubscribeOptions{Backoff: 20 * time.Millisecond}, h)
		other, _ := w.listen(b, "other")
		w.publish(b, 1, 2)
		assert.Equal(w, []string{"1/1", "1/2", "1/3", "2/1"}, tries.take(4))
		assert.Equal(w, []int{1, 2}, other.take(2))
		w.finish(b, bus.Remaining{})
		assert.Equal(w, bus.Stats{Published: 2, Handled: 4, Retried: 2}, b.Stats())
	})
}

func TestLetPassLetsLaterEventsOvertakeARetry(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		tries, h := failing(w, 2)
		s := w.subscribe(b, "g", &bus.SubscribeOptions{LetPass: true, Backoff: 20 * time.Millisecond}, h)
		other, _ := w.listen(b, "other")
		s.Pause()
		w.publish(b, 1, 2)
		s.Resume()
		assert.Equal(w, []string{"1/1", "2/1", "1/2", "1/3"}, tries.take(4))
		assert.Equal(w, []int{1, 2}, other.take(2))
		w.finish(b, bus.Remaining{})
		assert.Empty(w, other.c)
	})
}

func TestBackoffDoublesUpToItsLimitAndThenTheEventIsParked(t *testing.T) {
	for _, letPass := range []bool{false, true} {
		inVirtualTime(t, func(w *world) {
			b := w.open()
			tries, h := failing(w, 100)
			w.subscribe(b, "g", &bus.SubscribeOptions{LetPass: letPass, Attempts: 5, Backoff: time.Second, MaxBackoff: 5 * time.Second}, h)
			w.publish(b, 1)
			for _, seconds := range []float64{0, 1, 2, 4, 5} {
				start := time.Now()
				tries.next()
				assert.InDelta(w, 0.9*seconds, time.Since(start).Seconds(), 0.1*seconds)
			}
			time.Sleep(time.Minute)
			assert.Empty(w, tries.c)
			w.finish(b, bus.Remaining{Parked: 1})
		})
	}
}

func TestBadEventsAreParkedWithTheReasonAndTheGoodOneIsHandled(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.open(), newInbox[int](w)
		w.subscribe(b, "g", &bus.SubscribeOptions{Attempts: 3, Backoff: time.Millisecond}, numbers.Handler(func(ctx context.Context, n int) error {
			switch n {
			case 1:
				return errBoom
			case 2:
				panic("ouch")
			case 3:
				return fmt.Errorf("wrapped: %w", bus.Permanent(errBoom))
			case 4:
				runtime.Goexit()
			case 5:
				return bus.Permanent(fmt.Errorf("%s", strings.Repeat("é", 1<<17)))
			case 6:
				return (*strconv.NumError)(nil)
			}
			return got.put(ctx, n)
		}))
		require.NoError(w, bus.Topic[[]byte](numbers).Publish(w.Context(), b, []byte("{")))
		w.publish(b, span(1, 7)...)
		assert.Equal(w, 7, got.next())

		parked := w.parked(b, "g")
		require.Len(w, parked, 7)
		for i, want := range []struct {
			attempts int
			reason   string
		}{{1, "cannot decode int"}, {3, "boom"}, {3, "panic: ouch"}, {1, "wrapped: boom"}, {1, "ended its goroutine"}, {1, "éé"}, {3, "<nil>"}} {
			assert.Equal(w, want.attempts, parked[i].Attempt, want.reason)
			assert.Contains(w, parked[i].Error, want.reason)
			assert.Contains(w, w.awaitLog("event parked"), want.reason)
		}
		w.finish(b, bus.Remaining{Parked: 7})
	})
}

func TestAnEventKeepsItsDetailsThroughDelayRetryParkingAndReplay(t *testing.T) {
	contract(t, func(w *world) {
		b, seen := w.open(), newInbox[bus.Event](w)
		w.subscribe(b, "g", &bus.SubscribeOptions{LetPass: true, Attempts: 2, Backoff: 1300 * time.Millisecond},
			bus.Topic[[]byte]("order.*").Handler(func(ctx context.Context, body []byte) error {
				clear(body)
				seen.c <- eventOf(ctx)
				return errBoom
			}))
		want := bus.Event{Key: "order.paid", ID: "id", Headers: map[string]string{"trace": "7"}, Body: []byte("body"), Group: "g"}
		before := time.Now().Truncate(time.Second)
		require.NoError(w, bus.Topic[[]byte](want.Key).PublishWith(w.Context(), b, want.Body,
			&bus.PublishOptions{ID: want.ID, Headers: want.Headers, Delay: time.Millisecond}))
		after := time.Now().Add(time.Millisecond)
		for range 2 {
			for attempt := range 2 {
				got := seen.next()
				if want.Published.IsZero() {
					assert.WithinRange(w, got.Published, before, after)
					want.Published = got.Published
				}
				want.Attempt = attempt + 1
				assert.Equal(w, want, got)
			}
			w.awaitLog("event parked")
			parked := w.parked(b, "g")
			require.Len(w, parked, 1)
			assert.Equal(w, want, parked[0].Event)
			assert.False(w, parked[0].Time.IsZero())
			_, err := b.Replay(w.Context(), "g", nil)
			require.NoError(w, err)
		}
	})
}

func bodies(parked []bus.ParkedEvent) (all []string) {
	for _, e := range parked {
		all = append(all, string(e.Body))
	}
	return all
}

func TestParkedEventsCanBeListedReplayedAndDiscarded(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		s := w.subscribe(b, "g", nil, hopeless)
		other, _ := w.listen(b, "other")
		assert.Empty(w, w.parked(b, "g"))
		w.publish(b, 1, 2, 3, 4)
		for range 4 {
			w.awaitLog("event parked")
		}
		s.Close()
		w.await(s.Done())
		assert.Equal(w, []string{"1", "2", "3", "4"}, bodies(w.parked(b, "g")))

		count, err := b.Discard(w.Context(), "g", func(e bus.ParkedEvent) bool { return string(e.Body) == "2" })
		require.NoError(w, err)
		assert.Equal(w, 1, count)
		count, err = b.Replay(w.Context(), "g", func(e bus.ParkedEvent) bool { return string(e.Body) != "3" })
		require.NoError(w, err)
		assert.Equal(w, 2, count)
		assert.Equal(w, []string{"3"}, bodies(w.parked(b, "g")))

		got, _ := w.listen(b, "g")
		assert.Equal(w, []int{1, 4}, got.take(2))
		other.take(4)
		_, err = b.Parked(w.Context(), "unknown")
		assert.ErrorIs(w, err, warren.ErrNotFound)
		w.finish(b, bus.Remaining{Parked: 1})
		assert.Empty(w, other.c)
	})
}

func TestAtTheParkLimitNothingIsDropped(t *testing.T) {
	contract(t, func(w *world) {
		b := w.openWith(bus.Options{ParkLimit: 2})
		w.subscribe(b, "g", nil, hopeless)
		w.publish(b, span(1, 5)...)
		w.awaitLog("which is the limit")
		w.finish(b, bus.Remaining{Waiting: 3, Parked: 2})
	})
}

// In real time, the worker's next try would race with the listing.
func TestParkingGoesOnOnceThereIsRoom(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b := w.openWith(bus.Options{ParkLimit: 2})
		w.subscribe(b, "g", nil, hopeless)
		w.publish(b, span(1, 5)...)
		w.awaitLog("which is the limit")
		assert.Equal(w, []string{"1", "2"}, bodies(w.parked(b, "g")))
		_, err := b.Discard(w.Context(), "g", nil)
		require.NoError(w, err)
		w.awaitLog("which is the limit")
		assert.Equal(w, []string{"3", "4"}, bodies(w.parked(b, "g")))
		w.finish(b, bus.Remaining{Waiting: 1, Parked: 2})
	})
}

func TestRetriesParkingAndRepliesDoNotWaitForMemory(t *testing.T) {
	embedded(t, warren.Options{MemoryLimit: 256 << 10}, func(w *world, _ *warren.Broker) {
		b, running := w.open(), newGate(w)
		w.subscribe(b, "g", &bus.SubscribeOptions{LetPass: true, Attempts: 2, Backoff: time.Millisecond}, numbers.Handler(func(ctx context.Context, n int) error {
			_ = running.hold(ctx, n)
			return errBoom
		}))
		_, err := double.Serve(b, func(ctx context.Context, n int) (int, error) { return 2 * n, running.hold(ctx, n) }, nil)
		require.NoError(w, err)
		replies := make(chan int)
		go func() {
			reply, err := double.Call(w.Context(), b, 21)
			assert.NoError(w, err)
			replies <- reply
		}()
		w.publish(b, 1)
		running.take(2)

		ballast := bus.Topic[[]byte]("ballast")
		require.NoError(w, b.DeclareGroup(w.Context(), "absent", string(ballast)))
		for err == nil {
			err = ballast.Publish(w.Context(), b, make([]byte, 10))
		}
		require.ErrorIs(w, err, warren.ErrMemoryLimit)

		start := time.Now()
		running.open()
		assert.Equal(w, 42, receive(w, replies))
		w.awaitLog("event parked")
		assert.LessOrEqual(w, time.Since(start), time.Millisecond)
	})
}

func TestAHandlerThatFillsItsOwnQueueGetsAnError(t *testing.T) {
	embedded(t, warren.Options{MemoryLimit: 64 << 10}, func(w *world, _ *warren.Broker) {
		b, errs := w.open(), newInbox[error](w)
		w.subscribe(b, "g", nil, numbers.Handler(func(ctx context.Context, n int) (err error) {
			if n > 0 {
				return nil
			}
			for err == nil {
				err = numbers.Publish(ctx, b, 1)
			}
			return errs.put(ctx, err)
		}))
		w.publish(b, 0)
		assert.ErrorIs(w, errs.next(), warren.ErrMemoryLimit)
		w.finish(b, bus.Remaining{})
	})
}

func TestWaitingRetryingDelayedAndParkedEventsSurviveARestartOfTheBroker(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b := w.open()
		tries, h := failing(w, 1)
		w.subscribe(b, "retrying", &bus.SubscribeOptions{LetPass: true, Backoff: time.Minute}, h)
		w.subscribe(b, "parked", nil, hopeless)
		require.NoError(w, b.DeclareGroup(w.Context(), "waiting", string(numbers)))
		w.publish(b, 1)
		require.NoError(w, numbers.PublishWith(w.Context(), b, 2, &bus.PublishOptions{Delay: 2 * time.Minute}))
		synctest.Wait()

		w.restart()
		assert.Equal(w, []string{"1"}, bodies(w.parked(b, "parked")))
		assert.Equal(w, []string{"1/1", "1/2", "2/1"}, tries.take(3))
		waiting, _ := w.listen(b, "waiting")
		assert.Equal(w, []int{1, 2}, waiting.take(2))
	})
}

func TestNoEventIsLostWhenTheConnectionIsCutWhileHandlersHoldDeliveries(t *testing.T) {
	contract(t, func(w *world) {
		b, stale, fresh := w.open(), newGate(w), newGate(w)
		cut := make(chan struct{})
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 8}, numbers.Handler(func(ctx context.Context, n int) error {
			select {
			case <-cut:
				return fresh.hold(ctx, n)
			default:
				return stale.hold(ctx, n)
			}
		}))
		w.publish(b, span(1, 4)...)
		stale.take(4)
		close(cut)
		w.cut()
		assert.ElementsMatch(w, span(1, 4), fresh.take(4))

		// The stale deliveries have the same tags as the fresh ones. If their acks
		// settled those, nothing would come back after Shutdown has interrupted them.
		stale.open()
		w.publish(b, span(5, 8)...)
		assert.ElementsMatch(w, span(5, 8), fresh.take(4))
		_, err := b.Shutdown(w.within(0))
		require.ErrorIs(w, err, context.DeadlineExceeded)
		got, _ := w.listen(w.open(), "g")
		assert.ElementsMatch(w, span(1, 8), got.take(8))
	})
}

func TestADiscardThatHasLostItsLockTakesNoLaterEventForAHeldOne(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		b := w.open()
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 2, HoldKey: true},
			numbers.KeyedHandler(lastDigit, func(context.Context, int) error { return bus.Permanent(errBoom) }))
		w.publish(b, 1)
		synctest.Wait()
		count, err := b.Discard(w.Context(), "g", func(bus.ParkedEvent) bool {
			lock, err := broker.Queue("bus.lock.bus.parked.g")
			require.NoError(w, err)
			_, err = lock.Delete(nil)
			require.NoError(w, err)
			_, err = b.Discard(w.Context(), "g", nil)
			require.NoError(w, err)
			synctest.Wait()
			w.publish(b, 2, 3)
			synctest.Wait()
			return true
		})
		require.NoError(w, err)
		assert.Zero(w, count)
		assert.Len(w, w.parked(b, "g"), 2)
	})
}
