package warren_test

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/store"
)

// delayedCount messages take about three times pagingLimit.
const delayedCount = 800

// withDelayed runs a test in a bubble, on an exchange "later" whose messages are mostly
// on the disk. The one numbered n is due at the queue "q" after an hour and n steps.
func withDelayed(t *testing.T, step time.Duration, test func(t *testing.T, d *disk, b *warren.Broker, x *warren.Exchange)) {
	synctest.Test(t, func(t *testing.T) {
		d := new(disk)
		b := d.openSmall(t)
		x := must(b.DeclareExchange("later", warren.Fanout, &warren.ExchangeOptions{Delayed: true}))
		must(must(b.DeclareQueue("q", durable)).Bind(x, "", nil))
		numbers, start := rand.New(rand.NewPCG(1, 1)).Perm(delayedCount), time.Now()
		if step == 0 {
			slices.Sort(numbers)
		}
		for _, n := range numbers {
			m := persistent(padded(n))
			m.Delay = time.Until(start.Add(time.Hour + time.Duration(n)*step))
			require.NoError(t, x.Publish(t.Context(), "", m))
		}
		synctest.Wait()
		test(t, d, b, x)
	})
}

func takeDelayed(t *testing.T, b *warren.Broker) {
	for n := range delayedCount {
		d := must(must(b.Queue("q")).Next(t.Context()))
		require.Equal(t, n, numberIn(d))
		require.NoError(t, d.Ack())
	}
}

func TestMoreDelayedMessagesThanFitInMemoryComeInOrderAndOnTime(t *testing.T) {
	for _, step := range []time.Duration{0, time.Millisecond, time.Minute} {
		withDelayed(t, step, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Exchange) {
			image := d.crash()
			brokers := []*warren.Broker{b, image.openSmall(t)}
			assert.Less(t, brokers[1].Totals().Memory, int64(pagingLimit/2))
			letPass(time.Hour - time.Millisecond)
			for _, b := range brokers {
				assert.Zero(t, b.Totals().Ready)
			}
			letPass(time.Second + (delayedCount-1)*step)
			for _, b := range brokers {
				assert.Equal(t, delayedCount, b.Totals().Ready)
				takeDelayed(t, b)
			}
			letPass(time.Second)
			assert.Zero(t, b.Totals().Memory+brokers[1].Totals().Memory)
			assert.Empty(t, append(d.records(store.Messages), image.records(store.Messages)...))
		})
	}
}

func TestDeletingAnExchangeDropsItsDelayedMessagesUnread(t *testing.T) {
	withDelayed(t, 0, func(t *testing.T, d *disk, b *warren.Broker, x *warren.Exchange) {
		require.ErrorIs(t, x.Delete(&warren.DeleteOptions{IfEmpty: true}), warren.ErrConflict)
		require.NoError(t, x.Delete(nil))
		assert.Zero(t, d.readCount())
		assert.Empty(t, d.records(store.Messages))
		assert.Zero(t, b.Totals().Memory)
		assert.EqualValues(t, delayedCount, b.Totals().Discards[warren.ReasonExchangeDeleted])
	})
}

func TestDelayedMessagesWaitWhileTheyCannotBeRead(t *testing.T) {
	withDelayed(t, 0, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Exchange) {
		require.NoError(t, b.Close())
		var log strings.Builder
		d = d.crash()
		b = openBroker(t, warren.Options{Store: d, MemoryLimit: pagingLimit, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		d.set(func() { d.readFailure = errors.New("input/output error") })
		letPass(time.Hour + time.Minute)
		assert.Equal(t, 1, strings.Count(log.String(), "the store cannot be read"))

		d.set(func() { d.readFailure = nil })
		takeDelayed(t, b)
	})
}
