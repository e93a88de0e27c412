package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/internal/relay"
)

// Once returns a handler for the bus that runs handle in a transaction, and records
// there that the group has had the event. It commits if handle returns nil. An
// event with the same topic and ID is then skipped, for [Options].Retention, so
// what handle does in the transaction happens once. That includes what it publishes.
// Around a batch handler, it takes the duplicates out of the batch.
//
// While the database cannot be reached, attempts do not count, and so no event is
// parked for that.
func Once[T any](box *Outbox, handle func(context.Context, *sql.Tx, T) error) func(context.Context, T) error {
	if handle == nil {
		return nil // which Subscribe refuses
	}
	s := box.store
	return func(ctx context.Context, value T) error {
		events := bus.EventsFrom(ctx)
		if len(events) == 0 || slices.ContainsFunc(events, lacksID) {
			return bus.Permanent(errors.New("outbox: Once needs an event that has an ID, of up to 255 bytes"))
		}
		tx, err := s.db.BeginTx(ctx, nil)
		if err != nil {
			return bus.RetryAfter(fmt.Errorf("outbox: cannot begin a transaction: %w", err), time.Second)
		}
		defer tx.Rollback() //nolint:errcheck // the first error is the one to report

		// This comes first, so that a duplicate which runs at the same time waits here.
		fresh, err := s.enter(ctx, tx, events)
		if err != nil {
			return bus.RetryAfter(fmt.Errorf("outbox: cannot record the event in the inbox: %w", err), time.Second)
		}
		if len(fresh) == 0 {
			return nil
		}
		if len(events) > 1 {
			if value, err = narrow(value, len(events), fresh); err != nil {
				return err
			}
			var remaining []bus.Event
			for _, i := range fresh {
				remaining = append(remaining, events[i])
			}
			ctx = relay.ContextWithEvents(bus.ContextWithEvent(ctx, remaining[0]), remaining)
		}
		if err := handle(ctx, tx, value); err != nil {
			_ = tx.Rollback() // its connection may be the only one
			return s.uncountedIfDown(ctx, err)
		}
		if err := tx.Commit(); err != nil {
			return s.uncountedIfDown(ctx, fmt.Errorf("outbox: cannot commit the handler's transaction: %w", err))
		}
		return nil
	}
}

// uncountedIfDown keeps the attempt that an outage interrupts from counting.
func (s *store) uncountedIfDown(ctx context.Context, err error) error {
	if s.db.PingContext(ctx) != nil && ctx.Err() == nil {
		return bus.RetryAfter(err, time.Second)
	}
	return err
}

func lacksID(e bus.Event) bool {
	return e.ID == "" || max(len(e.ID), len(e.Key), len(e.Group)) > longestShortString
}

// enter records events in the inbox, and returns the indexes of those that were not there.
func (s *store) enter(ctx context.Context, tx *sql.Tx, events []bus.Event) (fresh []int, err error) {
	for i, e := range events {
		first, err := s.exec(ctx, tx, `{insert new} INTO {inbox} (group_name, topic, event_id, handled_at) VALUES (?, ?, ?, ?){if new}`,
			[]byte(e.Group), []byte(e.Key), []byte(e.ID), nanoseconds(time.Now()))
		if err != nil {
			return nil, err
		}
		if first {
			fresh = append(fresh, i)
		}
	}
	return fresh, nil
}

// narrow returns those values of a batch of that size.
func narrow[T any](batch T, size int, indexes []int) (T, error) {
	all := reflect.ValueOf(batch)
	if all.Kind() != reflect.Slice || all.Len() != size {
		return batch, errors.New("outbox: in a batch handler, Once must be given the whole batch")
	}
	some := reflect.MakeSlice(all.Type(), 0, len(indexes))
	for _, i := range indexes {
		some = reflect.Append(some, all.Index(i))
	}
	return some.Interface().(T), nil
}

// cleanInbox deletes some of what was handled before that time, and reports
// whether it found any. It is short, since on SQLite all writers wait for it.
func (s *store) cleanInbox(ctx context.Context, before time.Time) (bool, error) {
	var statement string
	switch s.dialect {
	case PostgreSQL:
		statement = `DELETE FROM {inbox} WHERE ctid = ANY (ARRAY(SELECT ctid FROM {inbox} WHERE handled_at < ? LIMIT 1000))`
	case MariaDB:
		statement = `DELETE FROM {inbox} WHERE handled_at < ? ORDER BY handled_at LIMIT 1000`
	case SQLite:
		statement = `DELETE FROM {inbox} WHERE rowid IN (SELECT rowid FROM {inbox} WHERE handled_at < ? LIMIT 1000)`
	}
	// MariaDB would otherwise lock what it scans, and wait for handlers that are running.
	var old bool
	if err := s.db.QueryRowContext(ctx, s.sql(`SELECT EXISTS (SELECT 1 FROM {inbox} WHERE handled_at < ?)`), nanoseconds(before)).Scan(&old); !old {
		return false, err
	}
	return s.exec(ctx, s.db, statement, nanoseconds(before))
}
