package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/bus/internal/relay"
)

// publishTimeout bounds the wait for a broker that is full or away. It is then
// logged, and tried again.
const publishTimeout = 10 * time.Second

// publish passes a batch of events to a durable bus, and deletes those that are safe there.
func (r *relayer) publish(ctx context.Context, q *queue) error {
	if err := r.deleteSent(ctx); err != nil {
		return err // or they would be sent again
	}
	searching := r.wantsSearch()
	if q.newest == 0 && !searching {
		return r.rest(ctx, q)
	}
	if err := r.handOverGroups(ctx); err != nil {
		return err
	}
	if searching {
		if done, err := r.searchUnclaimed(ctx, q); !done || q.newest == 0 {
			return err
		}
	}
	if held, err := r.hold(ctx, q); !held {
		return err
	}
	batch, more, err := q.batcher.read(ctx, r.store, r.store.db, selectEvents)
	if err != nil {
		return err
	}
	if !searching && slices.ContainsFunc(batch, r.unclaimed.mayOvertake) {
		if done, err := r.searchUnclaimed(ctx, q); !done {
			return err
		}
	}
	unclaimed, all, err := r.publishBatch(ctx, q, batch)
	r.worked(q, more || !all)
	if len(unclaimed) > 0 {
		err = errors.Join(err, r.store.withTurn(ctx, func(tx *sql.Tx) error { return r.keepUnclaimed(ctx, tx, q, unclaimed) }))
	}
	return errors.Join(err, r.deleteSent(ctx))
}

// publishBatch adds to r.sent, and reports whether it has got through the batch.
func (r *relayer) publishBatch(ctx context.Context, q *queue, batch []row) (unclaimed []row, all bool, err error) {
	type unconfirmed struct {
		seq     int64
		confirm func() error
	}
	var pending []unconfirmed
	passed := 0
	skipped := map[string]bool{} // topics whose events must now stay behind an unclaimed one
	for _, row := range batch {
		if passed > 0 && r.mustPause(q) {
			break
		}
		var confirm func() error
		if err = relay.ErrUnclaimed; !skipped[row.event.Key] {
			confirm, err = r.publishRow(ctx, row)
		}
		if errors.Is(err, relay.ErrUnclaimed) {
			unclaimed, skipped[row.event.Key], err = append(unclaimed, row), true, nil
		} else if err != nil {
			break
		} else {
			pending = append(pending, unconfirmed{row.seq, confirm})
		}
		passed++
	}
	for _, p := range pending {
		if err := p.confirm(); err != nil {
			return unclaimed, false, fmt.Errorf("the broker cannot store events: %w", err)
		}
		r.sent = append(r.sent, p.seq)
	}
	return unclaimed, passed == len(batch), err
}

// mustPause reports whether a batch is to end early, for Shutdown or to renew the lease.
func (r *relayer) mustPause(q *queue) bool {
	return !time.Now().Before(r.renewalOf(q)) || r.bus.Draining()
}

// publishRow is [relay.Bus.Publish] that postpones an event which is too large.
func (r *relayer) publishRow(ctx context.Context, row row) (confirm func() error, err error) {
	waiting, cancel := context.WithTimeout(r.running, publishTimeout)
	defer cancel()
	confirm, err = r.bus.Publish(waiting, row.event)
	if errors.Is(err, relay.ErrTooLarge) {
		confirm, err = func() error { return nil }, r.postpone(ctx, row, err)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot publish the event %q of %q: %w", row.event.ID, row.event.Key, err)
	}
	return confirm, nil
}

// postponement is how long an event that is too large waits for the broker's limit to be raised.
const postponement = 10 * time.Minute

// postpone schedules a copy of an event, so that its row can go and those behind it can pass.
func (r *relayer) postpone(ctx context.Context, row row, cause error) error {
	e := row.event
	r.options.Logger.Error("outbox: an event is too large for the broker; it is tried again later, and later events pass it",
		"key", e.Key, "id", e.ID, "after", postponement, "error", cause)
	name := fmt.Sprintf("too large %d %d", row.seq, e.Time.UnixNano()) // two tables number their rows
	e.Time = time.Now().Add(postponement)
	return r.store.schedule(ctx, r.store.db, name, e)
}

func (r *relayer) deleteSent(ctx context.Context) error {
	err := r.store.deleteRows(ctx, r.store.db, "{events}", r.sent)
	if err == nil {
		r.sent = nil
	}
	return err
}
