package bus_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

func (w *world) publishWords(b *bus.Bus, values ...int) (texts []string) {
	w.Helper()
	for _, n := range values {
		texts = append(texts, strconv.Itoa(n))
		require.NoError(w, words.Publish(w.Context(), b, strconv.Itoa(n)))
	}
	return texts
}

func TestADroppedHandlerStopsNothingAndLosesNothing(t *testing.T) {
	contract(t, func(w *world) {
		v1 := w.open()
		w.subscribe(v1, "g", nil, words.Handler(ignore), numbers.Handler(ignore))
		w.finish(v1, bus.Remaining{})

		v2 := w.openWith(bus.Options{ParkLimit: 10})
		got, _ := w.listen(v2, "g")
		backlog := w.publishWords(v2, span(1, 60)...)
		w.publish(v2, 1)
		assert.Equal(w, 1, got.next())
		assert.Len(w, w.logged("level="), 1)

		require.NoError(w, v2.RemoveTopic(w.Context(), "g", string(words)))
		require.NoError(w, v2.RemoveTopic(w.Context(), "g", string(words)))
		assert.ErrorIs(w, v2.RemoveTopic(w.Context(), "unknown", string(words)), bus.ErrNotFound)
		w.publishWords(v2, 0)
		info := w.groups(v2)[0]
		assert.Equal(w, []string{"number"}, info.Topics)
		assert.Equal(w, 60, info.SetAside)
		w.finish(v2, bus.Remaining{Waiting: 60})

		v3, gotWords := w.open(), newInbox[string](w)
		require.NoError(w, v3.DeclareGroup(w.Context(), "g", string(words)))
		later := w.publishWords(v3, 61, 62)
		w.subscribe(v3, "g", nil, words.Handler(gotWords.put))
		assert.Equal(w, append(backlog, later...), gotWords.take(62))
		w.finish(v3, bus.Remaining{})
	})
}

func TestInARollingDeployAMemberThatHasTheHandlerGetsTheEvents(t *testing.T) {
	for _, pattern := range []bus.Topic[string]{words, "#.word"} {
		contract(t, func(w *world) {
			old, fresh, got := w.open(), w.open(), newInbox[string](w)
			w.subscribe(old, "g", nil, numbers.Handler(ignore))
			w.subscribe(fresh, "g", nil, numbers.Handler(ignore), pattern.Handler(got.put))
			assert.ElementsMatch(w, w.publishWords(fresh, span(1, 50)...), got.take(50))
			w.awaitLog("set aside")
			assert.Empty(w, w.parked(old, "g"))
		})
	}
}

func TestANarrowerHandlerTakesItsPartOfWhatWasSetAside(t *testing.T) {
	contract(t, func(w *world) {
		b, paid, refunded := w.open(), newInbox[Order](w), newInbox[Order](w)
		require.NoError(w, b.DeclareGroup(w.Context(), "g", "order.*"))
		got, _ := w.listen(b, "g")
		require.NoError(w, OrderRefunded.Publish(w.Context(), b, Order{ID: 1}))
		require.NoError(w, OrderPaid.Publish(w.Context(), b, Order{ID: 2}))
		w.publish(b, 0)
		got.next()
		w.subscribe(b, "g", nil, OrderPaid.Handler(paid.put))
		assert.Equal(w, 2, paid.next().ID)
		w.subscribe(b, "g", nil, OrderRefunded.Handler(refunded.put))
		assert.Equal(w, 1, refunded.next().ID)

		require.NoError(w, b.DeleteGroup(w.Context(), "g"))
		assert.Empty(w, w.groups(b))
		w.finish(b, bus.Remaining{})
	})
}

func TestARenamedGroupIsListedAndCounted(t *testing.T) {
	contract(t, func(w *world) {
		v1 := w.open()
		w.subscribe(v1, "old", nil, words.Handler(ignore), numbers.Handler(ignore))
		w.finish(v1, bus.Remaining{})

		v2, running := w.open(), newGate(w)
		w.subscribe(v2, "new", nil, numbers.Handler(running.hold))
		w.listen(v2, "")
		w.publish(v2, 1, 2, 3)
		w.eventually("the events to age", func() bool { return w.groups(v2)[0].Oldest > 0 })
		for range 3 { // looking does not disturb the order
			groups := w.groups(v2)
			for i := range groups {
				assert.Positive(w, groups[i].Oldest)
				groups[i].Oldest = 0
			}
			assert.Equal(w, []bus.GroupInfo{
				{Name: "new", Topics: []string{"number"}, Members: 1, Waiting: 3},
				{Name: "old", Topics: []string{"number", "word"}, Waiting: 3},
			}, groups)
		}
		running.open()
		running.take(3)
		remaining, err := v2.Shutdown(w.Context())
		require.NoError(w, err)
		assert.Equal(w, bus.Remaining{Unattended: 3}, remaining)
		assert.Contains(w, w.awaitLog("has no member"), "group=old")

		got, _ := w.listen(w.open(), "old")
		assert.Equal(w, span(1, 3), got.take(3))
	})
}

func TestAGroupThatGrowsWithNoMemberIsLoggedEachTimeThatItHasDoubled(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b := w.open()
		require.NoError(w, b.DeclareGroup(w.Context(), "old", string(numbers)))
		w.listen(b, "new")
		for range 10 {
			w.publish(b, 1)
			time.Sleep(time.Minute)
		}
		lines := w.logged("has no member")
		require.Len(w, lines, 4)
		assert.Contains(w, lines[3], "group=old waiting=8")
	})
}

func TestWireStartsNoHandlerUntilAllHaveSubscribed(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.open(), newInbox[string](w)
		require.NoError(w, b.DeclareGroup(w.Context(), "first", string(numbers)))
		w.publish(b, 1)
		require.NoError(w, b.Wire(func() error {
			w.subscribe(b, "first", nil, numbers.Handler(func(ctx context.Context, _ int) error { return words.Publish(ctx, b, "follow-up") }))
			time.Sleep(100 * time.Millisecond)
			w.subscribe(b, "second", nil, words.Handler(got.put))
			return nil
		}))
		assert.Equal(w, "follow-up", got.next())
	})
}

func TestAfterWireHasFailedNothingIsHandled(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b := w.open()
		assert.ErrorIs(w, b.Wire(func() error {
			w.listen(b, "g")
			return errBoom
		}), errBoom)
		w.publish(b, 1)
		time.Sleep(time.Second)
		w.finish(b, bus.Remaining{Waiting: 1})
	})
}

func TestRunningHandlersCanCallDuringShutdown(t *testing.T) {
	contract(t, func(w *world) {
		b, running, results := w.open(), newGate(w), newInbox[error](w)
		twiceLater := func(ctx context.Context, n int) (int, error) {
			_ = running.hold(ctx, n)
			time.Sleep(time.Duration(n) * 100 * time.Millisecond)
			reply, err := double.Call(ctx, b, n)
			return reply, results.put(ctx, err)
		}
		outer := bus.Method[int, int]("outer")
		w.serve(b, 0, twice)
		_, err := outer.Serve(b, twiceLater, nil)
		require.NoError(w, err)
		w.subscribe(b, "saga", nil, numbers.Handler(func(ctx context.Context, n int) error {
			_, err := twiceLater(ctx, n)
			return err
		}))
		w.publish(b, 1)
		replies := make(chan int, 1)
		go func(caller *bus.Bus) {
			reply, err := outer.Call(w.Context(), caller, 4)
			assert.NoError(w, err)
			replies <- reply
		}(w.open())
		running.take(2)
		running.open()
		w.finish(b, bus.Remaining{})
		assert.Equal(w, []error{nil, nil}, results.take(2))
		assert.Equal(w, 8, receive(w, replies))
	})
}

func TestAnExclusiveGroupKeepsItsOrderBetweenProcesses(t *testing.T) {
	contract(t, func(w *world) {
		got, publisher := newInbox[int](w), w.open()
		var busy [10]atomic.Bool
		start := func() *bus.Subscription {
			return w.subscribe(w.open(), "g", &bus.SubscribeOptions{Workers: 4, Exclusive: true}, numbers.KeyedHandler(lastDigit, func(ctx context.Context, n int) error {
				assert.False(w, busy[n%10].Swap(true), "two of one key at once")
				defer busy[n%10].Store(false)
				time.Sleep(time.Duration(n%7) * time.Millisecond)
				return got.put(ctx, n)
			}))
		}
		members := []*bus.Subscription{start(), start()}
		var all []int
		for round := range 3 {
			w.publish(publisher, span(100*round, 100*round+99)...)
			all = append(all, got.take(50)...)
			members = append(members, start())
			members[round].Close()
		}
		assert.Equal(w, byLastDigit(span(0, 299)), byLastDigit(append(all, got.take(150)...)))
	})
}

func TestAMemberThatLeavesHandsItsEventsOverInOrder(t *testing.T) {
	contract(t, func(w *world) {
		b, running := w.open(), newGate(w)
		s := w.subscribe(b, "g", &bus.SubscribeOptions{Prefetch: 200}, numbers.Handler(func(ctx context.Context, n int) error {
			_ = running.hold(ctx, n)
			return errBoom
		}))
		w.publish(b, span(1, 300)...)
		running.next()
		s.Close()
		running.open()
		for range 3 { // each fetches only a part of what has gone back
			s = w.subscribe(b, "g", &bus.SubscribeOptions{Prefetch: 2, Backoff: time.Hour}, numbers.Handler(func(ctx context.Context, n int) error {
				_ = running.put(ctx, n)
				return errBoom
			}))
			assert.Equal(w, 1, running.next())
			s.Close()
		}
		got, _ := w.listen(b, "g")
		assert.Equal(w, span(1, 300), got.take(300))
	})
}

func TestAnEventWhoseFieldHasChangedItsTypeKeepsItsKey(t *testing.T) {
	type before struct{ Amount, Order string }
	type after struct {
		Amount int
		Order  string
	}
	contract(t, func(w *world) {
		b, got := w.open(), newInbox[after](w)
		w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 2, HoldKey: true},
			bus.Topic[after]("order.*").KeyedHandler(func(e after) string { return e.Order }, got.put))
		require.NoError(w, bus.Topic[before]("order.paid").Publish(w.Context(), b, before{"5", "a"}))
		w.awaitLog("event parked")
		for _, order := range []string{"a", "b", "b", "b"} {
			require.NoError(w, bus.Topic[after]("order.refunded").Publish(w.Context(), b, after{5, order}))
		}
		assert.Equal(w, []after{{5, "b"}, {5, "b"}, {5, "b"}}, got.take(3))
		w.eventually("the discard", func() bool { // the log line comes just before the event is held
			count, err := b.Discard(w.Context(), "g", nil)
			require.NoError(w, err)
			return count == 1
		})
		assert.Equal(w, after{5, "a"}, got.next())
	})
}
