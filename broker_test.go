package warren_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
)

func TestEverythingGivesErrClosedAfterClose(t *testing.T) {
	w := newWorkbench(t)
	x, q, ctx := w.exchange("x", warren.Fanout), w.queue("q"), t.Context()
	binding := must(q.Bind(x, "", nil))
	w.fill(q, 2)
	got, c := get(t, q), w.consume(q, 1)
	consumed := <-c.Deliveries()
	require.NoError(t, w.Close())

	_, _, getError := q.Get()
	for i, err := range []error{
		failureOf(w.DeclareQueue("q", nil)), failureOf(w.DeclareExchange("x", warren.Fanout, nil)),
		failureOf(w.Queue("q")), failureOf(w.Exchange("x")), w.Drain(ctx),
		x.Publish(ctx, "", text("")), x.Delete(nil), binding.Unbind(),
		q.Publish(ctx, text("")), failureOf(q.Bind(x, "", nil)), failureOf(q.Consume(ctx, nil)), failureOf(q.Next(ctx)),
		getError, failureOf(q.Purge()), failureOf(q.Delete(nil)), got.Ack(), consumed.Nack(), c.Err(),
	} {
		assert.ErrorIs(t, err, warren.ErrClosed, "call %d", i)
	}
	assert.NoError(t, c.Close())
}

func TestCloseWakesBlockedCallersAndLogsWhatItDropsOnce(t *testing.T) {
	var log bytes.Buffer
	options := warren.Options{MemoryLimit: 1, Logger: slog.New(slog.NewTextHandler(&log, nil))}
	inVirtualTime(t, options, func(t *testing.T, w workbench) {
		full, empty, start := w.queue("full"), w.queue("empty"), time.Now()
		publish(t, full, "a")
		w.consume(full, 1)
		results := make(chan error)
		go func() { results <- full.Publish(t.Context(), text("b")) }()
		go func() { results <- failureOf(empty.Next(t.Context())) }()
		go func() { results <- w.Drain(t.Context()) }()
		synctest.Wait()
		require.NoError(t, w.Close())
		for range 3 {
			assert.ErrorIs(t, <-results, warren.ErrClosed)
		}
		assert.Zero(t, time.Since(start))
	})
	assert.Equal(t, 1, strings.Count(log.String(), "\n"))
	assert.Contains(t, log.String(), "dropped=1")
}

func TestQueuesConsumersAndDeadlinesNeedNoGoroutine(t *testing.T) {
	w := newWorkbench(t)
	before := goleak.IgnoreCurrent()
	for range 200 {
		q := must(w.DeclareQueue("", &warren.QueueOptions{MessageTTL: time.Hour}))
		w.consume(q, 1)
		w.fill(q, 2)
	}
	goleak.VerifyNone(t, before)
}
