package browsertest

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

// newBusTab has a group "mail" that parks the orders 1 to 3, after a retry each, until
// it is mended, and a group "audit" with no member.
func newBusTab(t *testing.T) (_ *tab, mended *atomic.Bool, handled <-chan int) {
	const paid = bus.Topic[int]("order.paid")
	events, done := must(bus.Open(&bus.Options{Logger: quiet})), make(chan int, 3)
	p := newTabOn(t, newServer(t, events))
	t.Cleanup(func() { _, _ = events.Shutdown(t.Context()) }) // which reports audit's events
	mended = new(atomic.Bool)
	require.NoError(t, events.DeclareGroup(t.Context(), "audit", "order.#"))
	must(paid.Subscribe(events, "mail", func(_ context.Context, order int) error {
		if !mended.Load() {
			return fmt.Errorf("<i>no address</i> for order %d", order)
		}
		done <- order
		return nil
	}, &bus.SubscribeOptions{Attempts: 2}))
	for order := range 3 {
		require.NoError(t, paid.Publish(t.Context(), events, order+1))
	}
	return p, mended, done
}

func TestParkedEventsAreReplayedAndDiscarded(t *testing.T) {
	p, mended, handled := newBusTab(t)
	p.open("bus")
	p.shows(".groups td", `^audit\|order.#\|0\|3\|\d+ s\|0\|0\|mail\|order.paid\|1\|0\|–\|3\|3$`)
	p.click("mail")
	p.shows("summary .alarm", `^<i>no address</i> for order 1\|.*order 2\|.*order 3$`)
	p.screenshot("parked")
	mended.Store(true)
	p.tick(2)
	p.click("Replay chosen")
	p.answer("Replay 1 parked event of the group mail", "Replay")
	p.shows("#notice", "^Replayed 1 event.$")
	assert.Equal(t, 2, <-handled)
	p.click("Discard all")
	p.answer("Discard all parked events, 2 when", "Discard")
	p.shows(".empty", "No event is parked")
	assert.Empty(t, handled)
}

func TestACancelledReplayOfParkedEventsSaysSo(t *testing.T) {
	p, _, _ := newBusTab(t)
	p.open("bus")
	p.shows(".groups .alarm", "^3$")
	p.click("mail")
	p.click("Replay all")
	p.shows("dialog", "Replay all parked events")
	p.freeze(t)
	p.clickOn(labelled("dialog button", "Replay"), 1)
	p.answer("Replay all parked events", "Cancel")
	p.shows("#notice", "^Stopped")
}

func TestTheNewestOfManyParkedEventsCanBeReached(t *testing.T) {
	skipIfShort(t)
	const paid = bus.Topic[int]("order.paid")
	events := must(bus.Open(&bus.Options{Logger: quiet}))
	p := newTabOn(t, newServer(t, events))
	t.Cleanup(func() { _, _ = events.Shutdown(t.Context()) })
	must(paid.Subscribe(events, "mail", func(_ context.Context, order int) error {
		return fmt.Errorf("order %d", order)
	}, &bus.SubscribeOptions{Attempts: 1}))
	for order := range 1002 {
		require.NoError(t, paid.Publish(t.Context(), events, order+1))
	}
	require.NoError(t, events.Broker().Drain(t.Context()))
	p.open("bus", "mail")
	p.click("Last")
	p.showsOnly("summary .alarm", "order 1001", "order 1002")
	p.tick(1)
	p.click("Discard chosen")
	p.answer("Discard 1 parked event", "Discard")
	p.showsOnly("summary .alarm", "order 1002")
}

func TestAStreamShowsItsReadersPlaces(t *testing.T) {
	p, _, _ := newBusTab(t)
	history := must(p.DeclareQueue("history", &warren.QueueOptions{Type: warren.Stream, Durable: true}))
	for i := range 10 {
		p.publish("", "history", fmt.Sprint(i))
	}
	must(history.Consume(t.Context(), &warren.ConsumeOptions{Tag: "report", Prefetch: 1, Start: warren.FromOffset(4)}))
	p.open("bus")
	p.shows(".streams td", `^history\|report at 4, 6 behind\|0\|10$`)
	p.screenshot("bus")
	p.click("history")
	p.shows(".holders td", `^report\|in Go\|4\|1\|1$`)
	p.shows(".chooser .pager span", "^1 to 10 of 10")
	assert.Empty(t, p.texts(".message > input"), "nothing can be taken out of a stream")
	assert.NotContains(t, p.texts("button"), "Purge")
}
