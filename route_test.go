package warren_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestDirectMatchesTheWholeKeyAndFanoutAnyKey(t *testing.T) {
	w := newWorkbench(t)
	direct, fanout := w.exchange("direct", warren.Direct), w.exchange("fanout", warren.Fanout)
	for _, x := range []*warren.Exchange{direct, fanout} {
		w.bound("a", x, "red", "#")
		w.bound("b", x, "red", "")
	}
	assert.Equal(t, []string{"a", "b"}, routedNames(direct, "red", nil))
	assert.Equal(t, []string{"b"}, routedNames(direct, "", nil))
	assert.Empty(t, routedNames(direct, "Red", nil))
	assert.Equal(t, []string{"a", "b"}, routedNames(fanout, "blue", nil))
	assert.Zero(t, w.queue("a").Stats().Enqueued, "Route is a dry run")
}

func TestEachQueueGetsOneCopyHoweverManyBindingsMatch(t *testing.T) {
	for _, count := range []int{1, 2, 40} {
		w := newWorkbench(t)
		x := w.exchange("x", warren.Topic)
		var queues []*warren.Queue
		for i := range count {
			queues = append(queues, w.bound(strconv.Itoa(i), x, "#", "a.*", "a.b", "#.#"))
		}
		require.NoError(t, x.Publish(t.Context(), "a.b", text("once")))
		for _, q := range queues {
			assert.Equal(t, []string{"once"}, takeAll(t, q))
		}
	}
}

func TestAnUnroutableMessageIsAnErrorUnlessOptional(t *testing.T) {
	w := newWorkbench(t)
	x := w.exchange("orders", warren.Direct)
	assertFails(t, x.Publish(t.Context(), "lost", text("")), warren.ErrUnroutable, "'orders'", "'lost'")
	assert.NoError(t, x.Publish(t.Context(), "lost", warren.Message{Optional: true}))
	assert.Equal(t, map[warren.Reason]uint64{warren.ReasonUnroutable: 2}, w.discards())
}

func TestBoundExchangesMatchTheOriginalKeyEvenInACycle(t *testing.T) {
	w := newWorkbench(t)
	front := w.exchange("front", warren.Topic)
	back := must(w.DeclareExchange("back", warren.Direct, &warren.ExchangeOptions{Internal: true}))
	must(back.Bind(front, "a.*", nil))
	must(front.Bind(back, "a.b", nil))
	must(front.Bind(front, "#", nil))
	near, far := w.bound("near", front, "#"), w.bound("far", back, "a.b", "z")

	for _, key := range []string{"a.b", "a.c", "z"} {
		require.NoError(t, front.Publish(t.Context(), key, text(key)))
	}
	assertFails(t, back.Publish(t.Context(), "z", text("")), warren.ErrAccessRefused, "internal", "'back'")
	assert.Equal(t, []string{"a.b", "a.c", "z"}, takeAll(t, near))
	d := get(t, far)
	assert.Equal(t, []string{"front", "a.b"}, []string{d.Exchange(), d.RoutingKey()})
	assert.Zero(t, far.Stats().Ready)
	assert.Equal(t, []string{"far"}, routedNames(back, "z", nil), "an internal exchange can be asked")
}

func TestAnAlternateExchangeTakesOnlyWhatWasNotRouted(t *testing.T) {
	w := newWorkbench(t)
	x := must(w.DeclareExchange("x", warren.Direct, &warren.ExchangeOptions{AlternateExchange: "spare"}))
	w.bound("known", x, "known")
	assert.ErrorIs(t, x.Publish(t.Context(), "odd", text("")), warren.ErrUnroutable, "the alternate is missing")

	spare := must(w.DeclareExchange("spare", warren.Fanout, &warren.ExchangeOptions{AlternateExchange: "x"}))
	assert.ErrorIs(t, x.Publish(t.Context(), "odd", text("")), warren.ErrUnroutable, "the alternates form a loop")

	rest := w.bound("rest", spare, "")
	assert.Equal(t, []string{"known"}, routedNames(x, "known", nil))
	assert.Equal(t, []string{"known"}, routedNames(x, "odd", warren.Table{"CC": []string{"known"}}))
	require.NoError(t, x.Publish(t.Context(), "odd", text("")))
	d := get(t, rest)
	assert.Equal(t, []string{"x", "odd"}, []string{d.Exchange(), d.RoutingKey()})
}

func TestCCAndBCCAreFurtherKeysAndBCCIsHidden(t *testing.T) {
	w := newWorkbench(t)
	queues := []*warren.Queue{w.queue("to"), w.queue("cc"), w.queue("bcc")}
	headers := warren.Table{"CC": []string{"cc", "to"}, "BCC": []any{"bcc", "cc", 7}}
	require.NoError(t, queues[0].Publish(t.Context(), warren.Message{Headers: headers}))
	for _, q := range queues {
		d := get(t, q)
		assert.Equal(t, "to", d.RoutingKey())
		assert.Equal(t, warren.Table{"CC": []any{"cc", "to"}}, d.Headers())
		assert.Zero(t, q.Stats().Ready)
	}
	assert.Contains(t, headers, "BCC", "the publisher's map is left alone")
}

func TestAWalkNeverWritesToTheListOfABindingSet(t *testing.T) {
	w := newWorkbench(t)
	x := w.exchange("x", warren.Direct)
	for _, name := range []string{"a", "b", "c"} {
		w.bound(name, x, "shared")
	}
	w.bound("d", x, "other")
	w.bound("a", x, "other")
	for range 2 {
		assert.Equal(t, []string{"a", "b", "c", "d"}, routedNames(x, "shared", warren.Table{"CC": []string{"other"}}))
		assert.Equal(t, []string{"a", "b", "c"}, routedNames(x, "shared", nil))
		clear(x.Route("shared", nil))
	}
}

func TestTheResultsOfRouteAreTheCallersOwn(t *testing.T) {
	w := newWorkbench(t)
	x := w.exchange("x", warren.Direct)
	a, b := w.bound("a", x, "a"), w.bound("b", x, "b")
	first, second := x.Route("a", nil), x.Route("b", nil)
	assert.Equal(t, []*warren.Queue{a, a}, append(first, a))
	assert.Equal(t, []*warren.Queue{b}, second)
}
