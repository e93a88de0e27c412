package dbtest

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/robfig/cron/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

func (p *process) schedule(id string, after time.Duration, n int) {
	p.commit(func(tx *sql.Tx) error {
		return outbox.Schedule(p.Context(), p.box, tx, numbers, id, time.Now().Add(after), n)
	})
}

func (p *process) cancel(id string) (found bool) {
	p.commit(func(tx *sql.Tx) (err error) {
		found, err = outbox.Cancel(p.Context(), p.box, tx, numbers, id)
		return err
	})
	return found
}

func TestScheduledEventsAreUniqueAndCanBeCancelled(t *testing.T) {
	contract(t, func(w *world) {
		p := w.newProcess()
		got := p.collect("group")
		p.schedule("a", -time.Minute, 2)
		p.schedule("a", -time.Hour, 0)
		p.schedule("A", -2*time.Minute, 1)
		p.schedule("cancelled", -time.Hour, 0)
		p.schedule("soon", 50*time.Millisecond, 3)
		p.schedule("in 290 years", 290*365*24*time.Hour, 0)
		assert.True(w, p.cancel("cancelled"))
		p.box.Start()
		w.expect(got, 1, 2, 3)
		assert.False(w, p.cancel("a"))
		assert.Equal(w, 1, p.backlog().Scheduled)
	})
}

func TestAnOpenCancelHoldsUpOnlyItsOwnEvent(t *testing.T) {
	onEach(t, func(w *world) {
		if w.Dialect == outbox.SQLite {
			w.Skip("SQLite has one writer at a time")
		}
		p := w.newProcess()
		got := p.collect("group")
		p.schedule("first", -time.Hour, 1)
		p.schedule("second", -time.Minute, 2)
		tx := w.begin()
		_, err := outbox.Cancel(w.Context(), p.box, tx, numbers, "first")
		require.NoError(w, err)
		p.box.Start()
		w.expect(got, 2)
		require.NoError(w, tx.Rollback())
		w.expect(got, 2, 1)
	})
}

func TestAReminderComesAfterADayAndItsIDCanBeUsedAgain(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		w.options.PollInterval = time.Hour
		p := w.newProcess()
		var got list[int]
		p.subscribe("group", nil, outbox.Once(p.box, func(ctx context.Context, _ *sql.Tx, n int) error { return got.handle(ctx, n) }))
		p.box.Start()
		p.schedule("order", 24*time.Hour, 1)
		time.Sleep(24*time.Hour - time.Second)
		assert.Empty(w, got.all())
		time.Sleep(2 * time.Second)
		assert.Equal(w, []int{1}, got.all())

		p.schedule("order", time.Minute, 2)
		w.commit(func(tx *sql.Tx) error {
			return outbox.PublishWith(w.Context(), p.box, tx, numbers, 3, &bus.PublishOptions{Delay: 2 * time.Minute})
		})
		time.Sleep(119 * time.Second)
		assert.Equal(w, []int{1, 2}, got.all())
		w.expect(&got, 1, 2, 3)
	})
}

func TestAPeriodicEventFiresOnceAmongAllProcesses(t *testing.T) {
	onEach(t, func(w *world) {
		var got list[int]
		for range 3 {
			p := w.newProcess()
			p.subscribe("group", nil, got.handle)
			require.NoError(w, outbox.Repeat(w.Context(), p.box, numbers, outbox.Every(20*time.Millisecond), func(due time.Time) int { return int(due.UnixMilli()) }))
			p.box.Start()
		}
		w.await("ten events", func() bool { return len(got.all()) >= 10 })
		assert.IsIncreasing(w, got.all())
	})
}

func TestACronScheduleFiresOnTimeAndMakesUpOnceForAStop(t *testing.T) {
	inVirtualTime(t, func(w *world) { // which starts at midnight UTC, on the first of January
		w.options.PollInterval = time.Hour
		nightly, err := cron.ParseStandard("CRON_TZ=UTC 30 2 * * *")
		require.NoError(w, err)
		var days list[int]
		start := func() *process {
			p := w.newProcess()
			p.subscribe("group", nil, days.handle)
			require.NoError(w, outbox.Repeat(w.Context(), p.box, numbers, nightly, func(due time.Time) int { return due.UTC().Day() }))
			p.box.Start()
			return p
		}
		p := start()
		time.Sleep(26*time.Hour + 30*time.Minute + time.Second)
		assert.Equal(w, []int{1, 2}, days.all())
		p.shutDown()
		time.Sleep(5 * 24 * time.Hour)
		start()
		time.Sleep(25 * time.Hour)
		assert.Equal(w, []int{1, 2, 7, 8}, days.all())
	})
}

func TestASlowClockRepeatsNothingAndALongStopIsMadeUpForQuickly(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		p := w.newProcess()
		got := p.collect("group")
		start := time.Now()
		second := func(due time.Time) int { return int(due.Sub(start) / time.Second) }
		require.NoError(w, outbox.Repeat(w.Context(), p.box, numbers, outbox.Every(time.Second), second))
		exec(w.T, w.db, "UPDATE outbox_periodic SET last_at = last_at + 5000000000") // as a process that is 5 seconds ahead does
		p.box.Start()
		time.Sleep(6500 * time.Millisecond)
		assert.Equal(w, []int{6}, got.all())
		exec(w.T, w.db, "UPDATE outbox_periodic SET last_at = 0") // 30 years ago
		time.Sleep(time.Second)
		assert.Equal(w, []int{6, 7}, got.all())

		assert.ErrorContains(w, outbox.Repeat(w.Context(), p.box, numbers, outbox.Every(time.Hour), second), "repeated already")
		assert.ErrorContains(w, outbox.Repeat(w.Context(), p.box, others, outbox.Every(0), second), "no time after now")
	})
}
