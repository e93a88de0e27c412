package warren_test

import (
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// hashedOver returns a consistent-hash exchange with a queue for each weight, named after it.
func hashedOver(b *warren.Broker, args warren.Table, weights ...string) *warren.Exchange {
	x := must(b.DeclareExchange("hash", warren.ConsistentHash, &warren.ExchangeOptions{Args: args}))
	for _, weight := range weights {
		must(must(b.DeclareQueue(weight, nil)).Bind(x, weight, nil))
	}
	return x
}

func TestKeysAreSharedByWeightAndMoveOnlyToANewBinding(t *testing.T) {
	b := newBroker(t)
	x := hashedOver(b, nil, "1", "4")
	homes := func() (names []string, counts map[string]int) {
		counts = map[string]int{}
		for key := range 5000 {
			queues := x.Route(strconv.Itoa(key), nil)
			require.Len(t, queues, 1)
			names = append(names, queues[0].Name())
			counts[queues[0].Name()]++
		}
		return names, counts
	}
	before, counts := homes()
	assert.InDelta(t, 1000, counts["1"], 150)

	hashedOver(b, nil, "5")
	after, counts := homes()
	assert.InDelta(t, 2500, counts["5"], 150)
	for key, home := range after {
		require.Contains(t, []string{before[key], "5"}, home)
	}

	must(must(b.Queue("5")).Delete(nil))
	restored, _ := homes()
	assert.Equal(t, before, restored)
}

func TestAHeaderOrPropertyCanBeHashedInsteadOfTheKey(t *testing.T) {
	for argument, name := range map[string]string{"hash-header": "tenant", "hash-property": "message_id"} {
		b := newBroker(t)
		x := hashedOver(b, warren.Table{argument: name}, "2", "3")
		for i := range 200 {
			id := strconv.Itoa(i % 20)
			m := warren.Message{Body: []byte(id), MessageID: id, Headers: warren.Table{"tenant": id}}
			require.NoError(t, x.Publish(t.Context(), strconv.Itoa(i), m))
		}
		first, second := takeAll(t, must(b.Queue("2"))), takeAll(t, must(b.Queue("3")))
		require.NotEmpty(t, first)
		require.NotEmpty(t, second)
		for _, id := range first {
			require.NotContains(t, second, id)
		}
	}
}

func TestBadWeightsAndHashArgumentsAreRefused(t *testing.T) {
	b, _, q := channelAndQueue(t, nil)
	x := hashedOver(b, nil)
	for _, weight := range []string{"", "heavy", "0", "-1", "1.5"} {
		requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, func() error { return onlyError(q.Bind(x, weight, nil)) })
	}
	for _, args := range []warren.Table{{"hash-property": "type"}, {"hash-property": "message_id", "hash-header": "h"}} {
		requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, func() error {
			return onlyError(b.DeclareExchange("bad", warren.ConsistentHash, &warren.ExchangeOptions{Args: args}))
		})
	}
	assert.ErrorIs(t, x.Publish(t.Context(), "key", text("")), warren.ErrUnroutable)
}

// A ring that was built anew after each change would allocate in proportion to its size.
func TestBindingToAHashExchangeInUseCostsTheSameAtAnySize(t *testing.T) {
	bytesForEachBinding := func(count int) uint64 {
		w := newWorkbench(t)
		x := hashedOver(w.Broker, nil)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		var queues []*warren.Queue
		for range count {
			queues = append(queues, w.bound("", x, "1"))
			require.Len(t, x.Route("key", nil), 1)
		}
		for i, q := range queues {
			require.Contains(t, queues[i:], x.Route("key", nil)[0])
			must(q.Delete(nil))
		}
		runtime.ReadMemStats(&after)
		return (after.TotalAlloc - before.TotalAlloc) / uint64(count)
	}
	assert.Less(t, bytesForEachBinding(2000), 2*bytesForEachBinding(200))
}

func TestKeysStayWhereTheyAreWhenGapsInTheBucketsAreClosed(t *testing.T) {
	w := newWorkbench(t)
	thinned, fresh := w.exchange("thinned", warren.ConsistentHash), w.exchange("fresh", warren.ConsistentHash)
	for i := range 40 {
		w.bound(strconv.Itoa(i), thinned, strconv.Itoa(1+i%3))
	}
	for i := range 40 {
		if name := strconv.Itoa(i); i%5 == 0 {
			w.bound(name, fresh, strconv.Itoa(1+i%3))
		} else {
			must(w.queue(name).Delete(nil))
		}
	}
	for key := range 200 {
		require.Equal(t, routedNames(fresh, strconv.Itoa(key), nil), routedNames(thinned, strconv.Itoa(key), nil))
	}
}

func TestModulusHashIgnoresTheOrderOfBinding(t *testing.T) {
	for _, order := range [][]string{{"a", "b", "c", "d"}, {"d", "b", "a", "c"}} {
		w := newWorkbench(t)
		x := w.exchange("x", warren.ModulusHash)
		assert.Empty(t, x.Route("a", nil))
		for _, name := range order {
			w.bound(name, x, "ignored")
		}
		// Erlang hashes these lists of keys to 53691870, 38220213 and 20875735.
		assert.Equal(t, []string{"c"}, routedNames(x, "a", nil))
		assert.Equal(t, []string{"b"}, routedNames(x, "", nil))
		assert.Equal(t, []string{"d"}, routedNames(x, "a", warren.Table{"CC": []string{"bc"}}))

		must(w.queue("b").Delete(nil))
		assert.Equal(t, []string{"a"}, routedNames(x, "a", nil))
	}
}

func TestRandomSendsEachMessageToOneBinding(t *testing.T) {
	w := newWorkbench(t)
	x := w.exchange("x", warren.Random)
	assert.Empty(t, x.Route("", nil))
	once, thrice := w.bound("once", x, "a"), w.bound("thrice", x, "a", "b", "c")
	for range 2000 {
		require.NoError(t, x.Publish(t.Context(), "z", warren.Message{Headers: warren.Table{"CC": []string{"a", "b"}}}))
	}
	assert.Equal(t, 2000, once.Stats().Ready+thrice.Stats().Ready)
	assert.InDelta(t, 500, once.Stats().Ready, 150)
}
