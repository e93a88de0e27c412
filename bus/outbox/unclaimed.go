package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"
)

// An event that nothing on the bus takes is unclaimed. It becomes a delivery of the queue
// with no name, whose parked_at says since when, and so holds up no other event.
//
// Whenever the groups' patterns change, the relay makes a search: it passes on the
// unclaimed events that match them, in order, before any newer event.
//
// RabbitMQ's catalog also lists a group whose queue has been deleted, or is yet to be bound.
// The patterns do not change when that is mended, so each look tries its first event again.

// unclaimed is a relay's view of those events. But for declaredAt, it is the goroutine's own.
type unclaimed struct {
	exist bool // at the last survey, or since

	patterns []string  // of all groups, sorted
	lookedAt time.Time // for the patterns
	searched bool      // no unclaimed event is left for them
	unbound  unbound   // but for these
	search   *search   // or nil

	declaredAt atomic.Pointer[time.Time] // a group, in this process
	logged     map[string]bool           // by topic
}

type search struct {
	startAt  time.Time
	patterns []string
	cursor   int64
	batcher  batcher
	unbound  unbound
	isRepeat bool // it is for the unbound patterns alone
	released bool // it has passed an event on
}

// unbound are listed patterns for whose events the broker has had no queue.
type unbound struct {
	patterns []string
	cursor   int64 // before the first of those events
}

const (
	// settleTime is how long a program has to subscribe all its groups, if it does not use
	// Wire. Otherwise the first would get the waiting events, and the others would not.
	settleTime = time.Second
	// lookInterval is how often the patterns are read while nothing suggests a change.
	lookInterval = 5 * time.Second
	// mostLoggedTopics bounds what is remembered, and logged, if topics have IDs in them.
	mostLoggedTopics = 1000
)

// GroupComing implements [relay.Outbox].
func (r *relayer) GroupComing() {
	now := time.Now()
	r.unclaimed.declaredAt.Store(&now)
	r.wake()
}

// nextLook returns when the patterns are to be read again.
func (r *relayer) nextLook() time.Time {
	u := &r.unclaimed
	if at := u.declaredAt.Load(); at != nil && u.lookedAt.Sub(*at) < lookInterval {
		return u.lookedAt.Add(settleTime / 4)
	}
	return u.lookedAt.Add(max(lookInterval, r.options.PollInterval))
}

// wantsSearch reports whether unclaimed events may have got a group.
func (r *relayer) wantsSearch() bool {
	u := &r.unclaimed
	if !u.exist {
		return false
	}
	if next := r.nextLook(); u.searched && u.search == nil && time.Now().Before(next) {
		r.lookAgainBy(next)
		return false
	}
	return true
}

// mayOvertake reports whether a row's topic may have unclaimed events, and a group by now.
func (u *unclaimed) mayOvertake(next row) bool {
	return u.exist && !u.isTaken(next.event.Key)
}

// isTaken reports whether some group has a topic, for all that the relay knows.
func (u *unclaimed) isTaken(key string) bool {
	return matchesAny(u.patterns, key) && !matchesAny(u.unbound.patterns, key)
}

func (u *unclaimed) setPatterns(patterns []string) {
	slices.Sort(patterns)
	patterns = slices.Compact(patterns)
	u.lookedAt = time.Now()
	if !slices.Equal(patterns, u.patterns) {
		u.patterns, u.searched = patterns, false
	}
}

func patternsOf(topics map[storedGroup][]string) []string {
	return slices.Concat(slices.Collect(maps.Values(topics))...)
}

func (r *relayer) readPatterns(ctx context.Context) ([]string, error) {
	if !r.bus.Durable() {
		topics, err := r.store.readTopics(ctx, r.store.db)
		return patternsOf(topics), err
	}
	waiting, cancel := context.WithTimeout(r.running, publishTimeout)
	defer cancel()
	return r.bus.Patterns(waiting)
}

// searchUnclaimed does one step, and reports whether newer events may now be passed on.
func (r *relayer) searchUnclaimed(ctx context.Context, q *queue) (done bool, err error) {
	u := &r.unclaimed
	if u.search == nil {
		if err := r.beginSearch(ctx, q); err != nil || u.search == nil {
			return err == nil, err
		}
	}
	s := u.search
	if time.Now().Before(s.startAt) {
		r.lookAgainBy(s.startAt)
		return false, nil
	}
	if !s.startAt.IsZero() { // more groups may have come
		if err := r.beginSearch(ctx, q); err != nil || u.search == nil {
			return err == nil, err
		}
		s = u.search
		s.startAt = time.Time{}
	}
	step := r.shareUnclaimed
	if r.bus.Durable() {
		step = r.publishUnclaimed
		if held, err := r.hold(ctx, q); !held {
			u.search = nil // the relay that has the lease may leave nothing to do
			return false, err
		}
	}
	more, err := step(ctx, q, s)
	r.worked(q, true)
	if err != nil || more {
		return false, err
	}
	u.search, u.unbound = nil, s.unbound
	u.searched = u.searched || !s.isRepeat
	return s.isRepeat && !s.released, nil
}

// beginSearch reads the patterns. It leaves no search if no unclaimed event matches them.
func (r *relayer) beginSearch(ctx context.Context, q *queue) error {
	u := &r.unclaimed
	patterns, err := r.readPatterns(ctx)
	if err != nil {
		return fmt.Errorf("cannot list the groups: %w", err)
	}
	u.setPatterns(patterns)
	r.lookAgainBy(r.nextLook())
	u.search = nil
	if u.searched {
		if len(u.unbound.patterns) > 0 {
			u.search = &search{patterns: slices.Clone(u.unbound.patterns), cursor: u.unbound.cursor, isRepeat: true}
		}
		return nil
	}
	u.unbound = unbound{}
	var first int64
	err = r.store.each(ctx, r.store.db, `SELECT topic, MIN(seq) FROM {deliveries} WHERE queue_id = ? GROUP BY topic`, []any{q.id}, func(rows *sql.Rows) error {
		var topic string
		var seq int64
		err := rows.Scan(&topic, &seq)
		if (first == 0 || seq < first) && matchesAny(u.patterns, topic) {
			first = seq
		}
		return err
	})
	u.searched = err == nil && first == 0
	if err == nil && first > 0 {
		u.search = &search{startAt: time.Now().Add(settleTime), patterns: slices.Clone(u.patterns), cursor: first - 1}
	}
	return err
}

// shareUnclaimed gives a batch to the groups of a bus in memory.
func (r *relayer) shareUnclaimed(ctx context.Context, q *queue, s *search) (more bool, err error) {
	cursor := s.cursor
	err = r.share(ctx, "{deliveries}", func(tx *sql.Tx, topics map[storedGroup][]string) (claimed []row, err error) {
		var batch []row
		batch, more, err = s.batcher.read(ctx, r.store, tx, selectDeliveries, q.id, s.cursor)
		current := patternsOf(topics)
		for _, row := range batch {
			if cursor = row.seq; matchesAny(s.patterns, row.event.Key) && matchesAny(current, row.event.Key) {
				claimed = append(claimed, row)
			}
		}
		return claimed, err
	})
	if err == nil {
		s.cursor = cursor
	}
	return more, err
}

// keepUnclaimed moves rows from the table of events, in a turn.
func (r *relayer) keepUnclaimed(ctx context.Context, tx *sql.Tx, q *queue, rows []row) error {
	if len(rows) == 0 {
		return nil
	}
	s, u := r.store, &r.unclaimed
	u.exist = true
	for _, row := range rows {
		e := row.event
		if u.isTaken(e.Key) { // its group has gone, or was listed before it was bound
			u.searched = false
		}
		if !u.logged[e.Key] && len(u.logged) < mostLoggedTopics {
			u.logged[e.Key] = true
			r.options.Logger.Warn("outbox: no group has this topic, so its events wait in the database for one", "key", e.Key, "id", e.ID, "for", r.options.Retention)
		}
	}
	statement := fmt.Sprintf(`INSERT INTO {deliveries} (queue_id, parked_at, %[1]s) SELECT %d, %d, %[1]s %[4]s ORDER BY seq`,
		eventColumns, q.id, max(nanoseconds(time.Now()), 1), s.from("{events}", numbersOf(rows)))
	if _, err := tx.ExecContext(ctx, s.expand(statement)); err != nil {
		return err
	}
	return s.deleteRows(ctx, tx, "{events}", numbersOf(rows))
}

// cleanUnclaimed deletes some of the events that have waited since before that time, and
// reports whether it found any.
func (r *relayer) cleanUnclaimed(ctx context.Context, before time.Time) (bool, error) {
	if u := &r.unclaimed; !u.exist || !u.searched {
		return false, nil
	}
	var old []int64
	var oldestTopic string
	err := r.store.each(ctx, r.store.db, `SELECT seq, topic, parked_at FROM {deliveries} WHERE queue_id = ? ORDER BY seq LIMIT ?`,
		[]any{r.queues[""].id, batchRows}, func(rows *sql.Rows) error {
			var seq, since int64
			var topic string
			if err := rows.Scan(&seq, &topic, &since); err != nil || since >= nanoseconds(before) {
				return cmp.Or(err, errEnough)
			}
			old, oldestTopic = append(old, seq), cmp.Or(oldestTopic, topic)
			return nil
		})
	if err == nil {
		err = r.store.deleteRows(ctx, r.store.db, "{deliveries}", old)
	}
	if err != nil || len(old) == 0 {
		return false, err
	}
	r.bus.CountUnrouted(len(old))
	r.options.Logger.Warn("outbox: deleted events for which no group came", "count", len(old), "key", oldestTopic, "after", r.options.Retention)
	return true, nil
}
