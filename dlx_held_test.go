package warren_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func atLeastOnce(o warren.QueueOptions) *warren.QueueOptions {
	o.Type, o.Durable, o.Overflow, o.DeadLetterStrategy, o.DeadLetterExchange = warren.Quorum, true, warren.RejectPublish, warren.AtLeastOnce, "dlx"
	return &o
}

func TestAtLeastOnceKeepsALetterUntilItsTargetExists(t *testing.T) {
	for name, declare := range map[string]func(workbench) *warren.Queue{
		"by argument": func(w workbench) *warren.Queue { return must(w.DeclareQueue("q", atLeastOnce(warren.QueueOptions{}))) },
		"by policy": func(w workbench) *warren.Queue {
			require.NoError(w.t, must(w.VirtualHost("/")).SetPolicy(warren.Policy{Name: "p", Pattern: "^q$", Definition: warren.Table{
				"dead-letter-strategy": "at-least-once", "overflow": "reject-publish", "dead-letter-exchange": "dlx",
			}}))
			return must(w.DeclareQueue("q", &warren.QueueOptions{Type: warren.Quorum, Durable: true}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
				q := declare(w)
				var sent []string
				for i := range 40 {
					sent = append(sent, strconv.Itoa(i))
					publish(t, q, sent[i])
					require.NoError(t, get(t, q).Reject())
				}
				must(q.Purge())
				require.NoError(t, w.Restart())
				dead := must(w.DeclareQueue("dead", nil))
				must(dead.Bind(w.exchange("dlx", warren.Fanout), "", nil))
				letPass(3*time.Minute - time.Second)
				assert.Equal(t, 40, q.Stats().DeadLetters)
				letPass(time.Second)
				assert.Equal(t, sent, takeAll(t, dead))
				assert.Empty(t, w.discards())
			})
		})
	}
}

func TestAtLeastOnceTriesAgainOnlyTheTargetsThatRefused(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		dlx := w.exchange("dlx", warren.Fanout)
		roomy, full := w.bound("roomy", dlx, ""), must(w.DeclareQueue("full", &warren.QueueOptions{MaxLength: 1, Overflow: warren.RejectPublish}))
		must(full.Bind(dlx, "", nil))
		q := must(w.DeclareQueue("q", atLeastOnce(warren.QueueOptions{MaxLength: 1, MessageTTL: time.Second})))
		publish(t, full, "in the way")
		publish(t, q, "a", "b")
		letPass(10 * time.Minute)
		assert.ErrorIs(t, q.Publish(t.Context(), text("c")), warren.ErrQueueFull, "held letters count towards the limit")
		for _, next := range []string{"in the way", "a", "b"} {
			assert.Equal(t, []string{next}, takeAll(t, full))
			letPass(3 * time.Minute)
		}
		assert.Equal(t, []string{"a", "b"}, takeAll(t, roomy))
		assert.NoError(t, q.Publish(t.Context(), text("c")))
	})
}

func TestHeldLettersSurviveACrashAsLetters(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Queue) {
		q := must(b.DeclareQueue("work", atLeastOnce(warren.QueueOptions{MessageTTL: time.Minute})))
		publish(t, q, "rejected", "expired")
		require.NoError(t, get(t, q).Reject())
		letPass(2 * time.Minute)

		w := workbench{d.crash().open(t), t}
		assert.Zero(t, must(w.Queue("work")).Stats().Ready)
		dead := w.bound("dead", w.exchange("dlx", warren.Fanout), "")
		letPass(3 * time.Minute)
		for _, reason := range []string{"rejected", "expired"} {
			letter := get(t, dead)
			assert.Equal(t, reason, letter.BodyString())
			assert.Equal(t, reason, letter.Deaths()[0].Reason)
		}
	})
}

func TestRejectingTowardsAMissingExchangeKeepsTheMessage(t *testing.T) {
	var log strings.Builder
	inVirtualTime(t, warren.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(t *testing.T, w workbench) {
		q := must(w.DeclareQueue("q", &warren.QueueOptions{DeadLetterExchange: "dlx"}))
		publish(t, q, "bad", "good")
		d := get(t, q)
		assertFails(t, d.Reject(), warren.ErrNotFound, "'dlx'")
		require.NoError(t, d.Nack())

		var handled []string
		go func() {
			_ = q.Handle(t.Context(), func(_ context.Context, d warren.Delivery) error {
				handled = append(handled, d.BodyString())
				return map[string]error{"bad": errors.New("no")}[d.BodyString()]
			}, &warren.ConsumeOptions{Prefetch: 1})
		}()
		letPass(time.Hour)
		dlx := w.exchange("dlx", warren.Fanout)
		letPass(time.Hour)
		assert.Equal(t, 1, q.Stats().Unacked)
		dead := w.bound("dead", dlx, "")
		letPass(time.Minute)
		assert.Equal(t, []string{"bad", "good"}, handled)
		assert.Equal(t, []string{"bad"}, takeAll(t, dead))

		must(dead.Delete(nil))
		publish(t, q, "bad", "bad")
		synctest.Wait()
		assert.Equal(t, 1, strings.Count(log.String(), "nowhere to go"))
	})
}

func TestTheFirstDeadLetterThatAFullQueueRefusesIsLogged(t *testing.T) {
	var log strings.Builder
	b := openBroker(t, warren.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	dead := must(b.DeclareQueue("dead", &warren.QueueOptions{MaxLength: 1, Overflow: warren.RejectPublish}))
	must(dead.Bind(must(b.Exchange("amq.fanout")), "", nil))
	q := must(b.DeclareQueue("q", &warren.QueueOptions{DeadLetterExchange: "amq.fanout"}))
	publish(t, q, "fits", "refused", "refused too")
	for range 3 {
		require.NoError(t, get(t, q).Reject())
	}
	assert.EqualValues(t, 2, b.Totals().Discards[warren.ReasonRefused])
	assert.Equal(t, 1, strings.Count(log.String(), "nowhere to go"))
	assert.Regexp(t, "queue=q .*dead", log.String())

	must(dead.Delete(nil))
	publish(t, q, "unroutable")
	require.NoError(t, get(t, q).Reject())
	assert.Equal(t, 2, strings.Count(log.String(), "nowhere to go"), "another cause has a line of its own")
}

func TestAFloodOfDeadLettersHoldsUpNobodyElse(t *testing.T) {
	// The Router stands for a flood that takes long: it stops at the first letter.
	entered, proceed := make(chan struct{}), make(chan struct{})
	var once sync.Once
	slow := func(_ *warren.Exchange, _ []string, _ warren.Message, all []*warren.Binding) []*warren.Binding {
		once.Do(func() {
			close(entered)
			<-proceed
		})
		return all
	}
	b := openBroker(t, warren.Options{ExchangeTypes: map[warren.ExchangeType]warren.Router{"x-slow": {Route: slow}}})
	w := workbench{b, t}
	dead := w.bound("dead", w.exchange("dlx", "x-slow"), "")
	q := must(b.DeclareQueue("q", &warren.QueueOptions{DeadLetterExchange: "dlx"}))
	w.fill(q, 3000)
	held := get(t, q)
	trimmed := make(chan error)
	go func() {
		trimmed <- must(b.VirtualHost("/")).SetPolicy(warren.Policy{Name: "p", Pattern: "^q$", Definition: warren.Table{"max-length": 0}})
	}()
	<-entered
	w.queue("unrelated")
	require.NoError(t, held.Reject())
	close(proceed)
	require.NoError(t, <-trimmed)
	assert.Equal(t, 3000, dead.Stats().Ready)
}
