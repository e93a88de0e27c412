package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/bus"
)

// Once returns a handler for the bus that runs handle in a transaction, and records
// there that the group has had the event. It commits if handle returns nil. An
// event with the same topic and ID is then passed over, for [Options].Retention, so
// what handle does in the transaction happens once. That includes what it publishes.
//
// While the database cannot be reached, attempts do not count, and so no event is
// parked for that.
func Once[T any](box *Outbox, handle func(context.Context, *sql.Tx, T) error) func(context.Context, T) error {
	if handle == nil {
		return nil // which Subscribe refuses
	}
	s := box.store
	return func(ctx context.Context, value T) error {
		e, _ := bus.EventFrom(ctx)
		if e.ID == "" || max(len(e.ID), len(e.Key), len(e.Group)) > longestShortString {
			return bus.Permanent(errors.New("outbox: Once needs an event that has an ID, of up to 255 bytes"))
		}
		tx, err := s.db.BeginTx(ctx, nil)
		if err != nil {
			return bus.RetryAfter(fmt.Errorf("outbox: cannot begin a transaction: %w", err), time.Second)
		}
		defer tx.Rollback() //nolint:errcheck // the first error is the one to report

		// This comes first, so that a duplicate which runs at the same time waits here.
		first, err := s.exec(ctx, tx, `{insert new} INTO {inbox} (group_name, topic, event_id, handled_at) VALUES (?, ?, ?, ?){if new}`,
			[]byte(e.Group), []byte(e.Key), []byte(e.ID), nanoseconds(time.Now()))
		if err != nil {
			return bus.RetryAfter(fmt.Errorf("outbox: cannot record the event in the inbox: %w", err), time.Second)
		}
		if !first {
			return nil
		}
		if err := handle(ctx, tx, value); err != nil {
			return err
		}
		if err := tx.Commit(); err != nil {
			return fmt.Errorf("outbox: cannot commit the handler's transaction: %w", err)
		}
		return nil
	}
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
