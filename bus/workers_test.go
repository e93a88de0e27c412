package bus_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

func TestAFixedNumberOfWorkersRunAtOnce(t *testing.T) {
	contract(t, func(w *world) {
		b, running := w.open(), newGate(w)
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 4}, numbers.Handler(running.hold))
		w.publish(b, span(1, 20)...)
		assert.ElementsMatch(w, span(1, 4), running.take(4))
		if w.virtual {
			synctest.Wait()
		}
		assert.Empty(w, running.c)
		running.open()
		assert.ElementsMatch(w, span(5, 20), running.take(16))
	})
}

func TestWorkersGrowWithTheLoad(t *testing.T) {
	contract(t, func(w *world) {
		b, running := w.open(), newGate(w)
		s := w.subscribe(b, "g", &bus.SubscribeOptions{MaxWorkers: 6}, numbers.Handler(running.hold))
		assert.Equal(w, 1, s.Workers())
		w.publish(b, span(1, 50)...)
		first := running.take(6)
		assert.Equal(w, 6, s.Workers())
		running.open()
		assert.ElementsMatch(w, span(1, 50), append(first, running.take(44)...))
		w.finish(b, bus.Remaining{})
	})
}

func TestWorkersShrinkOnlyWhenTheLoadHasGone(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, running := w.open(), newGate(w)
		s := w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 2, MaxWorkers: 16}, numbers.Handler(running.hold))
		w.publish(b, span(1, 100)...)
		time.Sleep(time.Minute)
		assert.Equal(w, 16, s.Workers())
		running.open()
		time.Sleep(time.Minute)
		assert.Equal(w, 2, s.Workers())
		w.publish(b, 101)
		assert.ElementsMatch(w, span(1, 101), running.take(101))
	})
}

func TestPrefetchFollowsTheWorkers(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		b, running := w.open(), newGate(w)
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 2, MaxWorkers: 8, Prefetch: 3}, numbers.Handler(running.hold))
		prefetch := func() int {
			time.Sleep(time.Minute)
			q, err := broker.Queue("bus.group.g")
			require.NoError(w, err)
			holders := q.Info().Holders
			return holders[len(holders)-1].Prefetch
		}
		assert.Equal(w, 6, prefetch())
		w.publish(b, span(1, 100)...)
		assert.Equal(w, 24, prefetch())
		running.open()
		assert.Equal(w, 6, prefetch())
	})
}

func lastDigit(n int) string { return strconv.Itoa(n % 10) }

func byLastDigit(values []int) map[string][]int {
	keyed := map[string][]int{}
	for _, n := range values {
		keyed[lastDigit(n)] = append(keyed[lastDigit(n)], n)
	}
	return keyed
}

func TestEventsOfOneKeyStayInOrderThroughGrowthRetriesAndPauses(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.open(), newInbox[int](w)
		var busy [10]atomic.Bool
		s := w.subscribe(b, "g", &bus.SubscribeOptions{MaxWorkers: 8, Prefetch: 4, Backoff: time.Millisecond},
			numbers.KeyedHandler(lastDigit, func(ctx context.Context, n int) error {
				assert.False(w, busy[n%10].Swap(true), "two of one key at once")
				defer busy[n%10].Store(false)
				if n%7 == 0 && eventOf(ctx).Attempt < 3 {
					return errBoom
				}
				return got.put(ctx, n)
			}))
		s.Pause()
		w.publish(b, span(1, 300)...)
		var all []int
		for range 10 {
			s.Resume()
			all = append(all, got.take(30)...)
			s.Pause()
		}
		assert.Equal(w, byLastDigit(span(1, 300)), byLastDigit(all))
		assert.Greater(w, s.Workers(), 1)
		w.finish(b, bus.Remaining{})
	})
}

func TestABusyKeyDoesNotHoldUpAnother(t *testing.T) {
	contract(t, func(w *world) {
		b, running := w.open(), newGate(w)
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 4}, numbers.KeyedHandler(lastDigit, running.hold))
		w.publish(b, 1, 11, 21, 31, 2)
		assert.ElementsMatch(w, []int{1, 2}, running.take(2))
		running.open()
		assert.Equal(w, []int{11, 21, 31}, running.take(3))
	})
}

func TestAPanicInAKeyFunctionParksTheEvent(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.open(), newInbox[int](w)
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 2}, numbers.KeyedHandler(func(n int) string { return strconv.Itoa(1 / n) }, got.put))
		w.publish(b, 0, 1)
		assert.Equal(w, 1, got.next())
		assert.Contains(w, w.awaitLog("event parked"), "divide by zero")
	})
}

func TestPauseLetsTheRunningHandlerFinishAndStartsNoMore(t *testing.T) {
	contract(t, func(w *world) {
		b, running := w.open(), newGate(w)
		s := w.subscribe(b, "g", nil, numbers.Handler(running.hold))
		witness, _ := w.listen(b, "witness")
		w.publish(b, 1, 2, 3)
		assert.Equal(w, 1, running.next())
		s.Pause()
		running.open()
		w.publish(b, 4)
		witness.take(4)
		if w.virtual {
			time.Sleep(time.Minute)
		}
		assert.Empty(w, running.c)
		s.Resume()
		assert.Equal(w, []int{2, 3, 4}, running.take(3))
	})
}

func TestAMemberThatPausesOrClosesGivesItsEventsToTheOthers(t *testing.T) {
	contract(t, func(w *world) {
		for group, stop := range map[string]func(*bus.Subscription){"paused": (*bus.Subscription).Pause, "closed": (*bus.Subscription).Close} {
			b, running := w.open(), newGate(w)
			s := w.subscribe(b, group, &bus.SubscribeOptions{Workers: 2}, numbers.Handler(running.hold))
			w.publish(b, span(1, 10)...)
			assert.ElementsMatch(w, []int{1, 2}, running.take(2))
			got, other := w.listen(w.open(), group)
			stop(s)
			assert.ElementsMatch(w, span(3, 10), got.take(8))
			running.open()
			other.Close()
		}
	})
}

func TestOneWorkerKeepsTheOrderWhateverIsDoneToIt(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, got, random := w.open(), newInbox[int](w), rand.New(rand.NewPCG(1, 2))
		var busy atomic.Bool
		s := w.subscribe(b, "g", &bus.SubscribeOptions{Prefetch: 4, Backoff: time.Millisecond}, numbers.Handler(func(ctx context.Context, n int) error {
			assert.False(w, busy.Swap(true), "two at once")
			defer busy.Store(false)
			time.Sleep(time.Duration(n%3) * time.Millisecond)
			if n%5 == 0 && eventOf(ctx).Attempt == 1 {
				return errBoom
			}
			return got.put(ctx, n)
		}))
		for _, n := range span(1, 500) {
			w.publish(b, n)
			switch random.IntN(6) {
			case 0:
				s.Pause()
			case 1:
				s.Resume()
			case 2:
				w.subscribe(b, "g", nil, words.Handler(func(context.Context, string) error { return nil })).Close()
			default:
				time.Sleep(time.Duration(random.IntN(4)) * time.Millisecond)
			}
		}
		s.Resume()
		assert.Equal(w, span(1, 500), got.take(500))
		w.finish(b, bus.Remaining{})
	})
}

// A bubble whose goroutines are all blocked, with no timer set, is deadlocked.
// So that is what an idle bus must be, and then the runtime says so.
func TestAnIdleBusWakesNoGoroutine(t *testing.T) {
	assert.Contains(t, runSelf(t, "-test.run=^TestIdleForEver$"), "deadlock: all goroutines in bubble are blocked")
}

func TestIdleForEver(t *testing.T) {
	onlyAsChild(t)
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b, got := w.open(), newInbox[int](w)
		for i := range 1000 {
			w.subscribe(b, fmt.Sprint(i), &bus.SubscribeOptions{MaxWorkers: 1 + i%4}, numbers.Handler(got.put))
		}
		_, err := double.Serve(b, twice, nil)
		require.NoError(w, err)
		_, err = double.Call(w.Context(), b, 1)
		require.NoError(w, err)
		w.publish(b, 1, 2, 3)
		got.take(3000)
		select {}
	})
}

func TestEventsDoNotStartGoroutines(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b, got := w.open(), newInbox[string](w)
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 3}, numbers.Handler(func(ctx context.Context, _ int) error {
			var stack [32]byte
			return got.put(ctx, strings.Fields(string(stack[:runtime.Stack(stack[:], false)]))[1])
		}))
		w.publish(b, span(1, 500)...)
		goroutines := map[string]bool{}
		for _, id := range got.take(500) {
			goroutines[id] = true
		}
		assert.LessOrEqual(w, len(goroutines), 3)
	})
}
