package bus_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

func TestAFullBrokerDrainsInBoundedMemoryWhenHandlersPublish(t *testing.T) {
	const limit, stages = 4 << 20, 3
	for name, followUps := range map[string]int{"one each": 1, "three each": 3} {
		t.Run(name, func(t *testing.T) {
			embedded(t, warren.Options{MemoryLimit: limit}, func(w *world, broker *warren.Broker) {
				b := w.open()
				stage := func(n int) bus.Topic[[]byte] { return bus.Topic[[]byte](strconv.Itoa(n)) }
				var arrived atomic.Int64
				var first *bus.Subscription
				for n := stages - 1; n >= 0; n-- {
					first = w.subscribe(b, strconv.Itoa(n), nil, stage(n).Handler(func(ctx context.Context, body []byte) (err error) {
						time.Sleep(time.Duration(1+n) * time.Millisecond) // so the backlog moves downstream
						assert.Less(w, broker.Totals().Memory, int64(2*limit))
						if n == stages-1 {
							arrived.Add(1)
							return nil
						}
						for range followUps {
							err = errors.Join(err, stage(n+1).Publish(ctx, b, body))
						}
						return err
					}))
				}
				first.Pause()
				sent := 0
				for stage(0).Publish(w.Context(), b, make([]byte, 16<<10)) == nil {
					sent++
				}
				first.Resume()
				w.finish(b, bus.Remaining{})
				assert.EqualValues(w, sent*followUps*followUps, arrived.Load())
				assert.Zero(w, b.Stats().Retried)
			})
		})
	}
}

func TestAStalledPrivateSubscriberIsEndedBeforeItBlocksOthers(t *testing.T) {
	embedded(t, warren.Options{MemoryLimit: 1 << 20}, func(w *world, _ *warren.Broker) {
		b, stalled, ticks := w.open(), newGate(w), bus.Topic[[]byte]("tick")
		browser := w.subscribe(b, "", nil, ticks.Handler(func(ctx context.Context, _ []byte) error { return stalled.hold(ctx, 0) }))
		bystander, other := w.listen(b, "")
		start := time.Now()
		for n := range 500 {
			require.NoError(w, ticks.Publish(w.Context(), b, make([]byte, 8<<10)))
			w.publish(b, n)
			assert.Equal(w, n, bystander.next())
		}
		assert.Zero(w, time.Since(start))
		w.await(browser.Done())
		assert.ErrorIs(w, browser.Err(), bus.ErrTooSlow)
		assert.NoError(w, other.Err())
		assert.Len(w, w.logged("ending a private subscription"), 1)
		w.finish(b, bus.Remaining{})
	})
}

func TestAPrivateSubscriberLosesNothingOfABurst(t *testing.T) {
	contract(t, func(w *world) {
		b, slow := w.open(), newGate(w)
		s := w.subscribe(b, "", nil, numbers.Handler(slow.hold))
		w.publish(b, span(1, 200)...)
		s.Pause()
		w.publish(b, span(201, 400)...)
		slow.open()
		s.Resume()
		assert.Equal(w, span(1, 400), slow.take(400))
		assert.NoError(w, s.Err())
	})
}

func TestAPrivateSubscriberCanAskForASmallerBound(t *testing.T) {
	contract(t, func(w *world) {
		b, stalled := w.open(), newGate(w)
		s := w.subscribe(b, "", &bus.SubscribeOptions{MaxBacklog: 10}, numbers.Handler(stalled.hold))
		witness, _ := w.listen(b, "")
		w.publish(b, span(0, 10)...)
		witness.take(11)
		if w.virtual {
			synctest.Wait()
		}
		require.NoError(w, s.Err())
		w.publish(b, 11)
		w.await(s.Done())
		assert.ErrorIs(w, s.Err(), bus.ErrTooSlow)
	})
}

func TestASubscriptionEndsWithItsContext(t *testing.T) {
	contract(t, func(w *world) {
		b, running := w.open(), newGate(w)
		ctx, cancel := context.WithCancel(w.Context())
		s := w.subscribe(b, "", &bus.SubscribeOptions{Context: ctx}, numbers.Handler(running.hold))
		w.publish(b, 1, 2)
		running.next()
		cancel()
		w.await(s.Done())
		assert.ErrorIs(w, s.Err(), context.Canceled)
		w.eventually("its queue to go", func() bool {
			w.publish(b, 3)
			return b.Stats().Unrouted > 0
		})
		w.finish(b, bus.Remaining{})
	})
}

func TestPrivateSubscriptionsLeaveGroupsTheChannelsToRetryAndPark(t *testing.T) {
	overAMQP(t, func(w *world) {
		w.config.ChannelMax = 40
		b, got := w.open(), newInbox[string](w)
		for range 90 {
			w.subscribe(b, "", nil, words.Handler(got.put))
		}
		_, h := failing(w, 2)
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 2, Attempts: 2}, h)
		w.publish(b, 1)
		w.awaitLog("event parked")
		require.NoError(w, words.Publish(w.Context(), b, "to all"))
		got.take(90)
	})
}

func TestKeysThatWaitForARetryHoldUpNoOther(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.open(), newInbox[int](w)
		s := w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 4, Prefetch: 2, Backoff: 24 * time.Hour},
			numbers.KeyedHandler(lastDigit, func(ctx context.Context, n int) error {
				if n%10 != 0 {
					return errBoom
				}
				return got.put(ctx, n)
			}))
		w.publish(b, span(1, 200)...) // the failing keys have far more than the prefetch
		assert.Equal(w, byLastDigit(span(1, 200))["0"], got.take(20))

		s.Close()
		next, _ := w.listen(w.open(), "g")
		want := byLastDigit(span(1, 200))
		delete(want, "0")
		assert.Equal(w, want, byLastDigit(next.take(180)))
	})
}

func TestEachOfManyMembersGetsItsShareAndCostsNoNewConsumer(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		const members = 1000
		changes, err := broker.Observe(&warren.ObserveOptions{Kinds: warren.EventTopology, Buffer: warren.Unlimited})
		require.NoError(w, err)
		defer changes.Close()
		b, running := w.open(), newGate(w)
		for range members {
			w.subscribe(b, "g", &bus.SubscribeOptions{Prefetch: 1}, numbers.Handler(running.hold))
			synctest.Wait()
		}
		assert.Less(w, len(changes.Take()), members/10)
		w.publish(b, span(1, members)...)
		assert.ElementsMatch(w, span(1, members), running.take(members))
		running.open()
	})
}

func TestAStalledPrivateSubscriberFetchesAllOfItsBacklog(t *testing.T) {
	const events = 2000
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		b, stalled := w.open(), newGate(w)
		s := w.subscribe(b, "", nil, numbers.Handler(stalled.hold))
		w.publish(b, span(1, events)...)
		synctest.Wait()
		q, err := broker.Queue("bus.group." + s.Group())
		require.NoError(w, err)
		assert.Equal(w, events, q.Stats().Unacked)
		stalled.open()
		assert.Equal(w, span(1, events), stalled.take(events))
	})
}
