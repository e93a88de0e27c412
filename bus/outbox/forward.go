package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/bus/internal/relay"
	"github.com/warren/warren/internal/match"
)

// fanOut replaces a batch of events by a delivery for each group that they are for.
// It is one transaction, so it needs no lease.
func (r *relayer) fanOut(ctx context.Context, q *queue) error {
	if r.wantsSearch() {
		if done, err := r.searchUnclaimed(ctx, q); !done {
			return err
		}
	}
	if q.newest == 0 {
		return nil
	}
	u, more := &r.unclaimed, true
	err := r.share(ctx, "{events}", func(tx *sql.Tx, topics map[storedGroup][]string) (taken []row, err error) {
		if u.setPatterns(patternsOf(topics)); u.exist && !u.searched {
			return nil, nil // the next round begins with the search
		}
		var batch, unclaimed []row
		if batch, more, err = q.batcher.read(ctx, r.store, tx, selectEvents); err != nil {
			return nil, err
		}
		listens := r.bus.Listeners()
		for _, row := range batch {
			if key := row.event.Key; matchesAny(u.patterns, key) || listens(key) {
				taken = append(taken, row)
			} else {
				unclaimed = append(unclaimed, row)
			}
		}
		return taken, r.keepUnclaimed(ctx, tx, q, unclaimed)
	})
	if err == nil {
		r.worked(q, more)
	}
	return err
}

// shared is a batch whose rows have been replaced by deliveries, if that has committed.
type shared struct {
	table string
	rows  []row
}

// share replaces the rows of a table that choose returns, and announces their events.
func (r *relayer) share(ctx context.Context, table string, choose func(*sql.Tx, map[storedGroup][]string) ([]row, error)) error {
	if err := r.beginDelivering(ctx); err != nil {
		return err
	}
	defer r.endDelivering()
	s, batch := r.store, shared{table: table}
	err := s.withTurn(ctx, func(tx *sql.Tx) error {
		topics, err := s.readTopics(ctx, tx)
		if err != nil {
			return err
		}
		if batch.rows, err = choose(tx, topics); err != nil {
			return err
		}
		for group, patterns := range topics {
			if rows := assign(batch.rows, group.name, patterns); len(rows) > 0 {
				statement := fmt.Sprintf(`INSERT INTO {deliveries} (queue_id, %[1]s) SELECT %d, %[1]s %[3]s ORDER BY seq`, eventColumns, group.id, s.from(table, rows))
				if _, err := tx.ExecContext(ctx, s.expand(statement)); err != nil {
					return err
				}
			}
		}
		return s.deleteRows(ctx, tx, table, numbersOf(batch.rows))
	})
	if err == nil {
		r.announce(batch)
	} else if len(batch.rows) > 0 {
		r.inDoubt.Store(&batch)
	}
	return err
}

func (r *relayer) announce(batch shared) {
	events := make([]relay.Event, len(batch.rows))
	for i, row := range batch.rows {
		events[i] = row.event
	}
	r.bus.Announce(events)
}

// resolveDoubt announces a batch whose commit has failed, if only the answer was lost.
// The history and the private subscriptions would otherwise miss it.
func (r *relayer) resolveDoubt(ctx context.Context) error {
	batch := r.inDoubt.Load()
	if batch == nil {
		return nil
	}
	var left int
	err := r.store.withTurn(ctx, func(tx *sql.Tx) error { // which waits for that transaction's end
		return tx.QueryRowContext(ctx, r.store.sql(`SELECT COUNT(*) FROM `+batch.table+` WHERE seq = ?`), batch.rows[0].seq).Scan(&left)
	})
	if err != nil {
		return err
	}
	if left == 0 {
		r.announce(*batch)
	}
	r.inDoubt.Store(nil)
	return nil
}

// AwaitAnnounced implements [relay.Outbox].
func (r *relayer) AwaitAnnounced(ctx context.Context) error {
	if err := r.beginDelivering(ctx); err != nil {
		return err
	}
	defer r.endDelivering()
	if r.inDoubt.Load() != nil {
		return errors.New("the outbox has yet to learn whether its last transaction committed")
	}
	return nil
}

// assign returns the rows that are for a group, and names it in their events.
func assign(batch []row, group string, patterns []string) (rows []int64) {
	for i := range batch {
		if e := &batch[i].event; matchesAny(patterns, e.Key) {
			rows, e.Groups = append(rows, batch[i].seq), append(e.Groups, group)
		}
	}
	return rows
}

func matchesAny(patterns []string, key string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return match.Topic(pattern, key) })
}

// deliver passes a batch of a group's deliveries to its members here, which have
// those patterns. It leaves the rest for a process that has a handler for them.
//
// A durable bus finds deliveries only if it has replaced one in memory.
func (r *relayer) deliver(ctx context.Context, q *queue, patterns []string) error {
	if r.flights.takeDropped(q.name) || !slices.Equal(patterns, q.patterns) {
		q.patterns, q.cursor = patterns, 0
	}
	if len(patterns) == 0 {
		return r.handBack(ctx, q)
	}
	if q.newest <= q.cursor && r.flights.unparked(q.name) == 0 {
		return r.rest(ctx, q)
	}
	if held, err := r.hold(ctx, q); !held || q.newest <= q.cursor || r.bus.Draining() {
		return err
	}
	// Measuring the group's queue lets events pass those that wait for a retry. But it
	// also has events with no row, which may keep it from ever being empty.
	ready, err := r.bus.Ready(ctx, q.name)
	if !r.bus.Durable() {
		ready = min(ready, r.flights.unparked(q.name))
	}
	if err != nil || ready > q.fetched/2 || r.crowds(q) {
		return err
	}
	if err := r.beginDelivering(ctx); err != nil {
		return err
	}
	defer r.endDelivering()
	batch, more, err := q.batcher.read(ctx, r.store, r.store.db, selectDeliveries, q.id, q.cursor)
	q.fetched = len(batch)
	noWait, cancel := context.WithCancel(ctx) // for memory, since the other groups would wait too
	cancel()
	for _, row := range batch {
		if r.bus.Draining() || r.crowds(q) {
			break
		}
		if matchesAny(patterns, row.event.Key) {
			if err := r.deliverRow(noWait, row, flight{group: q.name, suspect: q.suspects > 0, parked: row.failure != nil}); err != nil {
				return err
			}
			if row.failure == nil {
				q.suspects--
			}
		} else if !q.saidSkipped {
			q.saidSkipped = true
			r.options.Logger.Warn("outbox: no member here takes a topic of the group, so its events wait in the database for one that does; the bus's RemoveTopic stops more from coming",
				"group", q.name, "key", row.event.Key)
		}
		q.cursor = row.seq
	}
	r.worked(q, more)
	return err
}

// handBack leaves a group whose members here have paused or closed to the other processes.
// The bus's copies must go first, or they would be handled both there and here.
func (r *relayer) handBack(ctx context.Context, q *queue) error {
	if r.flights.unparked(q.name) == 0 || r.bus.Draining() {
		return r.rest(ctx, q)
	}
	withdrawn, err := r.bus.Withdraw(ctx, q.name)
	if withdrawn {
		r.flights.outdate(q.name) // those that are left are out of reach, until their retry is due
		return r.rest(ctx, q)
	}
	if err == nil && q.lease.holder == r.name {
		_, err = r.hold(ctx, q)
	}
	return err
}

// crowds reports whether a group is to get no more for now, so that the others have room.
// Its queue may be empty while its events wait for a retry, or are parked.
func (r *relayer) crowds(q *queue) bool {
	crowds := r.bus.Crowded(r.flights.bytesOf(q.name))
	if crowds && !q.saidCrowds {
		q.saidCrowds = true
		r.options.Logger.Warn("outbox: a group's waiting and parked events are filling the broker, so its later ones stay in the database until there is room", "group", q.name)
	}
	return crowds
}

// deliverRow does nothing if the bus has the row already.
func (r *relayer) deliverRow(ctx context.Context, row row, as flight) error {
	const overhead = 256 // about what the broker adds
	as.size = int64(len(row.event.Body)) + overhead
	if !r.flights.add(row.seq, as) {
		return nil
	}
	switch err := r.bus.Deliver(ctx, as.group, row.seq, row.event, row.failure); {
	case errors.Is(err, relay.ErrTooLarge):
		r.Left(row.seq)
		r.options.Logger.Error("outbox: an event is too large for the broker; its row stays for the next start, and later events pass it",
			"group", as.group, "key", row.event.Key, "id", row.event.ID, "error", err)
	case err != nil:
		r.Left(row.seq)
		return fmt.Errorf("cannot pass the event %q to the group %q: %w", row.event.ID, as.group, err)
	case r.bus.Durable():
		r.Done(row.seq)
	}
	return nil
}
