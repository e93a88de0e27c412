package dbtest

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

func fail(context.Context, int) error { return errBoom }

func TestARowStaysUntilItsGroupIsDoneAndOnlyThatGroupGetsItAgain(t *testing.T) {
	for name, options := range map[string]bus.SubscribeOptions{
		"in order": {Backoff: time.Hour}, "letting pass": {Backoff: time.Hour, LetPass: true},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(w *world) {
				p := w.newProcess()
				quick := p.collect("quick")
				p.subscribe("failing", &options, fail)
				p.box.Start()
				p.publish(numbers, 1, 2)
				w.expect(quick, 1, 2)
				w.await("a retry", func() bool { return p.events.Stats().Retried > 0 })
				p.shutDown() // which neither waits for the retry, nor parks it, nor reports a loss
				assert.Equal(w, map[string]int{"failing": 2}, p.backlog().Waiting)
				assert.Empty(w, p.backlog().Parked)

				p = w.newProcess()
				quick, mended := p.collect("quick"), p.collect("failing")
				p.box.Start()
				p.publish(numbers, 3)
				w.expect(mended, 1, 2, 3)
				w.expect(quick, 3)
				p.awaitNoRows()
			})
		})
	}
}

func TestARetriedEventsRowGoesWhenItSucceeds(t *testing.T) {
	onEach(t, func(w *world) {
		p := w.newProcess()
		var got list[int]
		p.subscribe("group", &bus.SubscribeOptions{Workers: 2, Backoff: time.Millisecond}, func(ctx context.Context, n int) error {
			if e, _ := bus.EventFrom(ctx); e.Attempt < 3 {
				return errBoom
			}
			return got.handle(ctx, n)
		})
		p.box.Start()
		p.publish(numbers, 1)
		w.expect(&got, 1)
		p.awaitNoRows()
	})
}

func TestParkedEventsAreStillParkedAfterARestart(t *testing.T) {
	onEach(t, func(w *world) {
		p := w.newProcess()
		p.subscribe("group", &bus.SubscribeOptions{Attempts: 2, Backoff: time.Millisecond}, fail)
		p.box.Start()
		p.publish(numbers, 1, 2)
		w.await("parking", func() bool { return p.backlog().Parked["group"] == 2 })
		p.shutDown()

		p = w.newProcess()
		got := p.collect("group")
		p.box.Start()
		p.publish(numbers, 3)
		w.expect(got, 3)
		parked, err := p.events.Parked(w.Context(), "group")
		require.NoError(w, err)
		require.Len(w, parked, 2)
		assert.Equal(w, "boom", parked[0].Error)
		assert.Equal(w, 2, parked[0].Attempt)

		_, err = p.events.Discard(w.Context(), "group", func(e bus.ParkedEvent) bool { return e.ID == parked[0].ID })
		require.NoError(w, err)
		_, err = p.events.Replay(w.Context(), "group", nil)
		require.NoError(w, err)
		w.expect(got, 3, 2)
		p.awaitNoRows()
	})
}

func TestDiscardingAnEventThatHoldsItsKeyDeletesItsRow(t *testing.T) {
	onEach(t, func(w *world) {
		p := w.newProcess()
		p.subscribe("group", &bus.SubscribeOptions{Attempts: 1, HoldKey: true}, fail)
		p.box.Start()
		p.publish(numbers, 1)
		w.await("the discard", func() bool {
			count, err := p.events.Discard(w.Context(), "group", nil)
			require.NoError(w, err)
			return count == 1
		})
		p.awaitNoRows()
	})
}

func TestAGroupKeepsCollectingWhileNoProcessHasSubscribed(t *testing.T) {
	onEach(t, func(w *world) {
		web := w.newProcess()
		web.box.Start()
		web.publish(numbers, 1) // before there has ever been a group

		worker := w.newProcess()
		got := worker.collect("group")
		worker.box.Start()
		w.expect(got, 1)
		worker.shutDown()

		web.publish(numbers, 2)
		w.await("the group's row", func() bool { return web.backlog().Waiting["group"] == 1 })
		worker = w.newProcess()
		worker.box.Start() // too early
		w.expect(worker.collect("group"), 2)
	})
}

func TestEventsWaitForAReleaseThatHasTheirHandler(t *testing.T) {
	onEach(t, func(w *world) {
		p := w.newProcess()
		require.NoError(w, p.events.DeclareGroup(w.Context(), "group", "#"))
		got := p.collect("group")
		p.box.Start()
		p.publish(others, upTo(50)...)
		p.publish(numbers, 7)
		w.expect(got, 7)

		var late list[int]
		_, err := others.Subscribe(p.events, "group", late.handle, nil)
		require.NoError(w, err)
		w.expect(&late, upTo(50)...)
		w.expect(got, 7)
		p.awaitNoRows()
	})
}

func TestRemoveTopicAndDeleteGroupReachTheDatabase(t *testing.T) {
	onEach(t, func(w *world) {
		p, ctx := w.newProcess(), w.Context()
		require.NoError(w, p.events.DeclareGroup(ctx, "old", "number", "other"))
		require.NoError(w, p.events.DeclareGroup(ctx, "OLD", "other"))
		require.NoError(w, p.events.RemoveTopic(ctx, "old", "other"))
		p.box.Start()
		p.publish(others, 1, 2)
		p.publish(numbers, 3)
		w.await("the rows", func() bool { return p.backlog().Unsent == 0 })
		p.shutDown()
		assert.Equal(w, map[string]int{"old": 1, "OLD": 2}, p.backlog().Waiting)

		p = w.newProcess()
		require.NoError(w, p.events.DeleteGroup(ctx, "old"))
		p.box.Start()
		p.publish(numbers, 4)
		w.await("the rows", func() bool { return p.backlog().Unsent == 0 })
		assert.Equal(w, map[string]int{"OLD": 2}, p.backlog().Waiting)
	})
}

func TestADurableBusTakesOverTheRowsOfOneInMemory(t *testing.T) {
	onEach(t, func(w *world) {
		p := w.newProcess()
		require.NoError(w, p.events.DeclareGroup(w.Context(), "group", "number"))
		p.box.Start()
		p.publish(numbers, 1, 2)
		w.await("the rows", func() bool { return p.backlog().Waiting["group"] == 2 })
		p.shutDown()

		useKit(w)
		p = w.newProcess()
		got := p.collect("group")
		p.box.Start()
		w.expect(got, 1, 2)
		p.awaitNoRows()
	})
}

func TestAStuckGroupsBacklogStaysInTheDatabaseAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		p := w.newProcess()
		var stuck list[int]
		var mended atomic.Bool
		p.subscribe("stuck", nil, func(ctx context.Context, n int) error {
			if !mended.Load() {
				return errBoom
			}
			return stuck.handle(ctx, n)
		})
		healthy := p.collect("healthy")
		p.box.Start()
		p.publish(numbers, upTo(4000)...)
		w.expect(healthy, upTo(4000)...)
		queue, err := p.events.Broker().Queue("bus.group.stuck")
		require.NoError(t, err)
		assert.Less(t, queue.Stats().Ready, 2000)
		assert.Equal(t, 4000, p.groups()[1].Waiting)
		mended.Store(true)
		w.expect(&stuck, upTo(4000)...)
	})
}

func TestABacklogLargerThanTheMemoryLimitArrivesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		broker, err := warren.Open(&warren.Options{MemoryLimit: 64 << 10})
		require.NoError(t, err)
		t.Cleanup(func() { broker.Close() })
		w.transport = func() bus.Transport { return bus.Embedded(broker) }
		p := w.newProcess()
		var got list[int]
		p.subscribe("group", nil, func(ctx context.Context, n int) error {
			time.Sleep(time.Millisecond)
			return got.handle(ctx, n)
		})
		p.publish(numbers, upTo(3000)...)
		p.box.Start()
		w.expect(&got, upTo(3000)...)
	})
}

func TestShutdownFinishesWhatIsOnlyInMemoryAndLeavesTheRows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		p := w.newProcess()
		var got list[int]
		p.subscribe("group", nil, func(ctx context.Context, n int) error {
			time.Sleep(time.Second)
			return got.handle(ctx, n)
		})
		p.box.Start()
		p.publish(numbers, 1, 2, 3)
		time.Sleep(500 * time.Millisecond)
		require.NoError(t, numbers.Publish(t.Context(), p.events, 100))
		p.shutDown()
		assert.Equal(t, []int{1, 100}, got.all())
		p.publish(numbers, 4)

		p = w.newProcess()
		next := p.collect("group")
		p.box.Start()
		time.Sleep(100 * time.Millisecond) // far less than a lease
		assert.Equal(t, []int{2, 3, 4}, next.all())
	})
}

func TestShutdownDoesNotWaitForTheRateOfTheRowsThatItLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		p := w.newProcess()
		var got list[int]
		p.subscribe("group", &bus.SubscribeOptions{Rate: 0.1}, got.handle)
		p.box.Start()
		p.publish(numbers, upTo(10)...)
		w.expect(&got, 0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := p.events.Shutdown(ctx)
		require.NoError(t, err)
		assert.Equal(t, []int{0}, got.all())
		assert.Equal(t, map[string]int{"group": 9}, p.backlog().Waiting)
	})
}

func TestAGroupWhoseEventsAllWaitForARetryLeavesRoomForTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		broker, err := warren.Open(&warren.Options{MemoryLimit: 32 << 10})
		require.NoError(t, err)
		t.Cleanup(func() { broker.Close() })
		w.transport = func() bus.Transport { return bus.Embedded(broker) }
		p, mended := w.newProcess(), time.Now().Add(3*time.Second)
		var late list[int]
		_, err = others.Subscribe(p.events, "failing", func(ctx context.Context, n int) error {
			if time.Now().Before(mended) {
				return bus.RetryAfter(errBoom, time.Until(mended))
			}
			return late.handle(ctx, n)
		}, &bus.SubscribeOptions{Workers: 2})
		require.NoError(t, err)
		got := p.collect("healthy")
		p.box.Start()
		p.publish(others, upTo(200)...)
		time.Sleep(time.Second)
		p.publish(numbers, upTo(10)...)
		time.Sleep(time.Second)
		assert.Equal(t, upTo(10), got.all())
		assert.True(t, w.logged("filling the broker"))
		time.Sleep(time.Until(mended))
		p.awaitNoRows()
		assert.ElementsMatch(t, upTo(200), late.all())
	})
}
