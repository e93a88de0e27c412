package bus_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

// putOff is middleware that returns at once, and leaves the call of next to the test.
func putOff(later inbox[func() error]) []bus.Middleware {
	return []bus.Middleware{func(ctx context.Context, e *bus.Event, next bus.Step) error {
		return later.put(ctx, func() error { return next(ctx, e) })
	}}
}

// leaveAfter is middleware that stops waiting for next, and then returns err.
func leaveAfter(patience time.Duration, err error) []bus.Middleware {
	return []bus.Middleware{func(ctx context.Context, e *bus.Event, next bus.Step) error {
		result := make(chan error, 1)
		go func() { result <- next(ctx, e) }()
		select {
		case err := <-result:
			return err
		case <-time.After(patience):
			return err
		}
	}}
}

func TestMiddlewareMayCallNextAfterItHasReturned(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b, got, later := w.open(), newInbox[int](w), newInbox[func() error](w)
		withBacklog(w, b, &bus.SubscribeOptions{Middleware: putOff(later)}, got.put)
		for _, next := range later.take(20) {
			require.NoError(w, next())
		}
		assert.Equal(w, span(0, 19), got.take(20))
	})
}

func TestALateCallOfNextHandlesOnlyItsOwnEventOfABatch(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b, batches, later := w.open(), newInbox[[]int](w), newInbox[func() error](w)
		w.subscribe(b, "g", &bus.SubscribeOptions{Middleware: putOff(later)}, numbers.BatchHandler(3, time.Minute, batches.put))
		w.publish(b, 1, 2, 3)
		synctest.Wait()
		for _, next := range later.take(3) {
			require.NoError(w, next())
		}
		assert.Equal(w, [][]int{{1}, {2}, {3}}, batches.take(len(batches.c)))
		assert.Empty(w, later.c)
	})
}

func TestMiddlewareThatLeavesEarlyCannotExcuseTheOtherEventsOfABatch(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b, got := w.open(), newInbox[int](w)
		o := bus.SubscribeOptions{Middleware: leaveAfter(time.Second, nil)}
		w.subscribe(b, "g", &o, numbers.BatchHandler(3, time.Minute, func(ctx context.Context, batch []int) error {
			if len(batch) == 1 {
				return got.put(ctx, batch[0])
			}
			time.Sleep(time.Minute)
			return errBoom
		}))
		w.publish(b, 1, 2, 3)
		time.Sleep(time.Hour)
		assert.Equal(w, []int{1, 2, 3}, got.take(len(got.c)))
	})
}

// The race detector sees it if the two share the buffer of the reply.
func TestAHandlerMayReplyJustAsItsMiddlewareGivesUp(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b := w.openWith(bus.Options{HandleMiddleware: leaveAfter(time.Second, errBoom)})
		w.serve(b, 0, func(ctx context.Context, n int) (int, error) {
			time.Sleep(time.Second)
			return twice(ctx, n)
		})
		for n := range 50 {
			if reply, err := double.Call(w.Context(), b, n); err != nil {
				assert.ErrorContains(w, err, errBoom.Error())
			} else {
				assert.Equal(w, 2*n, reply)
			}
		}
	})
}

func TestACallKeepsItsReplyIfMiddlewareMakesAnotherThatFails(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		alsoToShadow := func(ctx context.Context, e *bus.Event, next bus.Step) error {
			err := next(ctx, e)
			e.Key = "shadow"
			assert.ErrorIs(w, next(ctx, e), bus.ErrNoServer)
			return err
		}
		b := w.openWith(bus.Options{PublishMiddleware: []bus.Middleware{alsoToShadow}})
		w.serve(b, 0, twice)
		reply, err := double.Call(w.Context(), b, 21)
		require.NoError(w, err)
		assert.Equal(w, 42, reply)
	})
}
