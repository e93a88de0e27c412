package warren_test

import (
	"flag"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warren/warren"
)

// The same cases run every time, unless -rapid.seed asks for others.
func init() { _ = flag.Set("rapid.seed", "1") }

func TestTopicPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern     string
		taken, left []string
	}{
		{"", []string{""}, []string{"a", "."}},
		{"#", []string{"", "a", "a.b", "."}, nil},
		{"*", []string{"a", "*", "#"}, []string{"", "a.b"}},
		{"*.#", []string{"a", "a.b"}, []string{""}},
		{"a.#", []string{"a", "a.b.c"}, []string{"A", "ab", "b.a"}},
		{"#.b", []string{"b", "a.b"}, []string{"b.a"}},
		{"a.*.b", []string{"a..b", "a.x.b"}, []string{"a.b"}},
		{"a..b", []string{"a..b"}, []string{"a.b", "a.x.b"}},
		{"a.b", []string{"a.b"}, []string{"a..b", "a.b.", "a.*", "#"}},
		{"a.#.z", []string{"a.z", "a.z.z", "a.b.c.z"}, []string{"a.z.b"}},
		{"a.#.*.z", []string{"a.b.z"}, []string{"a.z"}},
		{"a.*.c.#", []string{"a.b.c"}, []string{"a.c"}},
		{"a*", []string{"a*"}, []string{"a", "ab"}},
		{"a#", []string{"a#"}, []string{"a", "a.b"}},
		{"##", []string{"##"}, []string{"", "a"}},
	} {
		w := newWorkbench(t)
		x := w.exchange("x", warren.Topic)
		w.bound("q", x, c.pattern)
		for _, key := range c.taken {
			assert.Len(t, x.Route(key, nil), 1, "%q takes %q", c.pattern, key)
		}
		for _, key := range c.left {
			assert.Empty(t, x.Route(key, nil), "%q leaves %q", c.pattern, key)
		}
	}
}

func matchesNaively(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return matchesNaively(pattern[1:], key) || len(key) > 0 && matchesNaively(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && matchesNaively(pattern[1:], key[1:])
}

func TestTrieAgreesWithANaiveMatcherThroughBindsAndUnbinds(t *testing.T) {
	keys := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "", "*", "#", "#"}), 0, 5).
		Filter(func(words []string) bool { return !slices.Equal(words, []string{""}) }) // it would join to no words
	rapid.Check(t, func(rt *rapid.T) {
		w := newWorkbench(t)
		x := w.exchange("x", warren.Topic)
		patterns := map[string][]string{}
		var bindings []*warren.Binding
		for i, pattern := range rapid.SliceOfN(keys, 1, 60).Draw(rt, "patterns") {
			patterns[strconv.Itoa(i)] = pattern
			bindings = append(bindings, must(w.queue(strconv.Itoa(i)).Bind(x, strings.Join(pattern, "."), nil)))
		}
		for i, binding := range bindings {
			key := keys.Draw(rt, "key")
			var want []string
			for name, pattern := range patterns {
				if matchesNaively(pattern, key) {
					want = append(want, name)
				}
			}
			slices.Sort(want)
			require.Equal(rt, want, routedNames(x, strings.Join(key, "."), nil))
			require.NoError(rt, binding.Unbind())
			delete(patterns, strconv.Itoa(i))
		}
	})
}

// A matcher that backtracks would not finish this.
func TestManyHashesAgainstALongKey(t *testing.T) {
	w := newWorkbench(t)
	x := w.exchange("x", warren.Topic)
	w.bound("q", x, strings.Repeat("#.a.", 30)+"z")
	assert.Empty(t, x.Route(strings.Repeat("a.", 127)+"a", nil))
	assert.Len(t, x.Route(strings.Repeat("a.", 127)+"z", nil), 1)
}

func TestAKeyInHeavyUseFollowsEveryBindAndUnbind(t *testing.T) {
	w := newWorkbench(t)
	x, q := w.exchange("x", warren.Topic), w.queue("q")
	w.bound("all", x, "#")
	expect := func(names ...string) {
		for range 2000 {
			require.Equal(t, names, routedNames(x, "a.b", nil))
		}
	}
	expect("all")
	for _, key := range []string{"a.b", "*.b", "a.#"} {
		binding := must(q.Bind(x, key, nil))
		expect("all", "q")
		require.NoError(t, binding.Unbind())
		expect("all")
	}
}

func TestABindCountsAtOnceWhileOthersRouteTheSameKeys(t *testing.T) {
	for _, keys := range []int{1, 100} { // a few keys are sifted, and many are discarded
		w := newWorkbench(t)
		x, q := w.exchange("x", warren.Topic), w.queue("q")
		w.bound("all", x, "#")
		var done atomic.Bool
		var router sync.WaitGroup
		router.Go(func() {
			for i := 0; !done.Load(); i++ {
				x.Route("a."+strconv.Itoa(i%keys), nil)
			}
		})
		for range 100 {
			for i := range 50 * keys {
				x.Route("a."+strconv.Itoa(i%keys), nil)
			}
			binding := must(q.Bind(x, "a.*", nil))
			assert.Len(t, x.Route("a.0", nil), 2)
			assert.NoError(t, binding.Unbind())
			assert.Len(t, x.Route("a.0", nil), 1)
		}
		done.Store(true)
		router.Wait()
	}
}

func TestAKeyThatMatchesSeveralPatternsFollowsTheirBindings(t *testing.T) {
	const publishes = 500
	w := newWorkbench(t)
	x, a, b, c := w.exchange("x", warren.Topic), w.queue("a"), w.queue("b"), w.queue("c")
	expect := func(copies ...int) {
		for range publishes {
			require.NoError(t, x.Publish(t.Context(), "k.l", warren.Message{}))
		}
		for i, q := range []*warren.Queue{a, b, c} {
			assert.Equal(t, copies[i]*publishes, must(q.Purge()), q.Name())
		}
	}
	must(a.Bind(x, "#", nil))
	must(a.Bind(x, "k.*", nil))
	expect(1, 0, 0)
	second := must(b.Bind(x, "k.*", nil))
	expect(1, 1, 0)
	require.NoError(t, second.Unbind())
	third := must(c.Bind(x, "k.*", nil))
	expect(1, 0, 1)
	inner := w.exchange("inner", warren.Fanout)
	must(b.Bind(inner, "", nil))
	must(inner.Bind(x, "#", nil))
	require.NoError(t, third.Unbind())
	expect(1, 1, 0)
}
