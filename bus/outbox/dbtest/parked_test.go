package dbtest

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

// park starts the relay, and has the group park the numbers.
func (p *process) park(values ...int) {
	p.subscribe("group", &bus.SubscribeOptions{Attempts: 1}, fail)
	p.box.Start()
	p.publish(numbers, values...)
	p.await("parking", func() bool {
		return p.backlog().Parked["group"] == len(values) && int(p.events.Stats().Parked) == len(values)
	})
}

func (w *world) parked(events *bus.Bus) []bus.ParkedEvent {
	parked, err := events.Parked(w.Context(), "group")
	require.NoError(w, err)
	return parked
}

func TestAParkedEventDoesNotKeepAGroupFromAProcessWithOtherHandlers(t *testing.T) {
	onEach(t, func(w *world) {
		a, b := w.newProcess(), w.newProcess()
		a.park(1)
		var got list[int]
		_, err := others.Subscribe(b.events, "group", got.handle, nil)
		require.NoError(w, err)
		b.box.Start()
		b.publish(others, 2)
		w.expect(&got, 2)
	})
}

func TestReplayAtTheStartFindsAllThatWasParked(t *testing.T) {
	onEach(t, func(w *world) {
		p := w.newProcess()
		p.park(upTo(20)...) // more than a first batch
		p.shutDown()
		p = w.newProcess()
		got := p.collect("group")
		p.box.Start()
		count, err := p.events.Replay(w.Context(), "group", nil)
		require.NoError(w, err)
		assert.Equal(w, 20, count)
		w.expect(got, upTo(20)...)
		p.awaitNoRows()
	})
}

func TestOnlyOneProcessReplaysOrDiscardsAParkedEvent(t *testing.T) {
	onEach(t, func(w *world) {
		a, b := w.newProcess(), w.newProcess()
		a.park(1, 2)
		require.NoError(w, b.events.DeclareGroup(w.Context(), "group", "number"))
		first := w.parked(b.events)[0].ID
		count, err := b.events.Discard(w.Context(), "group", func(e bus.ParkedEvent) bool { return e.ID == first })
		require.NoError(w, err)
		assert.Equal(w, 1, count)
		assert.Len(w, w.parked(a.events), 1)

		count, err = a.events.Replay(w.Context(), "group", func(bus.ParkedEvent) bool {
			_, err := b.events.Discard(w.Context(), "group", nil)
			return assert.NoError(w, err)
		})
		require.NoError(w, err)
		assert.Zero(w, count)
		assert.Empty(w, w.parked(a.events))
		assert.Zero(w, w.count("SELECT COUNT(*) FROM outbox_deliveries"))
	})
}

func TestWhatAnotherProcessDiscardsMakesRoomUnderTheParkLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		a, b := w.newProcessWith(bus.Options{ParkLimit: 1}), w.newProcess()
		a.park(1)
		require.NoError(t, b.events.DeclareGroup(t.Context(), "group", "number"))
		_, err := b.events.Discard(t.Context(), "group", nil)
		require.NoError(t, err)
		a.publish(numbers, 2)
		w.await("parking", func() bool { return a.events.Stats().Parked == 2 })
	})
}

// shareBroker gives all later processes one broker in memory, and returns a bus on it with no outbox.
func shareBroker(w *world) *bus.Bus {
	broker := warren.New()
	w.Cleanup(func() { broker.Close() })
	w.transport = func() bus.Transport { return bus.Embedded(broker) }
	other, err := bus.Open(&bus.Options{Transport: w.transport()})
	require.NoError(w, err)
	w.Cleanup(func() { _, _ = other.Shutdown(w.Context()) })
	return other
}

func TestAnotherBusOnTheBrokerFinishesTheRowsThatItHandles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		other := shareBroker(w)
		p := w.newProcess()
		var got list[int]
		_, err := numbers.Subscribe(other, "group", got.handle, nil)
		require.NoError(t, err)
		p.collect("group")
		p.box.Start()
		p.publish(numbers, upTo(100)...)
		p.awaitNoRows()
		assert.NotEmpty(t, got.all())
	})
}

func TestABrokerInMemoryHasOneOutboxAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		other := shareBroker(w)
		p := w.newProcess()
		_, err := outbox.Open(t.Context(), w.db, w.Dialect, other, nil)
		require.ErrorContains(t, err, "another bus on this broker has an outbox")
		p.park(1)
		p.shutDown()

		p = w.newProcess()
		time.Sleep(time.Second)
		assert.Len(t, w.parked(p.events), 1)
		count, err := other.Discard(t.Context(), "group", nil)
		require.NoError(t, err)
		assert.Equal(t, 1, count)
		assert.Empty(t, p.backlog().Parked)
	})
}
