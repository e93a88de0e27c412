package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/internal/match"
)

// Recurrence says when a periodic event is due. The schedules of cron libraries fit it.
type Recurrence interface {
	// Next returns the first time after the given one, or the zero time if there is none.
	Next(time.Time) time.Time
}

// Every is the [Recurrence] of the multiples of a duration, as [time.Time.Truncate]
// counts them: Every(time.Hour) is on the hour, and Every(24*time.Hour) at midnight UTC.
type Every time.Duration

// Next implements [Recurrence].
func (e Every) Next(t time.Time) time.Time { return t.Truncate(time.Duration(e)).Add(time.Duration(e)) }

// Repeat publishes what event returns each time that it is due, once among all the
// processes that have called Repeat for the topic. If times have been missed, as
// while none was running, it publishes one event, for the latest of them.
//
// It lasts until the bus shuts down, so a program calls it at each start. The
// function may also be called for a time that another process then takes.
func Repeat[T any](ctx context.Context, box *Outbox, topic bus.Topic[T], when Recurrence, event func(due time.Time) T) error {
	now, name := time.Now(), string(topic)
	switch {
	case when == nil || event == nil:
		return invalid("the recurrence or the function for %q is nil", name)
	case name == "" || len(name) > longestScheduleID || match.HasWildcard(name):
		return invalid("a periodic topic must have 1 to %d bytes and no wildcard, unlike %.300q", longestScheduleID, name)
	case !when.Next(now).After(now):
		return invalid("the recurrence for %q has no time after now", name)
	}
	if err := checkText(name); err != nil {
		return err
	}
	if _, err := box.store.exec(ctx, box.store.db, `{insert new} INTO {periodic} (topic, last_at) VALUES (?, ?){if new}`, name, nanoseconds(now)); err != nil {
		return fmt.Errorf("outbox: cannot repeat %q: %w", name, err)
	}
	return box.relay.addPeriodic(&periodic{topic: name, when: when, check: now, prepare: func(ctx context.Context, due time.Time) func(*sql.Tx) error {
		value := event(due)
		return func(tx *sql.Tx) error {
			return PublishWith(ctx, box, tx, topic, value, &bus.PublishOptions{ID: timedID(name, due)})
		}
	}})
}

// periodic is the relay's own once it has been added.
type periodic struct {
	topic   string
	when    Recurrence
	prepare func(context.Context, time.Time) (publish func(*sql.Tx) error)
	check   time.Time // when to look at its row again; zero for never
}

func (r *relayer) addPeriodic(p *periodic) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.periodic[p.topic] != nil {
		return invalid("%q is repeated already", p.topic)
	}
	r.periodic[p.topic] = p
	r.wake()
	return nil
}

// publishPeriodic logs its errors, so that one event's does not slow down the relay.
func (r *relayer) publishPeriodic(ctx context.Context) {
	r.mu.Lock()
	all := slices.Collect(maps.Values(r.periodic))
	r.mu.Unlock()
	for _, p := range all {
		if now := time.Now(); !p.check.IsZero() && !now.Before(p.check) {
			if err := p.publishIfDue(ctx, r.store, now); err != nil {
				r.options.Logger.Error("outbox: cannot publish a periodic event; trying again", "topic", p.topic, "error", err)
				p.check = now.Add(5 * time.Second)
			}
		}
		r.lookAgainBy(p.check)
	}
}

// publishIfDue moves the time in the row on, in the transaction that publishes. Only
// one process can do that, whatever the clocks say.
func (p *periodic) publishIfDue(ctx context.Context, s *store, now time.Time) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
		}
	}()
	var stored int64
	if err := s.db.QueryRowContext(ctx, s.sql(`SELECT last_at FROM {periodic} WHERE topic = ?`), p.topic).Scan(&stored); err != nil {
		return err
	}
	last := time.Unix(0, stored)
	due, next := latestDue(p.when, last, now)
	if due.After(last) {
		publish := p.prepare(ctx, due) // outside the transaction, since the user's function may use the database
		err = s.withTurn(ctx, func(tx *sql.Tx) error {
			won, err := s.exec(ctx, tx, `UPDATE {periodic} SET last_at = ? WHERE topic = ? AND last_at = ?`, nanoseconds(due), p.topic, stored)
			if !won {
				return err
			}
			return publish(tx)
		})
	}
	p.check = next
	return err
}

// latestDue returns the last time up to now, or last if there is none after that,
// and the time that follows, or zero.
func latestDue(when Recurrence, last, now time.Time) (due, next time.Time) {
	// After a long stop, stepping through all that was missed could take minutes.
	for gap := now.Sub(last) / 2; gap > 0; gap /= 2 {
		if skipTo := when.Next(now.Add(-gap)); skipTo.After(last) && !skipTo.After(now) && countsMany(when, last, skipTo) {
			last = skipTo
		} else {
			break
		}
	}
	for due = last; ; due = next {
		next = when.Next(due)
		if !next.After(due) {
			return due, time.Time{}
		}
		if next.After(now) {
			return due, next
		}
	}
}

// countsMany reports whether there are too many times between two to step through.
// Skipping only then keeps the phase of a recurrence that counts from its argument.
func countsMany(when Recurrence, from, to time.Time) bool {
	for range 1000 {
		next := when.Next(from)
		if !next.After(from) || !next.Before(to) {
			return false
		}
		from = next
	}
	return true
}
