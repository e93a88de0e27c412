package warren_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestPredeclaredExchangesCanBeRedeclaredButNotDeleted(t *testing.T) {
	w := newWorkbench(t)
	for name, kind := range map[string]warren.ExchangeType{
		"amq.direct": warren.Direct, "amq.fanout": warren.Fanout, "amq.topic": warren.Topic,
		"amq.headers": warren.Headers, "amq.match": warren.Headers,
	} {
		x := must(w.Exchange(name))
		assert.Same(t, x, must(w.DeclareExchange(name, kind, &warren.ExchangeOptions{Durable: true})))
		assertFails(t, x.Delete(nil), warren.ErrAccessRefused, name)
	}
	assertFails(t, failureOf(w.DeclareExchange("amq.mine", warren.Direct, nil)), warren.ErrAccessRefused, "amq.mine")
	assertFails(t, failureOf(w.DeclareQueue("amq.mine", nil)), warren.ErrAccessRefused, "amq.mine")
}

func TestTheDefaultExchangeRoutesByQueueNameAndCannotBeChanged(t *testing.T) {
	w := newWorkbench(t)
	byName, q, x := must(w.Exchange("")), w.queue("q"), w.exchange("x", warren.Direct)
	require.NoError(t, byName.Publish(t.Context(), "q", text("hi")))
	assert.Equal(t, []string{"hi"}, takeAll(t, q))
	assert.ErrorIs(t, byName.Publish(t.Context(), "nobody", text("")), warren.ErrUnroutable)
	for _, err := range []error{
		failureOf(w.DeclareExchange("", warren.Direct, nil)),
		byName.Delete(nil),
		failureOf(q.Bind(byName, "k", nil)),
		failureOf(x.Bind(byName, "k", nil)),
		failureOf(byName.Bind(x, "k", nil)),
	} {
		assertFails(t, err, warren.ErrAccessRefused, "default exchange")
	}
}

func TestADifferentExchangeRedeclareNamesTheField(t *testing.T) {
	w := newWorkbench(t)
	x := w.exchange("x", warren.Topic)
	for name, options := range map[string]*warren.ExchangeOptions{
		"durable": {Durable: true}, "auto_delete": {AutoDelete: true}, "internal": {Internal: true},
		"alternate-exchange": {AlternateExchange: "spare"},
	} {
		assertFails(t, failureOf(w.DeclareExchange("x", warren.Topic, options)), warren.ErrConflict, "'"+name+"'", "'x'")
	}
	assertFails(t, failureOf(w.DeclareExchange("x", warren.Direct, nil)), warren.ErrConflict, "'type'")
	assert.Same(t, x, w.exchange("x", warren.Topic))
}

func TestAnAutoDeleteExchangeGoesWithItsLastBinding(t *testing.T) {
	w := newWorkbench(t)
	options := &warren.ExchangeOptions{AutoDelete: true}
	outer, inner := must(w.DeclareExchange("outer", warren.Fanout, options)), must(w.DeclareExchange("inner", warren.Fanout, options))
	must(inner.Bind(outer, "", nil))
	q := w.bound("q", inner, "a")
	require.NoError(t, must(q.Bind(inner, "b", nil)).Unbind())
	assert.Len(t, outer.Route("", nil), 1)

	must(q.Delete(nil))
	assert.ErrorIs(t, failureOf(w.Exchange("inner")), warren.ErrNotFound)
	assert.ErrorIs(t, failureOf(w.Exchange("outer")), warren.ErrNotFound)
}

func TestAnExchangeHandleMeansOneIncarnation(t *testing.T) {
	w := newWorkbench(t)
	old := w.exchange("x", warren.Fanout)
	q := w.bound("q", old, "")
	assertFails(t, old.Delete(&warren.DeleteOptions{IfUnused: true}), warren.ErrConflict, "in use")
	require.NoError(t, old.Delete(nil))
	current := w.exchange("x", warren.Fanout)
	w.bound("q", current, "")
	for _, err := range []error{
		old.Publish(t.Context(), "", text("")), old.Delete(nil),
		failureOf(q.Bind(old, "", nil)), failureOf(old.Bind(current, "", nil)),
	} {
		assertFails(t, err, warren.ErrNotFound, "exchange 'x'")
	}
	assert.Empty(t, old.Route("", nil))
}
