package warren_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestReplaySendsLettersBackWithTheirKeysAndLeavesTheRestUntouched(t *testing.T) {
	for _, kind := range []warren.QueueType{warren.Classic, warren.Quorum} {
		w := newWorkbench(t)
		in, dlx := w.exchange("in", warren.Direct), w.exchange("dlx", warren.Direct)
		dead := must(w.DeclareQueue("dead", &warren.QueueOptions{Type: kind, Durable: true}))
		work := must(w.DeclareQueue("work", &warren.QueueOptions{DeadLetterExchange: "dlx", MaxLength: 2}))
		namesake := w.queue("key")
		must(work.Bind(in, "key", nil))
		must(dead.Bind(dlx, "key", nil))
		publish(t, dead, "requeued", "stranger")
		require.NoError(t, get(t, dead).Nack())
		for _, body := range []string{"a", "b", "c"} {
			require.NoError(t, in.Publish(t.Context(), "key", text(body)))
			require.NoError(t, get(t, work).Reject())
		}
		publish(t, work, "live")

		result := must(dead.Replay(t.Context(), nil))
		assert.Equal(t, []int{1, 4}, []int{result.Replayed, result.Left})
		assert.ErrorIs(t, result.Reason, warren.ErrQueueFull)
		assert.Equal(t, []string{"requeued*", "stranger", "b", "c"}, peekStarred(dead))
		assert.Zero(t, namesake.Stats().Enqueued)

		require.NoError(t, get(t, work).Ack())
		back := get(t, work)
		assert.Equal(t, "in key a", back.Exchange()+" "+back.RoutingKey()+" "+back.BodyString())
		require.NoError(t, back.Reject())
		assert.Equal(t, 2, must(dead.Peek(5))[4].Deaths()[0].Count)

		result = must(dead.Replay(t.Context(), &warren.ReplayOptions{Select: func(d warren.Delivery) bool { return d.BodyString() == "c" }}))
		assert.Equal(t, warren.ReplayResult{Replayed: 1}, result)
		assert.Equal(t, []string{"requeued", "stranger", "b", "a"}, takeAll(t, dead))
	}
}

func TestTwoReplaysAtOnceNeitherReorderNorMiscount(t *testing.T) {
	w := newWorkbench(t)
	work, dead := w.withDeadLetters(warren.QueueOptions{})
	var sent []string
	for i := range 2000 {
		sent = append(sent, strconv.Itoa(i))
		publish(t, work, sent[i])
		require.NoError(t, get(t, work).Reject())
	}
	results := make(chan warren.ReplayResult)
	for range 2 {
		go func() { results <- must(dead.Replay(t.Context(), nil)) }()
	}
	assert.ElementsMatch(t, []warren.ReplayResult{{Replayed: 2000}, {}}, []warren.ReplayResult{<-results, <-results})
	assert.Equal(t, sent, takeAll(t, work))
}
