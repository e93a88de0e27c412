package dbtest

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

func TestOnceHasOneEffectForEachGroupTopicAndID(t *testing.T) {
	contract(t, func(w *world) {
		exec(w.T, w.db, "CREATE TABLE effects (n INTEGER)")
		p := w.newProcess()
		handle := outbox.Once(p.box, func(ctx context.Context, tx *sql.Tx, n int) error {
			_, err := tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO effects VALUES (%d)", n))
			return err
		})
		for _, group := range []string{"first", "second"} {
			_, err := p.events.Subscribe(group, &bus.SubscribeOptions{Workers: 4}, numbers.Handler(handle), others.Handler(handle))
			require.NoError(w, err)
		}
		for range 4 {
			require.NoError(w, numbers.PublishWith(w.Context(), p.events, 1, &bus.PublishOptions{ID: "a"}))
		}
		require.NoError(w, numbers.PublishWith(w.Context(), p.events, 10, &bus.PublishOptions{ID: "A"}))
		require.NoError(w, others.PublishWith(w.Context(), p.events, 100, &bus.PublishOptions{ID: "a"}))
		w.await("the handlers", func() bool { return p.events.Stats().Handled == 12 })
		assert.Equal(w, 222, w.count("SELECT SUM(n) FROM effects"))
	})
}

func TestAnAttemptThatFailsOrPanicsLeavesNothingBehind(t *testing.T) {
	onEach(t, func(w *world) {
		p := w.newProcess()
		_, err := others.Subscribe(p.events, "first", outbox.Once(p.box, func(ctx context.Context, tx *sql.Tx, _ int) error {
			e, _ := bus.EventFrom(ctx)
			err := outbox.Publish(ctx, p.box, tx, numbers, e.Attempt)
			switch e.Attempt {
			case 1:
				return errBoom
			case 2:
				panic("boom")
			}
			return err
		}), &bus.SubscribeOptions{Backoff: time.Millisecond})
		require.NoError(w, err)
		got := p.collect("second")
		p.box.Start()
		p.publish(others, 0)
		w.expect(got, 3)
		p.awaitNoRows()
	})
}

func TestTheInboxForgetsAfterItsRetention(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		w.options.PollInterval = time.Hour
		p := w.newProcess()
		p.subscribe("group", nil, outbox.Once(p.box, func(context.Context, *sql.Tx, int) error { return nil }))
		p.box.Start()
		p.publish(numbers, upTo(5)...)
		time.Sleep(7*24*time.Hour - time.Hour)
		assert.Equal(w, 5, w.count("SELECT COUNT(*) FROM outbox_inbox"))
		time.Sleep(2 * time.Hour)
		assert.Zero(w, w.count("SELECT COUNT(*) FROM outbox_inbox"))
	})
}

func TestOnlyWhatIsPastItsRetentionIsCleaned(t *testing.T) {
	onEach(t, func(w *world) {
		w.options.Retention = time.Second
		p := w.newProcess()
		exec(w.T, w.db, fmt.Sprintf("INSERT INTO outbox_inbox VALUES ('g', 't', 'old', 1), ('g', 't', 'new', %d)", time.Now().Add(time.Hour).UnixNano()))
		p.box.Start()
		w.await("the cleaning", func() bool { return w.count("SELECT COUNT(*) FROM outbox_inbox") < 2 })
		assert.Equal(w, 1, w.count("SELECT COUNT(*) FROM outbox_inbox WHERE handled_at > 1"))
	})
}

func TestOnceTakesTheDuplicatesOutOfABatch(t *testing.T) {
	onEach(t, func(w *world) {
		p := w.newProcess()
		var got list[int]
		_, err := p.events.Subscribe("group", nil, numbers.BatchHandler(3, time.Minute, outbox.Once(p.box, func(ctx context.Context, _ *sql.Tx, batch []int) error {
			for i, e := range bus.EventsFrom(ctx) {
				assert.Equal(w, fmt.Sprint(batch[i]), e.ID)
				got.add(batch[i])
			}
			return nil
		})))
		require.NoError(w, err)
		w.commit(func(tx *sql.Tx) error {
			for _, n := range []int{1, 1, 2, 1, 3, 2, 3, 2, 1} {
				require.NoError(w, outbox.PublishWith(w.Context(), p.box, tx, numbers, n, &bus.PublishOptions{ID: fmt.Sprint(n)}))
			}
			return nil
		})
		p.box.Start()
		p.awaitNoRows()
		assert.Equal(w, []int{1, 2, 3}, got.all())
	})
}
