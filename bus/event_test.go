package bus_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

func TestMiddlewareRunsOutermostFirstAroundEventsAndCalls(t *testing.T) {
	sign := func(name string) bus.Middleware {
		return func(ctx context.Context, e *bus.Event, next bus.Step) error {
			e.Headers["path"] += name
			return next(ctx, e)
		}
	}
	contract(t, func(w *world) {
		b := w.openWith(bus.Options{PublishMiddleware: []bus.Middleware{sign("a"), sign("b")}, HandleMiddleware: []bus.Middleware{sign("c"), sign("d")}})
		paths := newInbox[string](w)
		note := func(ctx context.Context, _ int) error { return paths.put(ctx, eventOf(ctx).Headers["path"]) }
		w.subscribe(b, "g", nil, numbers.Handler(note))
		w.serve(b, 0, func(ctx context.Context, n int) (int, error) { return 2 * n, note(ctx, n) })

		given := map[string]string{"path": "/"}
		require.NoError(w, numbers.PublishWith(w.Context(), b, 1, &bus.PublishOptions{Headers: given}))
		assert.Equal(w, "/abcd", paths.next())
		assert.Equal(w, "/", given["path"])
		require.NoError(w, <-w.call(w.Context(), b, 1))
		assert.Equal(w, "abcd", paths.next())
	})
}

func TestMiddlewareCanRewriteTheBodyEvenOfKeyedEvents(t *testing.T) {
	reverse := []bus.Middleware{func(ctx context.Context, e *bus.Event, next bus.Step) error {
		slices.Reverse(e.Body)
		return next(ctx, e)
	}}
	inVirtualTime(t, func(w *world) {
		b, got := w.openWith(bus.Options{PublishMiddleware: reverse, HandleMiddleware: reverse}), newInbox[base](w)
		topic := bus.Topic[base]("base")
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 2}, topic.KeyedHandler(func(v base) string { return lastDigit(v.ID) }, got.put))
		require.NoError(w, topic.Publish(w.Context(), b, base{12}))
		assert.Equal(w, base{12}, got.next())
	})
}

func TestMiddlewareThatChangesABodyInPlaceIsHeeded(t *testing.T) {
	increment := []bus.Middleware{func(ctx context.Context, e *bus.Event, next bus.Step) error {
		e.Body[0]++
		return next(ctx, e)
	}}
	for name, options := range map[string]bus.Options{"publish": {PublishMiddleware: increment}, "handle": {HandleMiddleware: increment}} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(w *world) {
				b, batches := w.openWith(options), newInbox[[]int](w)
				got, _ := w.listen(b, "single")
				w.subscribe(b, "batch", nil, numbers.BatchHandler(2, time.Minute, batches.put))
				w.serve(b, 0, twice)
				w.publish(b, 1, 5)
				assert.Equal(w, []int{2, 6}, got.take(2))
				assert.Equal(w, []int{2, 6}, batches.next())
				reply, err := double.Call(w.Context(), b, 3)
				require.NoError(w, err)
				assert.Equal(w, 8, reply)
			})
		})
	}
}

func TestMiddlewareCanRefuseAPublishAndSeesAPanicAsAnError(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		errs := newInbox[error](w)
		b := w.openWith(bus.Options{
			PublishMiddleware: []bus.Middleware{func(ctx context.Context, e *bus.Event, next bus.Step) error {
				if e.Key == string(words) {
					return errBoom
				}
				return next(ctx, e)
			}},
			HandleMiddleware: []bus.Middleware{func(ctx context.Context, e *bus.Event, next bus.Step) error {
				return errs.put(ctx, next(ctx, e))
			}},
		})
		w.subscribe(b, "g", nil, numbers.Handler(func(context.Context, int) error { panic("ouch") }))
		assert.ErrorIs(w, words.Publish(w.Context(), b, "no"), errBoom)
		w.publish(b, 1)
		assert.ErrorContains(w, errs.next(), "panic: ouch")
		w.finish(b, bus.Remaining{})
		assert.Equal(w, bus.Stats{Published: 1, Handled: 1}, b.Stats())
	})
}

func TestAHandlersContextComesFromTheBus(t *testing.T) {
	type key struct{}
	contract(t, func(w *world) {
		b, contexts := w.open(), newInbox[context.Context](w)
		w.subscribe(b, "g", nil, numbers.Handler(func(ctx context.Context, _ int) error { return contexts.put(ctx, ctx) }))
		publishers, cancel := context.WithTimeout(context.WithValue(w.Context(), key{}, "mine"), time.Hour)
		require.NoError(w, numbers.Publish(publishers, b, 1))
		cancel()
		w.publish(b, 2)

		first, second := contexts.next(), contexts.next()
		deadline, _ := first.Deadline()
		assert.WithinDuration(w, time.Now().Add(10*time.Minute), deadline, 2*time.Minute)
		assert.ErrorIs(w, first.Err(), context.Canceled, "since its handler has returned")
		assert.Nil(w, first.Value(key{}))
		assert.NotEmpty(w, eventOf(first).ID)
		assert.NotEqual(w, eventOf(first).ID, eventOf(second).ID)
	})
}
