package warren_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestBindingTwiceMakesOneBinding(t *testing.T) {
	for _, kind := range []warren.ExchangeType{warren.Direct, warren.Fanout, warren.Topic, warren.Headers} {
		w := newWorkbench(t)
		x, q := w.exchange("x", kind), w.queue("q")
		binding := must(q.Bind(x, "k", nil))
		assert.Same(t, binding, must(q.Bind(x, "k", warren.Table{})))
		withArgs := must(q.Bind(x, "k", warren.Table{"x-note": 1}))

		require.NoError(t, binding.Unbind())
		assert.Len(t, x.Route("k", nil), 1, "other arguments make another binding")
		require.NoError(t, withArgs.Unbind())
		assert.Empty(t, x.Route("k", nil))

		must(q.Bind(x, "k", nil))
		assertFails(t, binding.Unbind(), warren.ErrNotFound, "'k'", "'x'", "'q'")
		assert.Len(t, x.Route("k", nil), 1, "an old handle leaves the new binding alone")
	}
}

func TestBindingsGoWithEitherEnd(t *testing.T) {
	w := newWorkbench(t)
	x, middle := w.exchange("x", warren.Fanout), w.exchange("middle", warren.Fanout)
	must(middle.Bind(x, "", nil))
	w.bound("far", middle, "")
	must(w.bound("near", x, "").Delete(nil))
	require.NoError(t, middle.Delete(nil))

	w.queue("near")
	assert.Empty(t, w.exchange("middle", warren.Fanout).Route("", nil))
	assert.Empty(t, x.Route("", nil))
	assert.NoError(t, x.Delete(&warren.DeleteOptions{IfUnused: true}))
}

func TestBindRefusesAnExchangeThatIsNotItsBrokers(t *testing.T) {
	w := newWorkbench(t)
	foreign := newWorkbench(t).exchange("x", warren.Fanout)
	assertFails(t, failureOf(w.queue("q").Bind(foreign, "", nil)), warren.ErrInvalid, "another")
	assertFails(t, failureOf(w.exchange("x", warren.Fanout).Bind(foreign, "", nil)), warren.ErrInvalid, "another")
	assertFails(t, failureOf(w.queue("q").Bind(nil, "", nil)), warren.ErrInvalid, "nil")
	assert.Empty(t, foreign.Route("", nil))
}
