package bus_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/internal/transport"
)

func TestEachGroupGetsEveryEventInOrder(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		billing, _ := w.listen(b, "billing")
		private, _ := w.listen(b, "")
		w.publish(b, span(1, 100)...)
		assert.Equal(w, span(1, 100), billing.take(100))
		assert.Equal(w, span(1, 100), private.take(100))
		w.finish(b, bus.Remaining{})
		assert.Equal(w, bus.Stats{Published: 100, Handled: 200}, b.Stats())
	})
}

func TestMembersOfAGroupCompete(t *testing.T) {
	contract(t, func(w *world) {
		here, there := w.open(), w.open()
		gates := []gate{newGate(w), newGate(w), newGate(w)}
		for i, b := range []*bus.Bus{here, here, there} {
			w.subscribe(b, "g", &bus.SubscribeOptions{Prefetch: 1}, numbers.Handler(gates[i].hold))
		}
		w.publish(here, 1, 2, 3)
		assert.ElementsMatch(w, span(1, 3), []int{gates[0].next(), gates[1].next(), gates[2].next()})
		for _, g := range gates {
			g.open()
		}
	})
}

func TestPublishingToNobodyIsCounted(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		w.publish(b, 1, 2)
		w.finish(b, bus.Remaining{})
		assert.Equal(w, bus.Stats{Published: 2, Unrouted: 2}, b.Stats())
	})
}

func TestAGroupCollectsFromItsDeclarationUntilItIsDeleted(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		w.publish(b, 0)
		require.NoError(w, b.DeclareGroup(w.Context(), "g", string(numbers)))
		w.publish(b, 1)
		got, s := w.listen(b, "g")
		assert.Equal(w, 1, got.next())
		s.Close()
		w.await(s.Done())

		w.publish(b, 2, 3)
		got, s = w.listen(b, "g")
		assert.Equal(w, []int{2, 3}, got.take(2))

		require.NoError(w, b.DeleteGroup(w.Context(), "g"))
		w.await(s.Done())
		w.publish(b, 4)
		w.finish(b, bus.Remaining{})
		assert.EqualValues(w, 2, b.Stats().Unrouted)
	})
}

func TestAPrivateGroupEndsWithItsSubscriptionOrItsBus(t *testing.T) {
	contract(t, func(w *world) {
		b, other := w.open(), w.open()
		_, closed := w.listen(b, "")
		w.listen(b, "")
		closed.Close()
		w.finish(b, bus.Remaining{})
		w.publish(other, 1)
		assert.EqualValues(w, 1, other.Stats().Unrouted)
	})
}

func TestAClosedPrivateGroupLeavesNothingBehind(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		b, running := w.open(), newGate(w)
		s := w.subscribe(b, "", nil, numbers.Handler(running.hold))
		w.publish(b, 1, 2, 3)
		running.next()
		s.Close()
		running.open()
		w.finish(b, bus.Remaining{})
		assert.Empty(w, broker.Snapshot().VirtualHosts[0].Queues)
	})
}

func TestAHandlerThatFailsAfterItsGroupIsDeletedLeavesNothingBehind(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		b, running := w.open(), newGate(w)
		w.subscribe(b, "g", nil, numbers.Handler(func(ctx context.Context, n int) error {
			_ = running.hold(ctx, n)
			return bus.Permanent(errBoom)
		}))
		w.publish(b, 1)
		running.next()
		require.NoError(w, b.DeleteGroup(w.Context(), "g"))
		running.open()
		w.awaitLog("its group has been deleted")
		w.finish(b, bus.Remaining{})
		assert.Empty(w, broker.Snapshot().VirtualHosts[0].Queues)
	})
}

func TestPatterns(t *testing.T) {
	keys := []string{"a", "a.b", "a.b.c", "b.c", "a.x.c.d"}
	want := map[string][]string{
		"a.#": {"a", "a.b", "a.b.c", "a.x.c.d"}, "a.*": {"a.b"}, "#.c": {"a.b.c", "b.c"}, "a.*.c.#": {"a.b.c", "a.x.c.d"}, "#": keys,
	}
	contract(t, func(w *world) {
		b, got := w.open(), map[string]inbox[string]{}
		for pattern := range want {
			got[pattern] = newInbox[string](w)
			w.subscribe(b, pattern, nil, bus.Topic[string](pattern).Handler(got[pattern].put))
		}
		for _, key := range keys {
			require.NoError(w, bus.Topic[string](key).Publish(w.Context(), b, key))
		}
		for pattern, keys := range want {
			assert.Equal(w, keys, got[pattern].take(len(keys)), pattern)
		}
		w.finish(b, bus.Remaining{})
		assert.EqualValues(w, 14, b.Stats().Handled)
	})
}

// sentences returns all of up to that many words.
func sentences(length int, words ...string) []string {
	if length == 1 {
		return words
	}
	all := slices.Clone(words)
	for _, rest := range sentences(length-1, words...) {
		for _, word := range words {
			all = append(all, word+"."+rest)
		}
	}
	return all
}

func TestAHandlerMatchesJustWhatTheBrokerRoutesForItsPattern(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		b, keys := w.open(), sentences(4, "a", "b")
		exchange, err := broker.Exchange("amq.topic")
		require.NoError(w, err)
		var mu sync.Mutex
		got, want := map[string][]string{}, map[string][]string{}
		for _, pattern := range sentences(4, "a", "b", "*", "#") {
			if strings.Count(pattern, "#") > 2 {
				continue
			}
			w.subscribe(b, pattern, nil, bus.Topic[string](pattern).Handler(func(_ context.Context, key string) error {
				mu.Lock()
				defer mu.Unlock()
				got[pattern] = append(got[pattern], key)
				return nil
			}), bus.Topic[string]("#").Handler(func(context.Context, string) error { return nil }))
			q, err := broker.DeclareQueue(pattern, nil)
			require.NoError(w, err)
			_, err = q.Bind(exchange, pattern, nil)
			require.NoError(w, err)
		}
		for _, key := range keys {
			require.NoError(w, bus.Topic[string](key).Publish(w.Context(), b, key))
			for _, q := range exchange.Route(key, nil) {
				want[q.Name()] = append(want[q.Name()], key)
			}
		}
		w.finish(b, bus.Remaining{})
		assert.Equal(w, want, got)
	})
}

func TestOneGroupHandlesSeveralTypesInOrder(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.open(), newInbox[string](w)
		w.subscribe(b, "g", nil, words.Handler(got.put), numbers.Handler(func(ctx context.Context, n int) error {
			return got.put(ctx, fmt.Sprint(n))
		}))
		w.publish(b, 1)
		require.NoError(w, words.Publish(w.Context(), b, "two"))
		w.publish(b, 3)
		assert.Equal(w, []string{"1", "two", "3"}, got.take(3))
	})
}

func TestSubscribingHandlersOneByOneParksNoBacklog(t *testing.T) {
	contract(t, func(w *world) {
		b, gotWords := w.open(), newInbox[string](w)
		require.NoError(w, b.DeclareGroup(w.Context(), "g", string(words), string(numbers)))
		require.NoError(w, words.Publish(w.Context(), b, "early"))
		w.publish(b, 1)
		got, _ := w.listen(b, "g")
		assert.Equal(w, 1, got.next())
		w.subscribe(b, "g", nil, words.Handler(gotWords.put))
		assert.Equal(w, "early", gotWords.next())
		w.finish(b, bus.Remaining{})
	})
}

// slowDeclare takes its time to answer, with the patterns already in force.
type slowDeclare struct {
	bus.Transport
	declared func(transport.Queue)
}

func (t slowDeclare) Declare(ctx context.Context, q transport.Queue) error {
	defer t.declared(q)
	return t.Transport.Declare(ctx, q)
}

func TestAnEventThatOvertakesItsSubscriptionIsNotParked(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		var b *bus.Bus
		w.transport = func() bus.Transport {
			return slowDeclare{bus.Embedded(broker), func(q transport.Queue) {
				if slices.Contains(q.Patterns, string(words)) {
					require.NoError(w, words.Publish(w.Context(), b, "eager"))
					time.Sleep(5 * time.Second)
				}
			}}
		}
		b = w.open()
		w.listen(b, "g")
		time.Sleep(time.Minute)
		got := newInbox[string](w)
		w.subscribe(b, "g", nil, words.Handler(got.put))
		assert.Equal(w, "eager", got.next())
	})
}

func TestALongDelayDoesNotHoldUpAShortOne(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		got, _ := w.listen(b, "g")
		for _, n := range []int{3_600_000, 900, 50} {
			require.NoError(w, numbers.PublishWith(w.Context(), b, n, &bus.PublishOptions{Delay: time.Duration(n) * time.Millisecond}))
		}
		assert.Equal(w, []int{50, 900}, got.take(2))
		w.finish(b, bus.Remaining{Delayed: 1})
	})
}

func TestDelaysAreExact(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, start := w.open(), time.Now()
		got, _ := w.listen(b, "g")
		for _, n := range []int{30, 3600, 5, 10} {
			require.NoError(w, numbers.PublishWith(w.Context(), b, n, &bus.PublishOptions{Delay: time.Duration(n) * time.Second}))
		}
		for _, n := range []int{5, 10, 30, 3600} {
			assert.Equal(w, n, got.next())
			assert.Equal(w, time.Duration(n)*time.Second, time.Since(start))
		}
	})
}

func TestTheLongestDelayIsAccepted(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		require.NoError(w, numbers.PublishWith(w.Context(), b, 1, &bus.PublishOptions{Delay: bus.MaxDelay}))
		w.finish(b, bus.Remaining{Delayed: 1})
	})
}

func TestAHandlerMayPublishSubscribeAndUnsubscribe(t *testing.T) {
	contract(t, func(w *world) {
		b, got, self := w.open(), newInbox[int](w), make(chan *bus.Subscription, 1)
		s := w.subscribe(b, "g", nil, words.Handler(func(ctx context.Context, _ string) error {
			_, err := numbers.Subscribe(b, "g", got.put, nil)
			assert.NoError(w, err)
			for _, n := range span(1, 1000) {
				assert.NoError(w, numbers.Publish(ctx, b, n))
			}
			(<-self).Close()
			return nil
		}))
		self <- s
		require.NoError(w, words.Publish(w.Context(), b, "go"))
		assert.Equal(w, span(1, 1000), got.take(1000))
		w.await(s.Done())
		w.finish(b, bus.Remaining{})
	})
}

func TestASlowSubscriberHoldsNobodyUp(t *testing.T) {
	contract(t, func(w *world) {
		count := 10_000
		if w.durable {
			count = 500 // each waits for its confirm
		}
		b, slow := w.open(), newGate(w)
		w.subscribe(b, "slow", nil, numbers.Handler(slow.hold))
		fast, _ := w.listen(b, "fast")
		w.publish(b, span(1, count)...)
		assert.Equal(w, span(1, count), fast.take(count))
		slow.open()
		assert.Equal(w, span(1, count), slow.take(count))
	})
}

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	contract(t, func(w *world) {
		b, ctx, long := w.open(), w.Context(), strings.Repeat("x", 256)
		got, _ := w.listen(b, "g")
		subscribe := func(group string, o bus.SubscribeOptions, handlers ...bus.Handler) error {
			_, err := b.Subscribe(group, &o, handlers...)
			return err
		}
		publish := func(o bus.PublishOptions) error { return numbers.PublishWith(ctx, b, 0, &o) }
		h := numbers.Handler(got.put)
		_, serveErr := double.Serve(b, nil, nil)
		_, openErr := bus.Open(&bus.Options{ParkLimit: -1})
		for cause, err := range map[string]error{
			`the pattern "a.*"`: bus.Topic[int]("a.*").Publish(ctx, b, 0),
			"not 0":             bus.Topic[int]("").Publish(ctx, b, 0),
			"an ID may":         publish(bus.PublishOptions{ID: long}),
			"may have two #":    b.DeclareGroup(ctx, "g", "#.a.#.b.#"),
			"LetPass gives up":  subscribe("g", bus.SubscribeOptions{HoldKey: true, LetPass: true}, h),
			"a KeyedHandler":    subscribe("g", bus.SubscribeOptions{HoldKey: true, Workers: 2}, h),
			"is for a private":  subscribe("g", bus.SubscribeOptions{MaxBacklog: 1}, h),
			"on Exclusive":      subscribe("g", bus.SubscribeOptions{Exclusive: true}, h),
			"a Timeout of":      subscribe("g", bus.SubscribeOptions{Timeout: 2 * bus.MaxDelay}, h),
			"not 721h":          publish(bus.PublishOptions{Delay: bus.MaxDelay + time.Hour}),
			`"CC" is reserved`:  publish(bus.PublishOptions{Headers: map[string]string{"CC": "other"}}),
			"65536 bytes":       publish(bus.PublishOptions{Headers: map[string]string{"big": strings.Repeat(long, 256)}}),
			"limit of 255":      publish(bus.PublishOptions{Headers: map[string]string{long: ""}}),
			"not 256":           subscribe(long, bus.SubscribeOptions{}, h),
			"control character": subscribe("g\n", bus.SubscribeOptions{}, h),
			"is negative":       subscribe("g", bus.SubscribeOptions{Workers: -1}, h),
			"less than Workers": subscribe("g", bus.SubscribeOptions{Workers: 3, MaxWorkers: 2}, h),
			"is 65535":          subscribe("g", bus.SubscribeOptions{Prefetch: 1 << 16}, h),
			"back-off":          subscribe("g", bus.SubscribeOptions{Backoff: 2 * bus.MaxDelay}, h),
			"needs a handler":   subscribe("g", bus.SubscribeOptions{}),
			"is nil":            subscribe("g", bus.SubscribeOptions{}, numbers.KeyedHandler(nil, got.put)),
			"name of a group":   b.DeclareGroup(ctx, "", "a"),
			`"double" needs`:    serveErr,
			"ParkLimit":         openErr,
		} {
			assert.ErrorIs(w, err, bus.ErrInvalid, cause)
			assert.ErrorContains(w, err, cause)
		}
		w.publish(b, 1)
		assert.Equal(w, 1, got.next())
	})
}

func TestAnOversizedEventFailsAlone(t *testing.T) {
	contract(t, func(w *world) {
		b := w.open()
		got, _ := w.listen(b, "g")
		done := make(chan struct{})
		var publishers sync.WaitGroup
		for range 4 {
			publishers.Go(func() {
				for range 50 {
					assert.NoError(w, numbers.Publish(w.Context(), b, 1))
				}
			})
		}
		go func() { publishers.Wait(); close(done) }()
		assert.ErrorIs(w, bus.Topic[[]byte]("big").Publish(w.Context(), b, make([]byte, 16<<20+1)), bus.ErrInvalid)
		w.await(done)
		got.take(200)
	})
}

func TestSubscriptionsEndWithTheirBroker(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		b := w.open()
		_, s := w.listen(b, "g")
		synctest.Wait()
		require.NoError(w, broker.Close())
		w.await(s.Done())
		w.awaitLog("the broker has closed")
		assert.ErrorIs(w, numbers.Publish(w.Context(), b, 1), warren.ErrClosed)
	})
}
