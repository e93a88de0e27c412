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

// publish passes a batch of events to a durable bus, each once the one before is safe there.
func (r *relayer) publish(ctx context.Context, q *queue) error {
	if err := r.deleteSent(ctx); err != nil {
		return err // or they would be sent again
	}
	if q.newest == 0 {
		return r.rest(ctx, q)
	}
	if err := r.handOverGroups(ctx); err != nil {
		return err
	}
	if held, err := r.hold(ctx, q); !held {
		return err
	}
	batch, more, err := q.batcher.read(ctx, r.store, r.store.db, selectEvents)
	for _, row := range batch {
		if len(r.sent) > 0 && !time.Now().Before(r.renewalOf(q)) || r.bus.Draining() {
			more = true
			break
		}
		waiting, cancel := context.WithTimeout(r.running, publishTimeout)
		err = r.bus.Publish(waiting, row.event)
		cancel()
		if errors.Is(err, relay.ErrTooLarge) {
			err = r.postpone(ctx, row, err)
		}
		if err != nil {
			err = fmt.Errorf("cannot publish the event %q of %q: %w", row.event.ID, row.event.Key, err)
			break
		}
		r.sent = append(r.sent, row.seq)
	}
	r.worked(q, more)
	return errors.Join(err, r.deleteSent(ctx))
}

// postponement is how long an event that is too large waits for the broker's limit to be raised.
const postponement = 10 * time.Minute

// postpone schedules a copy of an event, so that its row can go and those behind it can pass.
func (r *relayer) postpone(ctx context.Context, row row, cause error) error {
	e := row.event
	r.options.Logger.Error("outbox: an event is too large for the broker; it is tried again later, and later events pass it",
		"key", e.Key, "id", e.ID, "after", postponement, "error", cause)
	e.Time = time.Now().Add(postponement)
	return r.store.schedule(ctx, r.store.db, fmt.Sprintf("too large %d", row.seq), e)
}

func (r *relayer) deleteSent(ctx context.Context) error {
	err := r.store.deleteRows(ctx, r.store.db, "{events}", r.sent)
	if err == nil {
		r.sent = nil
	}
	return err
}

// fanOut replaces a batch of events by a delivery for each group that they are for.
// It is one transaction, so it needs no lease.
func (r *relayer) fanOut(ctx context.Context, q *queue) error {
	s := r.store
	var events []relay.Event
	var more bool
	if err := r.beginDelivering(ctx); err != nil {
		return err
	}
	defer r.endDelivering()
	err := s.withTurn(ctx, func(tx *sql.Tx) (err error) {
		var batch []row
		if batch, more, err = q.batcher.read(ctx, s, tx, selectEvents); len(batch) == 0 {
			return err
		}
		topics, err := s.readTopics(ctx, tx)
		if err != nil {
			return err
		}
		for group, patterns := range topics {
			if rows := assign(batch, group.name, patterns); len(rows) > 0 {
				statement := fmt.Sprintf(`INSERT INTO {deliveries} (queue_id, %[1]s) SELECT %d, %[1]s %[3]s ORDER BY seq`, eventColumns, group.id, s.from("{events}", rows))
				if _, err := tx.ExecContext(ctx, s.expand(statement)); err != nil {
					return err
				}
			}
		}
		var all []int64
		for _, row := range batch {
			all, events = append(all, row.seq), append(events, row.event)
		}
		return s.deleteRows(ctx, tx, "{events}", all)
	})
	if err == nil {
		r.bus.Announce(events)
		r.worked(q, more)
	}
	return err
}

// AwaitAnnounced implements [relay.Outbox].
func (r *relayer) AwaitAnnounced(ctx context.Context) error {
	err := r.beginDelivering(ctx)
	if err == nil {
		r.endDelivering()
	}
	return err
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
	if !slices.Equal(patterns, q.patterns) {
		q.patterns, q.cursor = patterns, 0
	}
	if len(patterns) == 0 || q.newest <= q.cursor && r.flights.unparked(q.name) == 0 {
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
	if err != nil || ready > q.fetched/2 {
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
		if r.bus.Draining() {
			break
		}
		if matchesAny(patterns, row.event.Key) {
			if err := r.deliverRow(noWait, row, flight{group: q.name, suspect: q.suspects > 0, parked: row.failure != nil}); err != nil {
				return err
			}
			if row.failure == nil {
				q.suspects--
			}
		}
		q.cursor = row.seq
	}
	r.worked(q, more)
	return err
}

// deliverRow does nothing if the bus has the row already.
func (r *relayer) deliverRow(ctx context.Context, row row, as flight) error {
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
