package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/warren/warren/bus/internal/relay"
)

// A bus in memory knows only the groups that have subscribed in this process, since
// it started. So the database remembers them all, as a durable broker would.

// DeclareGroup implements [relay.Outbox].
func (r *relayer) DeclareGroup(ctx context.Context, group string, patterns []string) error {
	s := r.store
	defer r.wake()
	return r.changeGroup(ctx, group, func(tx *sql.Tx) error {
		_, err := s.exec(ctx, tx, `{insert new} INTO {queues} (name) VALUES (?){if new}`, group)
		for _, pattern := range patterns {
			if err == nil {
				_, err = s.exec(ctx, tx, `{insert new} INTO {topics} (queue_id, pattern) SELECT id, ? FROM {queues} WHERE name = ?{if new}`, pattern, group)
			}
		}
		return err
	})
}

const ofGroup = ` WHERE queue_id = (SELECT id FROM {queues} WHERE name = ?)`

// RemoveTopic implements [relay.Outbox].
func (r *relayer) RemoveTopic(ctx context.Context, group, pattern string) error {
	return r.changeGroup(ctx, group, func(tx *sql.Tx) error {
		_, err := r.store.exec(ctx, tx, `DELETE FROM {topics}`+ofGroup+` AND pattern = ?`, group, pattern)
		return err
	})
}

// DeleteGroup implements [relay.Outbox].
func (r *relayer) DeleteGroup(ctx context.Context, group string) error {
	defer r.flights.forget(group)
	return r.changeGroup(ctx, group, func(tx *sql.Tx) error {
		for _, statement := range []string{`DELETE FROM {deliveries}` + ofGroup, `DELETE FROM {topics}` + ofGroup, `DELETE FROM {queues} WHERE name = ?`} {
			if _, err := r.store.exec(ctx, tx, statement, group); err != nil {
				return err
			}
		}
		return nil
	})
}

// Groups implements [relay.Outbox].
func (r *relayer) Groups(ctx context.Context) (map[string]*relay.Group, error) {
	s, groups := r.store, map[string]*relay.Group{}
	named := func(name string) *relay.Group {
		if groups[name] == nil {
			groups[name] = new(relay.Group)
		}
		return groups[name]
	}
	if err := r.saveUnlessDelivering(ctx); err != nil {
		return nil, fmt.Errorf("outbox: cannot store what is done: %w", err)
	}
	topics, err := s.readTopics(ctx, s.db)
	if err != nil {
		return nil, fmt.Errorf("outbox: cannot read the groups: %w", err)
	}
	for group, patterns := range topics {
		named(group.name).Patterns = patterns
	}
	subscribed, _ := r.bus.Subscribed()
	err = s.each(ctx, s.db, `
		SELECT name, topic, parked_at <> 0, COUNT(*), MIN(published_at)
		FROM {deliveries} JOIN {queues} ON id = queue_id WHERE name <> '' GROUP BY 1, 2, 3`, nil, func(rows *sql.Rows) error {
		var name, topic string
		var parked bool
		var count int
		var oldest int64
		if err := rows.Scan(&name, &topic, &parked, &count, &oldest); err != nil {
			return err
		}
		g := named(name)
		if parked {
			g.Parked += count
			return nil
		}
		g.Waiting += count
		if patterns := subscribed[name]; patterns != nil && !matchesAny(patterns, topic) {
			g.SetAside += count
		}
		if t := time.Unix(0, oldest); g.Oldest.IsZero() || t.Before(g.Oldest) {
			g.Oldest = t
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("outbox: cannot count the groups' events: %w", err)
	}
	for name, g := range groups {
		g.Waiting -= r.flights.unparked(name)
		g.Parked -= len(r.flights.parkedRows(name))
	}
	return groups, nil
}

// saveUnlessDelivering does not wait, as the relay may be waiting for memory. A row that
// the relay has read must stay marked as done, or it would be delivered again.
func (r *relayer) saveUnlessDelivering(ctx context.Context) error {
	select {
	case r.delivering <- struct{}{}:
		defer r.endDelivering()
		return r.flights.save(ctx, r.store)
	default:
		return nil
	}
}

func (r *relayer) changeGroup(ctx context.Context, group string, change func(*sql.Tx) error) error {
	if err := r.store.withTurn(ctx, change); err != nil {
		return fmt.Errorf("outbox: cannot store the group %q: %w", group, err)
	}
	return nil
}

// handOverGroups declares on a durable bus the groups that one in memory has stored.
// They would otherwise miss the events that are passed on before they subscribe there.
func (r *relayer) handOverGroups(ctx context.Context) error {
	if r.handedOver {
		return nil
	}
	topics, err := r.store.readTopics(ctx, r.store.db)
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(r.running, publishTimeout)
	defer cancel()
	for group, patterns := range topics {
		if err := r.bus.DeclareGroup(waiting, group.name, patterns); err != nil {
			return fmt.Errorf("cannot declare the stored group %q on the bus: %w", group.name, err)
		}
	}
	r.handedOver = true
	return nil
}

type storedGroup struct {
	id   int64 // of its queue
	name string
}

// readTopics returns the patterns of each group.
func (s *store) readTopics(ctx context.Context, in session) (map[storedGroup][]string, error) {
	topics := map[storedGroup][]string{}
	return topics, s.each(ctx, in, `SELECT id, name, pattern FROM {topics} JOIN {queues} ON id = queue_id`, nil, func(rows *sql.Rows) error {
		var g storedGroup
		var pattern string
		err := rows.Scan(&g.id, &g.name, &pattern)
		topics[g] = append(topics[g], pattern)
		return err
	})
}
