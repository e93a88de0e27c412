package bus_test

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

// backlog gives the group "g" the numbers before it has a member.
func (w *world) backlog(b *bus.Bus, values ...int) {
	w.Helper()
	require.NoError(w, b.DeclareGroup(w.Context(), "g", string(numbers)))
	w.publish(b, values...)
}

func TestABatchIsHandledWhenItIsFullOrHasWaited(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, got := w.open(), newInbox[[]int](w)
		w.subscribe(b, "g", nil, numbers.BatchHandler(100, time.Minute, func(ctx context.Context, batch []int) error {
			for i, e := range bus.EventsFrom(ctx) {
				assert.Equal(w, strconv.Itoa(batch[i]), string(e.Body))
			}
			assert.Len(w, bus.EventsFrom(ctx), len(batch))
			return got.put(ctx, batch)
		}))
		start := time.Now()
		w.publish(b, span(1, 203)...)
		assert.Equal(w, [][]int{span(1, 100), span(101, 200)}, got.take(2))
		assert.Zero(w, time.Since(start))
		time.Sleep(30 * time.Second)
		w.publish(b, 204)
		assert.Equal(w, span(201, 204), got.next())
		assert.Equal(w, time.Minute, time.Since(start))
		w.finish(b, bus.Remaining{})
		assert.EqualValues(w, 204, b.Stats().Handled)
	})
}

func TestABadEventDoesNotSinkItsBatch(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.open(), newInbox[int](w)
		w.backlog(b, 1, 2, 3, 4, 5)
		require.NoError(w, bus.Topic[string](numbers).Publish(w.Context(), b, "six"))
		w.publish(b, span(7, 12)...)
		w.subscribe(b, "g", &bus.SubscribeOptions{Attempts: 2, Backoff: time.Millisecond},
			numbers.BatchHandler(4, 200*time.Millisecond, func(_ context.Context, batch []int) error {
				if slices.Contains(batch, 2) {
					return errBoom
				}
				if slices.Contains(batch, 9) {
					panic("ouch")
				}
				for _, n := range batch {
					got.c <- n
				}
				return nil
			}))
		assert.Equal(w, []int{1, 3, 4, 5, 7, 8, 10, 11, 12}, got.take(9))
		parked := w.parked(b, "g")
		require.Equal(w, []string{"2", `"six"`, "9"}, bodies(parked))
		assert.Equal(w, 2, parked[0].Attempt)
		w.finish(b, bus.Remaining{Parked: 3})
	})
}

func TestNothingInABatchPassesAHeldEvent(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.open(), newInbox[[]int](w)
		w.backlog(b, 1, 2)
		require.NoError(w, bus.Topic[string](numbers).Publish(w.Context(), b, "three"))
		w.publish(b, 4, 5, 6, 7, 8)
		w.subscribe(b, "g", &bus.SubscribeOptions{HoldKey: true}, numbers.BatchHandler(5, time.Hour, got.put))
		assert.Equal(w, []int{1, 2}, got.next())
		w.eventually("the held event", func() bool { return len(w.parked(b, "g")) == 1 })
		assert.Empty(w, got.c)
		_, err := b.Discard(w.Context(), "g", nil)
		require.NoError(w, err)
		assert.Equal(w, span(4, 8), got.next())
	})
}

func TestABatchStaysWholeAfterRetryAfter(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.open(), newInbox[[]int](w)
		var calls atomic.Int32
		w.backlog(b, 1, 2, 3)
		w.subscribe(b, "g", nil, numbers.BatchHandler(3, time.Hour, func(_ context.Context, batch []int) error {
			got.c <- batch
			if calls.Add(1) == 1 {
				return bus.RetryAfter(errBoom, 10*time.Millisecond)
			}
			return nil
		}))
		assert.Equal(w, [][]int{{1, 2, 3}, {1, 2, 3}}, got.take(2))
		w.finish(b, bus.Remaining{})
	})
}

func TestABatchThatIsInterruptedGoesBackInOrder(t *testing.T) {
	contract(t, func(w *world) {
		b, running := w.open(), newInbox[[]int](w)
		w.backlog(b, span(1, 10)...)
		ctx, cancel := context.WithCancel(w.Context())
		s := w.subscribe(b, "g", &bus.SubscribeOptions{Context: ctx}, numbers.BatchHandler(4, time.Hour, func(ctx context.Context, batch []int) error {
			running.c <- batch
			<-ctx.Done()
			return ctx.Err()
		}))
		assert.Equal(w, span(1, 4), running.next())
		cancel()
		w.await(s.Done())
		got, _ := w.listen(b, "g")
		assert.Equal(w, span(1, 10), got.take(10))
		w.finish(b, bus.Remaining{})
	})
}

func TestShutdownDoesNotWaitForABatchToFill(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b, got, start := w.open(), newInbox[[]int](w), time.Now()
		w.subscribe(b, "g", nil, numbers.BatchHandler(10, time.Hour, got.put))
		w.publish(b, 1, 2)
		time.Sleep(time.Millisecond)
		w.finish(b, bus.Remaining{})
		assert.Equal(w, []int{1, 2}, got.next())
		assert.Less(w, time.Since(start), time.Second)
	})
}

func TestWorkersHandleFullBatchesSideBySide(t *testing.T) {
	contract(t, func(w *world) {
		b, got, release := w.open(), newInbox[[]int](w), make(chan struct{})
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 3}, numbers.BatchHandler(5, time.Hour, func(_ context.Context, batch []int) error {
			got.c <- batch
			<-release
			return nil
		}))
		w.publish(b, span(1, 15)...)
		assert.ElementsMatch(w, [][]int{span(1, 5), span(6, 10), span(11, 15)}, got.take(3))
		close(release)
		w.finish(b, bus.Remaining{})
	})
}

func TestMiddlewareSeesEachEventOfABatch(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.open(), newInbox[[]int](w)
		w.backlog(b, span(1, 5)...)
		middleware := func(ctx context.Context, e *bus.Event, next bus.Step) error {
			switch string(e.Body) {
			case "2":
				return nil
			case "4":
				return bus.Permanent(errBoom)
			}
			e.Body = append(e.Body, '0')
			return next(ctx, e)
		}
		w.subscribe(b, "g", &bus.SubscribeOptions{Middleware: []bus.Middleware{middleware}}, numbers.BatchHandler(5, time.Second, got.put))
		assert.Equal(w, [][]int{{10, 30}, {50}}, got.take(2))
		assert.Equal(w, []string{"4"}, bodies(w.parked(b, "g")))
		w.finish(b, bus.Remaining{Parked: 1})
	})
}

func TestRateSpacesTheAttemptsOfAllWorkers(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, starts := w.open(), newInbox[time.Duration](w)
		var start time.Time
		note := func() { starts.c <- time.Since(start) / time.Millisecond }
		w.subscribe(b, "g", &bus.SubscribeOptions{Rate: 10, Workers: 4},
			numbers.Handler(func(context.Context, int) error {
				note()
				time.Sleep(250 * time.Millisecond)
				return nil
			}),
			words.BatchHandler(3, time.Hour, func(context.Context, []string) error {
				note()
				return nil
			}))
		time.Sleep(time.Hour) // which earns it no burst
		start = time.Now()
		w.publish(b, 1, 2, 3)
		for range 6 {
			require.NoError(w, words.Publish(w.Context(), b, "a"))
		}
		assert.Equal(w, []time.Duration{0, 100, 200, 300, 600}, starts.take(5))
		w.finish(b, bus.Remaining{})
	})
}

func TestABatchThatCannotWorkIsRefused(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b := w.open()
		for size, o := range map[int]*bus.SubscribeOptions{0: nil, 1 << 20: nil, 10: {Prefetch: 9}, 5: {Rate: -1}} {
			_, err := b.Subscribe("g", o, numbers.BatchHandler(size, 0, ignore[[]int]))
			assert.ErrorIs(w, err, bus.ErrInvalid)
		}
	})
}
