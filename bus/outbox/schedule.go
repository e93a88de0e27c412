package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/warren/warren/bus"
)

// longestScheduleID leaves room for the time in an event's ID.
const longestScheduleID = 160

// Schedule is [Publish] for an event that is due at a later time, however far off.
// While an event of that topic and id is scheduled, it does nothing; to move one,
// [Cancel] it first. The id has 1 to 160 bytes.
//
// The event's own ID is id, "@" and the time, so that [Once] does not take a later
// use of the id for a duplicate.
func Schedule[T any](ctx context.Context, box *Outbox, tx *sql.Tx, topic bus.Topic[T], id string, at time.Time, value T) error {
	name, err := scheduledName(string(topic), id)
	if err != nil {
		return err
	}
	return record(ctx, box, destination{tx, name, at}, topic, value, &bus.PublishOptions{ID: timedID(id, at)})
}

// Cancel takes back a scheduled event, if tx commits. It reports false if there is
// none, as when it has been published already.
func Cancel[T any](ctx context.Context, box *Outbox, tx *sql.Tx, topic bus.Topic[T], id string) (bool, error) {
	name, err := scheduledName(string(topic), id)
	if err != nil {
		return false, err
	}
	if tx == nil {
		return false, invalid("the transaction is nil")
	}
	found, err := box.store.exec(ctx, tx, `DELETE FROM {scheduled} WHERE name = ?`, name)
	if err != nil {
		return false, fmt.Errorf("outbox: cannot cancel %q of %q: %w", id, topic, err)
	}
	return found, nil
}

func scheduledName(topic, id string) (string, error) {
	if id == "" || len(id) > longestScheduleID {
		return "", invalid("the id of a scheduled event must have 1 to %d bytes, not %d", longestScheduleID, len(id))
	}
	return topic + "\t" + id, checkText(topic, id)
}

func timedID(id string, at time.Time) string { return id + "@" + at.UTC().Format(time.RFC3339Nano) }

// publishDue moves scheduled events to the others, and reports whether it found
// any. It skips those that an open transaction is cancelling.
func (s *store) publishDue(ctx context.Context, now time.Time) (found bool, err error) {
	err = s.withTurn(ctx, func(tx *sql.Tx) error {
		var names []string
		err := s.each(ctx, tx, `SELECT name FROM {scheduled} WHERE published_at <= ? ORDER BY published_at LIMIT 100{skip locked}`,
			[]any{nanoseconds(now)}, func(rows *sql.Rows) error {
				names = append(names, "")
				return rows.Scan(&names[len(names)-1])
			})
		if err != nil {
			return err
		}
		for _, name := range names {
			if _, err := s.exec(ctx, tx, `INSERT INTO {events} (`+eventColumns+`) SELECT `+eventColumns+` FROM {scheduled} WHERE name = ?`, name); err != nil {
				return err
			}
			if _, err := s.exec(ctx, tx, `DELETE FROM {scheduled} WHERE name = ?`, name); err != nil {
				return err
			}
		}
		found = len(names) > 0
		return nil
	})
	return found && err == nil, err
}
