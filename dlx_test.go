package warren_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestARejectedMessageGetsRabbitMQsDeathHeaders(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		work, dead := w.withDeadLetters(warren.QueueOptions{})
		x, now := w.exchange("x", warren.Direct), time.Unix(time.Now().Unix(), 0)
		must(work.Bind(x, "key", nil))
		require.NoError(t, x.Publish(t.Context(), "key", warren.Message{Body: []byte("a"), AppID: "app", Headers: warren.Table{"own": true}}))
		require.NoError(t, get(t, work).Nack())
		require.NoError(t, get(t, work).Reject())

		d := get(t, dead)
		assert.Equal(t, []any{"dlx", "key", false}, []any{d.Exchange(), d.RoutingKey(), d.Redelivered()})
		assert.Equal(t, warren.Message{Body: []byte("a"), AppID: "app", Headers: warren.Table{
			"own": true,
			"x-death": []any{warren.Table{
				"queue": "work", "reason": "rejected", "exchange": "x", "routing-keys": []any{"key"}, "count": int64(1), "time": now,
			}},
			"x-first-death-queue": "work", "x-first-death-reason": "rejected", "x-first-death-exchange": "x",
			"x-last-death-queue": "work", "x-last-death-reason": "rejected", "x-last-death-exchange": "x",
		}}, d.Message())
		assert.Equal(t, []warren.Death{{Queue: "work", Reason: "rejected", Count: 1, Time: now, Exchange: "x", RoutingKeys: []string{"key"}}}, d.Deaths())
	})
}

func TestADeadLetterKeyReplacesAllTheMessagesKeys(t *testing.T) {
	for key, want := range map[string][]string{"": {"bcc", "cc", "work"}, "new": {"new"}} {
		w := newWorkbench(t)
		dlx := w.exchange("dlx", warren.Direct)
		work := must(w.DeclareQueue("work", &warren.QueueOptions{DeadLetterExchange: "dlx", DeadLetterRoutingKey: key}))
		require.NoError(t, work.Publish(t.Context(), warren.Message{Headers: warren.Table{"CC": []string{"cc"}, "BCC": []string{"bcc"}}}))
		var reached []string
		keys := []string{"bcc", "cc", "new", "work"}
		for _, key := range keys {
			w.bound("dead "+key, dlx, key)
		}
		require.NoError(t, get(t, work).Reject())
		for _, key := range keys {
			if d, ok, _ := w.queue("dead " + key).Get(); ok {
				reached = append(reached, key)
				assert.Equal(t, []string{"work", "cc"}, d.Deaths()[0].RoutingKeys)
				assert.Contains(t, d.Headers(), "CC")
			}
		}
		assert.Equal(t, want, reached)
	}
}

func TestARetryLoopCountsItsRounds(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		work := w.forwarding("work", "wait", warren.QueueOptions{})
		w.forwarding("wait", "work", warren.QueueOptions{MessageTTL: time.Minute})
		publish(t, work, "a")
		for range 5 {
			require.NoError(t, get(t, work).Reject())
			letPass(time.Minute)
		}
		d := get(t, work)
		var history []string
		for _, death := range d.Deaths() {
			history = append(history, fmt.Sprint(death.Queue, " ", death.Reason, " ", death.Count))
		}
		assert.Equal(t, []string{"wait expired 5", "work rejected 5"}, history)
		assert.Subset(t, d.Headers(), warren.Table{"x-first-death-queue": "work", "x-last-death-queue": "wait"})
	})
}

func TestAPublishersOwnDeathHeaderIsNotContinued(t *testing.T) {
	work, dead := newWorkbench(t).withDeadLetters(warren.QueueOptions{})
	m := warren.Message{Headers: warren.Table{"x-death": "nonsense"}}
	for range 2 {
		require.NoError(t, work.Publish(t.Context(), m))
		require.NoError(t, get(t, work).Reject())
		d := get(t, dead)
		require.Len(t, d.Deaths(), 1)
		assert.Equal(t, 1, d.Deaths()[0].Count)
		m = d.Message()
	}
}

func TestACycleWithNoRejectionIsCut(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		brief := warren.QueueOptions{MessageTTL: time.Second}
		work, dead := w.withDeadLetters(brief)
		must(work.Bind(must(w.Exchange("dlx")), "", nil))
		publish(t, work, "once")
		w.forwarding("b", "a", brief)
		publish(t, w.forwarding("a", "b", brief), "dropped")
		letPass(time.Hour)
		assert.Equal(t, []string{"once"}, takeAll(t, dead))
		assert.EqualValues(t, 1, work.Stats().Enqueued)
		assert.Equal(t, map[warren.Reason]uint64{warren.ReasonCycle: 1}, w.discards())
	})
}

func TestDeadLettersWithNowhereToGoAreCounted(t *testing.T) {
	w := newWorkbench(t)
	plain, work := w.queue("plain"), must(w.DeclareQueue("work", &warren.QueueOptions{DeadLetterExchange: "dlx"}))
	publish(t, plain, "no exchange named")
	publish(t, work, "no exchange", "no binding", "kept")
	require.NoError(t, get(t, plain).Reject())
	ch := trustedChannel(w.Broker)
	d, _, _, err := ch.Get("work", false)
	require.NoError(t, errors.Join(err, d.Reject()))
	dlx := w.exchange("dlx", warren.Fanout)
	require.NoError(t, get(t, work).Reject())
	dead := w.bound("dead", dlx, "")
	require.NoError(t, get(t, work).Reject())
	assert.Equal(t, []string{"kept"}, takeAll(t, dead))
	assert.Equal(t, map[warren.Reason]uint64{warren.ReasonRejected: 1, warren.ReasonNoDeadLetterRoute: 2}, w.discards())
}

func TestQueuesThatOverflowIntoEachOtherDoNotDeadlock(t *testing.T) {
	w := newWorkbench(t)
	short := warren.QueueOptions{MaxLength: 3}
	a, b := w.forwarding("a", "b", short), w.forwarding("b", "a", short)
	var publishers sync.WaitGroup
	for _, q := range []*warren.Queue{a, b, a, b} {
		publishers.Go(func() {
			for range 500 {
				assert.NoError(t, q.Publish(t.Context(), text("")))
			}
		})
	}
	publishers.Wait()
	assert.Equal(t, 6, a.Stats().Ready+b.Stats().Ready)
	assert.Equal(t, map[warren.Reason]uint64{warren.ReasonCycle: 2000 - 6}, w.discards())
}

// Each death repeats the CC keys, so here the history outgrows what a publisher may send.
func TestALongHistoryIsKeptAndStillCutsACycle(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		for name, next := range map[string]string{"a": "b", "b": "c", "c": "b"} {
			q := must(w.DeclareQueue(name, &warren.QueueOptions{MessageTTL: time.Second, DeadLetterExchange: next}))
			must(q.Bind(w.exchange(name, warren.Fanout), "", nil))
		}
		keys := slices.Repeat([]string{strings.Repeat("k", 250)}, 300)
		require.NoError(t, must(w.Exchange("a")).Publish(t.Context(), "", warren.Message{Headers: warren.Table{"CC": keys}}))
		letPass(time.Minute)
		assert.Equal(t, map[warren.Reason]uint64{warren.ReasonCycle: 1}, w.discards())
	})
}
