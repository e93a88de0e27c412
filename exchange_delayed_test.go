package warren_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// delayingFor declares a delaying fanout exchange, and binds q to it.
func delayingFor(b *warren.Broker, q *warren.Queue) *warren.Exchange {
	x := must(b.DeclareExchange("later", warren.Fanout, &warren.ExchangeOptions{Delayed: true}))
	must(q.Bind(x, "", nil))
	return x
}

func TestDelayedMessagesArriveWhenTheyAreDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, q := channelAndQueue(t, nil)
		x, start := delayingFor(b, q), time.Now()
		for _, m := range []warren.Message{
			{Body: []byte("a"), Delay: 30 * time.Second},
			{Body: []byte("b"), Headers: warren.Table{"x-delay": int32(5000)}},
			{Body: []byte("c"), Headers: warren.Table{"x-delay": "10000"}},
			{Body: []byte("d"), Delay: 10 * time.Second},
			{Body: []byte("e"), Headers: warren.Table{"x-delay": -1}},
			{Body: []byte("f")},
		} {
			require.NoError(t, x.Publish(t.Context(), "", m))
		}
		assert.Equal(t, 4, x.Info().Delayed)

		for _, want := range []string{"e 0s", "f 0s", "b 5s", "c 10s", "d 10s", "a 30s"} {
			body := must(q.Next(t.Context())).BodyString()
			assert.Equal(t, want, body+" "+time.Since(start).String())
		}
	})
}

func TestADelayedMessageIsRoutedByTheBindingsOfWhenItIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, q := channelAndQueue(t, nil)
		x := must(b.DeclareExchange("x", "x-delayed-message", &warren.ExchangeOptions{Args: warren.Table{"x-delayed-type": "topic"}}))
		assert.Same(t, x, must(b.DeclareExchange("x", warren.Topic, &warren.ExchangeOptions{Delayed: true})))
		for _, key := range []string{"unbound", "a.b"} {
			require.NoError(t, x.Publish(t.Context(), key, warren.Message{Delay: time.Second}))
		}
		must(q.Bind(x, "a.*", nil))

		assert.Equal(t, warren.Table{"x-delay": int64(-1000)}, must(q.Next(t.Context())).Headers())
		assert.EqualValues(t, 1, b.Totals().Discards[warren.ReasonUnroutable])
	})
}

func TestDelayedMessagesCountTowardsMemoryUntilTheirExchangeGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, warren.Options{MemoryLimit: 1000})
		x := delayingFor(b, must(b.DeclareQueue("q", nil)))
		m := warren.Message{Body: make([]byte, 700), Delay: time.Hour}
		require.NoError(t, x.Publish(t.Context(), "", m))

		err := x.Publish(t.Context(), "", m)
		assert.ErrorIs(t, err, warren.ErrMemoryLimit)
		assert.ErrorContains(t, err, "exchange 'later'")

		assert.ErrorIs(t, x.Delete(&warren.DeleteOptions{IfEmpty: true}), warren.ErrConflict)
		require.NoError(t, x.Delete(nil))
		assert.Zero(t, b.Totals().Memory)
		assert.EqualValues(t, 1, b.Totals().Discards[warren.ReasonExchangeDeleted])
	})
}

func TestBadDelaysAreRefused(t *testing.T) {
	b, _, q := channelAndQueue(t, nil)
	x := delayingFor(b, q)
	for _, request := range []func() error{
		func() error { return onlyError(b.DeclareExchange("untyped", "x-delayed-message", nil)) },
		func() error { return q.Publish(t.Context(), warren.Message{Delay: time.Second}) },
		func() error { return x.Publish(t.Context(), "", warren.Message{Delay: -time.Second}) },
		func() error { return x.Publish(t.Context(), "", warren.Message{Delay: 50 * 24 * time.Hour}) },
	} {
		requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, request)
	}
}

func TestInGoADelayedMessageHasNoneOfThePluginsQuirks(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		x := must(w.DeclareExchange("x", warren.Fanout, &warren.ExchangeOptions{Delayed: true, AlternateExchange: "amq.fanout"}))
		q, rest := w.bound("q", x, ""), w.bound("rest", must(w.Exchange("amq.fanout")), "")
		send := func(body string, delay any) error {
			return x.Publish(t.Context(), "", warren.Message{Body: []byte(body), Headers: warren.Table{"x-delay": delay}})
		}
		for body, delay := range map[string]any{"byte": int8(5), "float": 5.0, "bytes": []byte("5"), "served": -5, "void": nil} {
			require.NoError(t, send(body, delay))
		}
		for _, delay := range []any{"5s", int64(1) << 33, true} {
			assertFails(t, send("refused", delay), warren.ErrInvalid, "x-delay")
		}
		assert.ElementsMatch(t, []string{"served", "void"}, takeAll(t, q))
		letPass(5 * time.Millisecond)
		assert.ElementsMatch(t, []string{"byte", "float", "bytes"}, takeAll(t, q))
		assert.Empty(t, takeAll(t, rest))
		assert.ErrorIs(t, failureOf(w.DeclareExchange("x", warren.Topic, &warren.ExchangeOptions{Delayed: true, AlternateExchange: "amq.fanout"})), warren.ErrConflict)
	})
}
