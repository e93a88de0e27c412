package bus_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/warrentest"
)

func TestShutdownDrainsTheBacklogWithWhatHandlersPublish(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b, got := w.open(), newInbox[string](w)
		w.subscribe(b, "second", nil, words.Handler(got.put))
		w.subscribe(b, "first", nil, numbers.Handler(func(ctx context.Context, _ int) error {
			time.Sleep(time.Second)
			assert.ErrorIs(w, words.Publish(context.Background(), b, "from outside"), bus.ErrClosed)
			assert.NoError(w, ctx.Err())
			return words.Publish(ctx, b, "from a handler")
		}))
		w.publish(b, span(1, 100)...)
		w.finish(b, bus.Remaining{})
		assert.Len(w, got.c, 100)
	})
}

func TestShutdownFinishesOnlyTheRunningHandlersOfADurableBacklog(t *testing.T) {
	withKit(t, func(w *world, _ *warrentest.Server) {
		b := w.open()
		require.NoError(w, b.DeclareGroup(w.Context(), "second", string(words)))
		w.subscribe(b, "g", nil, numbers.Handler(func(ctx context.Context, _ int) error {
			time.Sleep(time.Second)
			return words.Publish(ctx, b, "from a handler")
		}))
		w.publish(b, span(1, 100)...)
		synctest.Wait()
		w.finish(b, bus.Remaining{Waiting: 99 + 1})
		got, _ := w.listen(w.open(), "g")
		assert.Equal(w, span(2, 100), got.take(99))
	})
}

func TestShutdownCancelsHandlersAtItsDeadlineAndSaysWhatRemains(t *testing.T) {
	contract(t, func(w *world) {
		b, running, ctx := w.open(), newGate(w), context.Background()
		w.subscribe(b, "g", &bus.SubscribeOptions{Attempts: 1}, numbers.Handler(func(handling context.Context, n int) error {
			err := running.hold(handling, n)
			assert.Error(w, ctx.Err(), "cancelled before the deadline")
			return err
		}))
		w.publish(b, span(1, 100)...)
		running.next()
		ctx = w.within(50 * time.Millisecond)
		remaining, err := b.Shutdown(ctx)
		assert.ErrorIs(w, err, context.DeadlineExceeded)
		assert.ErrorContains(w, err, "events remaining: 100")
		assert.Equal(w, bus.Remaining{Waiting: 100}, remaining)
	})
}

func TestShutdownDoesNotWaitForAHandlerThatIgnoresItsContext(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, running, start := w.open(), newGate(w), time.Now()
		w.subscribe(b, "g", nil, numbers.Handler(func(_ context.Context, n int) error { return running.hold(context.Background(), n) }))
		w.publish(b, 1)
		running.next()
		_, err := b.Shutdown(w.within(time.Second))
		assert.ErrorIs(w, err, context.DeadlineExceeded)
		assert.Less(w, time.Since(start), 2*time.Second)
		running.open()
	})
}

func TestShutdownCountsWhatItDoesNotWaitFor(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, start := w.open(), time.Now()
		w.subscribe(b, "parked", nil, hopeless)
		_, paused := w.listen(b, "paused")
		paused.Pause()
		w.publish(b, 1, 2, 3)
		require.NoError(w, numbers.PublishWith(w.Context(), b, 4, &bus.PublishOptions{Delay: time.Hour}))
		synctest.Wait()
		w.finish(b, bus.Remaining{Waiting: 3, Delayed: 1, Parked: 3})
		assert.Less(w, time.Since(start), time.Second)
	})
}

func TestShutdownWaitsForARetryThatIsOnlyInMemoryUntilItsDeadline(t *testing.T) {
	for patience, retrying := range map[time.Duration]int{time.Second: 1, time.Hour: 0} {
		embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
			b := w.open()
			_, h := failing(w, 1)
			w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 2, Backoff: time.Minute}, h)
			w.publish(b, 1)
			remaining, err := b.Shutdown(w.within(patience))
			assert.Equal(w, bus.Remaining{Retrying: retrying}, remaining)
			assert.Equal(w, retrying > 0, errors.Is(err, bus.ErrUnfinished), err)
			assert.Equal(w, retrying > 0, errors.Is(err, context.DeadlineExceeded), err)
		})
	}
}

func TestAfterShutdownAllIsRefused(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		got, s := w.listen(b, "g")
		w.finish(b, bus.Remaining{})
		w.await(s.Done())
		s.Resume()
		s.Close()
		errorOf := func(_ any, err error) error { return err }
		for _, err := range []error{
			numbers.Publish(w.Context(), b, 1),
			b.DeclareGroup(w.Context(), "g"),
			b.DeleteGroup(w.Context(), "g"),
			errorOf(numbers.Subscribe(b, "g", got.put, nil)),
			errorOf(double.Serve(b, twice, nil)),
			errorOf(double.Call(w.Context(), b, 1)),
			errorOf(b.Replay(w.Context(), "g", nil)),
			errorOf(b.Shutdown(w.Context())),
		} {
			assert.ErrorIs(w, err, bus.ErrClosed)
		}
	})
}

// slowPublish takes a second to reach the broker.
type slowPublish struct{ bus.Transport }

func (t slowPublish) Publish(ctx context.Context, key string, m transport.Message) error {
	time.Sleep(time.Second)
	return t.Transport.Publish(ctx, key, m)
}

func TestShutdownWaitsForAPublishThatIsUnderWay(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		w.transport = func() bus.Transport { return slowPublish{bus.Embedded(broker)} }
		b := w.open()
		got, _ := w.listen(b, "g")
		go func() { assert.NoError(w, numbers.Publish(w.Context(), b, 1)) }()
		synctest.Wait()
		w.finish(b, bus.Remaining{})
		assert.Len(w, got.c, 1)
	})
}

func TestEveryPublishThatRacesWithShutdownIsHandledOrRefused(t *testing.T) {
	for range 50 {
		b, started := bus.New(), make(chan struct{})
		start := sync.OnceFunc(func() { close(started) })
		var accepted, handled atomic.Int64
		_, err := numbers.Subscribe(b, "g", func(context.Context, int) error {
			start()
			handled.Add(1)
			return nil
		}, nil)
		require.NoError(t, err)
		var publishers sync.WaitGroup
		for range 4 {
			publishers.Go(func() {
				for i := 0; i < 200 && numbers.Publish(t.Context(), b, i) == nil; i++ {
					accepted.Add(1)
				}
			})
		}
		<-started
		_, err = b.Shutdown(t.Context())
		publishers.Wait()
		require.NoError(t, err)
		require.Equal(t, accepted.Load(), handled.Load())
	}
}

func TestShutdownDoesNotCountADelayedEventThatHasJustBeenHandled(t *testing.T) {
	slow := warren.Router{Route: func(*warren.Exchange, []string, warren.Message, []*warren.Binding) []*warren.Binding {
		time.Sleep(time.Second)
		return nil
	}}
	embedded(t, warren.Options{ExchangeTypes: map[warren.ExchangeType]warren.Router{"x-slow": slow}}, func(w *world, broker *warren.Broker) {
		b := w.open()
		got, _ := w.listen(b, "g")
		// This queue's dead letter holds the broker up after the group has its copy.
		last, err := broker.DeclareQueue("last", &warren.QueueOptions{DeadLetterExchange: "slow", Args: warren.Table{"x-max-length": 0}})
		require.NoError(w, err)
		_, err = broker.DeclareExchange("slow", "x-slow", nil)
		require.NoError(w, err)
		for _, name := range []string{"bus.events", "slow"} {
			x, err := broker.Exchange(name)
			require.NoError(w, err)
			_, err = last.Bind(x, string(numbers), nil)
			require.NoError(w, err)
		}

		start := time.Now()
		require.NoError(w, numbers.PublishWith(w.Context(), b, 1, &bus.PublishOptions{Delay: time.Second}))
		got.next()
		require.Equal(w, time.Second, time.Since(start))
		w.finish(b, bus.Remaining{})
		assert.GreaterOrEqual(w, time.Since(start), 2*time.Second)
	})
}
