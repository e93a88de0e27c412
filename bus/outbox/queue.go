package outbox

import (
	"context"
	"database/sql"
	"time"
)

// queue is a relay's view of a row in the table of queues. The one with no name
// stands for the table of events, and each other for a group's deliveries.
//
// A relay passes on a queue's rows only while it has the lease, which it takes when
// there is work and gives up when it is idle. Leases only save duplicates: a relay
// that has lost one without knowing still sends rows in order, and deletes only
// what is done. No two clocks are compared. A lease has run out when the one who
// wants it has seen no renewal for its length.
type queue struct {
	id     int64
	name   string
	newest int64 // the highest number of its rows, or 0

	lease     lease
	seenSince time.Time // that the lease has been as it is
	workedAt  time.Time
	awaited   lease // the last for which a wait has been logged

	batcher  batcher
	cursor   int64    // deliveries up to here have been looked at
	patterns []string // with which they were
	fetched  int      // in the last batch
	suspects int      // how many of the next deliveries are: see crashes.go

	saidSkipped bool // a delivery that has no handler here has been logged
	saidCrowds  bool
}

type lease struct {
	holder   string // or ""
	renewals int64
	length   time.Duration
}

// survey brings the queues up to date, in the one query that an idle relay makes.
// It returns when the next scheduled event is due, or the zero time.
func (r *relayer) survey(ctx context.Context) (due time.Time, err error) {
	queues := make(map[string]*queue, len(r.queues))
	err = r.store.each(ctx, r.store.db, `
		SELECT id, name, holder, renewals, lease,
			COALESCE((SELECT MAX(seq) FROM {events}), 0),
			COALESCE((SELECT MAX(seq) FROM {deliveries} d WHERE d.queue_id = q.id), 0),
			(SELECT MIN(published_at) FROM {scheduled})
		FROM {queues} q`, nil, func(rows *sql.Rows) error {
		var id, newestEvent, newest int64
		var name string
		var l lease
		var first sql.NullInt64
		if err := rows.Scan(&id, &name, &l.holder, &l.renewals, &l.length, &newestEvent, &newest, &first); err != nil {
			return err
		}
		q := r.queues[name]
		if q == nil || q.id != id {
			q = &queue{id: id, name: name, seenSince: time.Now()}
		}
		if q.lease != l {
			q.lease, q.seenSince = l, time.Now()
		}
		if name == "" {
			r.unclaimed.exist, newest = newest > 0, newestEvent
		}
		q.newest, queues[name] = newest, q
		if first.Valid {
			due = time.Unix(0, first.Int64)
		}
		return nil
	})
	if err == nil {
		r.queues = queues
	}
	return due, err
}

// hold takes or renews the lease as needed, and reports whether this relay has it.
func (r *relayer) hold(ctx context.Context, q *queue) (bool, error) {
	own := q.lease.holder == r.name
	change := q.seenSince.Add(q.lease.length)
	if own {
		change = r.renewalOf(q)
	}
	if q.lease.holder != "" && time.Now().Before(change) {
		r.lookAgainBy(change)
		if !own && q.awaited != q.lease && time.Since(q.seenSince) > q.lease.length/2 {
			q.awaited = q.lease
			r.options.Logger.Info("outbox: waiting for the lease of a relay that may have died", "group", q.name, "left", time.Until(change).Round(time.Millisecond))
		}
		return own, nil
	}
	now, next := time.Now(), lease{r.name, q.lease.renewals + 1, r.options.Lease}
	won, err := r.store.exec(ctx, r.store.db, `UPDATE {queues} SET holder = ?, renewals = ?, lease = ? WHERE id = ? AND renewals = ?`,
		next.holder, next.renewals, int64(next.length), q.id, q.lease.renewals)
	if won {
		if q.lease.holder != "" && !own {
			q.suspects = mostSuspects
		}
		q.lease, q.seenSince = next, now
		r.lookAgainBy(r.renewalOf(q))
	}
	return won, err
}

func (r *relayer) renewalOf(q *queue) time.Time { return q.seenSince.Add(r.options.Lease / 3) }

// linger is how long a lease is kept with no work, so that a steady trickle of
// events does not cost two more writes for each.
const linger = time.Second

// rest gives up the lease, if this relay has it, once it has had no work for a while.
func (r *relayer) rest(ctx context.Context, q *queue) error {
	if q.lease.holder != r.name {
		return nil
	}
	if end := q.workedAt.Add(linger); time.Now().Before(end) {
		r.lookAgainBy(end)
		return nil
	}
	if err := r.flights.save(ctx, r.store); err != nil {
		return err // or the next holder would repeat what has just been done or parked
	}
	_, err := r.store.exec(ctx, r.store.db, `UPDATE {queues} SET holder = '', renewals = renewals + 1 WHERE id = ? AND holder = ?`, q.id, r.name)
	return err
}
