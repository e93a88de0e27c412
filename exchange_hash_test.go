package warren_test

import (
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
