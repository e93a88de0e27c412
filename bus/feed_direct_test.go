package bus_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

// withBacklog starts a member only once the group has the events 0 to 19, so that they
// are all fetched together.
func withBacklog(w *world, b *bus.Bus, o *bus.SubscribeOptions, handle func(context.Context, int) error) (s *bus.Subscription) {
	require.NoError(w, b.Wire(func() error {
		s = w.subscribe(b, "g", o, numbers.Handler(handle))
		w.publish(b, span(0, 19)...)
		return nil
	}))
	synctest.Wait()
	return s
}

// holdAt is a handler that waits for the gate at one event.
func (g gate) holdAt(at int) func(context.Context, int) error {
	return func(ctx context.Context, n int) error {
		if n == at {
			return g.hold(ctx, n)
		}
		return g.put(ctx, n)
	}
}

func TestEventsBeforeASlowOneCountAsAcked(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		b, g := w.open(), newGate(w)
		withBacklog(w, b, nil, g.holdAt(7))
		q, err := broker.Queue("bus.group.g")
		require.NoError(w, err)
		assert.Equal(w, 13, q.Stats().Unacked)
		assert.EqualValues(w, 7, q.Stats().Acked)
		g.open()
		assert.Equal(w, span(0, 19), g.take(20))
		w.finish(b, bus.Remaining{})
	})
}

func TestEventsBeforeASlowOneDoNotComeAgainAfterARestart(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b, g := w.open(), newGate(w)
		withBacklog(w, b, nil, g.holdAt(7))
		assert.Equal(w, span(0, 7), g.take(8))
		w.restart()
		g.open()
		assert.Equal(w, span(7, 19), g.take(13))
		w.finish(b, bus.Remaining{})
		assert.Empty(w, g.c)
	})
}

func TestAPauseStopsARunOfFetchedEvents(t *testing.T) {
	onOwnBroker(t, func(w *world) {
		b, g := w.open(), newGate(w)
		s := withBacklog(w, b, nil, g.holdAt(7))
		s.Pause()
		g.open()
		synctest.Wait()
		assert.Equal(w, span(0, 7), g.take(len(g.c)))
		s.Resume()
		assert.Equal(w, span(8, 19), g.take(12))
		w.finish(b, bus.Remaining{})
	})
}

func TestEachEventOfARunHasItsOwnContextDeadlineAndAttempts(t *testing.T) {
	onOwnBroker(t, func(w *world) {
		b, seen := w.open(), newInbox[context.Context](w)
		withBacklog(w, b, &bus.SubscribeOptions{Timeout: time.Minute, LetPass: true, Backoff: time.Hour}, func(ctx context.Context, n int) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(w, time.Minute, time.Until(deadline))
			time.Sleep(time.Second)
			if n == 7 && eventOf(ctx).Attempt == 1 {
				return errors.New("not yet")
			}
			return seen.put(ctx, ctx)
		})
		ids := map[string]int{}
		contexts := seen.take(19)
		time.Sleep(2 * time.Hour)
		for _, ctx := range append(contexts, seen.next()) {
			assert.ErrorIs(w, ctx.Err(), context.Canceled)
			ids[eventOf(ctx).ID] = eventOf(ctx).Attempt
		}
		assert.Len(w, ids, 20)
		assert.Equal(w, 1, ids[eventOf(contexts[7]).ID], "the event after the one that failed")
		w.finish(b, bus.Remaining{})
	})
}

func TestEventsBeforeASlowOneAreNotRedelivered(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		b, g := w.open(), newGate(w)
		withBacklog(w, b, nil, g.holdAt(19))
		q, err := broker.Queue("bus.group.g")
		require.NoError(w, err)
		assert.Equal(w, 1, broker.Faults().Redeliver(q))
		g.open()
		w.finish(b, bus.Remaining{})
		assert.Equal(w, append(span(0, 19), 19), g.take(len(g.c)))
	})
}

func TestAHandledEventDoesNotRunIntoTheConsumerTimeout(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		host, err := broker.VirtualHost("/")
		require.NoError(w, err)
		require.NoError(w, host.SetPolicy(warren.Policy{Name: "all", Pattern: ".*", ApplyTo: warren.ApplyToQueues, Definition: warren.Table{"consumer-timeout": 10_000}}))
		b, got := w.open(), newInbox[int](w)
		w.subscribe(b, "g", nil, numbers.Handler(func(ctx context.Context, n int) error {
			time.Sleep(time.Duration(n) * time.Second)
			return got.put(ctx, n)
		}))
		w.publish(b, 6)
		synctest.Wait()
		w.publish(b, 1)
		time.Sleep(5 * time.Second)
		w.publish(b, 7) // which is handled 9 seconds from now
		w.finish(b, bus.Remaining{})
		assert.Equal(w, []int{6, 1, 7}, got.take(len(got.c)))
	})
}

func TestFetchedEventsThatARestartTakesBackFromACancelledConsumerComeOnce(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b, g := w.openWith(retaining), newGate(w)
		w.publish(b, span(0, 19)...)
		w.subscribe(b, "g", &fromBeginning, numbers.Handler(g.holdAt(7)))
		time.Sleep(time.Minute) // all of the copy has been fetched, so its consumer is cancelled
		assert.Equal(w, span(0, 7), g.take(8))
		w.restart()
		g.open()
		w.finish(b, bus.Remaining{})
		assert.Equal(w, span(7, 19), g.take(len(g.c)))
	})
}

func TestHandledEventsLeaveTheirMemoryToAPublisherWhileASlowOneRuns(t *testing.T) {
	const blobs = bus.Topic[[]byte]("blob")
	embedded(t, warren.Options{MemoryLimit: 64 << 10}, func(w *world, _ *warren.Broker) {
		b, g := w.open(), newGate(w)
		require.NoError(w, b.Wire(func() error {
			w.subscribe(b, "g", nil, blobs.Handler(func(ctx context.Context, body []byte) error { return g.holdAt(1)(ctx, len(body)) }))
			return errors.Join(blobs.Publish(w.Context(), b, make([]byte, 15<<10)), blobs.Publish(w.Context(), b, []byte{0}))
		}))
		g.take(2)
		assert.NoError(w, blobs.Publish(w.Context(), b, make([]byte, 50<<10)))
		g.open()
		w.finish(b, bus.Remaining{})
	})
}
