package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/bus/internal/relay"
	"github.com/warren/warren/internal/match"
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
	var failure error
	if r.sent, failure = appendConfirmed(r.sent, pending); failure != nil {
		return unclaimed, false, failure
	}
	return unclaimed, passed == len(batch), err
}

// publishUnclaimed is a step of a search on a durable bus.
func (r *relayer) publishUnclaimed(ctx context.Context, q *queue, s *search) (more bool, err error) {
	batch, more, err := s.batcher.read(ctx, r.store, r.store.db, selectDeliveries, q.id, s.cursor)
	var pending []unconfirmed
	cursor := s.cursor
	for _, row := range batch {
		if len(pending) > 0 && r.mustPause(q) {
			more = true
			break
		}
		if matchesAny(s.patterns, row.event.Key) {
			var confirm func() error
			if confirm, err = r.publishRow(ctx, row); errors.Is(err, relay.ErrUnclaimed) {
				s.noteUnbound(row)
				err = nil
			} else if err != nil {
				break
			} else {
				pending, s.released = append(pending, unconfirmed{row.seq, confirm}), true
			}
		}
		cursor = row.seq
	}
	var failure error
	if r.released, failure = appendConfirmed(r.released, pending); failure == nil {
		s.cursor = cursor
	}
	return more && len(s.patterns) > 0, errors.Join(err, failure, r.deleteSent(ctx))
}

// noteUnbound leaves a row that the broker had no queue for, with those behind it, to a later search.
func (s *search) noteUnbound(refused row) {
	if len(s.unbound.patterns) == 0 || refused.seq <= s.unbound.cursor {
		s.unbound.cursor = refused.seq - 1
	}
	s.patterns = slices.DeleteFunc(s.patterns, func(pattern string) bool {
		matches := match.Topic(pattern, refused.event.Key)
		if matches {
			s.unbound.patterns = append(s.unbound.patterns, pattern)
		}
		return matches
	})
}

// unconfirmed is a row whose event has been published.
type unconfirmed struct {
	seq     int64
	confirm func() error
}

// appendConfirmed waits for each in turn, and stops at the first that fails.
func appendConfirmed(rows []int64, pending []unconfirmed) ([]int64, error) {
	for _, p := range pending {
		if err := p.confirm(); err != nil {
			return rows, fmt.Errorf("the broker cannot store events: %w", err)
		}
		rows = append(rows, p.seq)
	}
	return rows, nil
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
	if err := r.store.deleteRows(ctx, r.store.db, "{events}", r.sent); err != nil {
		return err
	}
	r.sent = nil
	if err := r.store.deleteRows(ctx, r.store.db, "{deliveries}", r.released); err != nil {
		return err
	}
	r.released = nil
	return nil
}
