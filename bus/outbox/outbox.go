// Package outbox publishes a bus's events inside the application's own database
// transactions, and lets handlers have their effect once.
//
//	box, err := outbox.Open(ctx, db, outbox.SQLite, events, nil)
//	_, err = OrderPaid.Subscribe(events, "billing", outbox.Once(box, bill), nil)
//	box.Start()
//	err = outbox.Publish(ctx, box, tx, OrderPaid, order)
//
// An event is a row that the transaction writes, so it exists if and only if that
// commits. A relay in each process passes the rows to the bus. On a bus that keeps
// its events only in memory, each group has a row until it is done with the event,
// so a crash loses nothing there either. After a crash, the next process waits up to
// [Options].Lease before it carries on with the events that were under way.
//
// The package needs only [database/sql], with any driver for PostgreSQL, MariaDB
// or SQLite.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"time"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/internal/relay"
)

// Options configure an outbox. The zero value gives the defaults.
type Options struct {
	// Prefix starts the names of the tables. It has up to 40 lower-case ASCII
	// letters, digits and underscores, and no digit first. The default is "outbox".
	Prefix string
	// ManualSchema makes Open fail, rather than create the tables, if they are
	// missing. [Schema] gives their SQL.
	ManualSchema bool
	// PollInterval is how often an idle relay looks for what other processes have
	// committed. The default is 250 milliseconds.
	PollInterval time.Duration
	// Lease is how long other relays wait for one that has died while it had work.
	// The default is 5 seconds.
	Lease time.Duration
	// Retention is how long [Once] remembers an event, and how long an event that
	// nothing has subscribed to waits for a group. The default is 7 days.
	Retention time.Duration
	// Logger receives reports of trouble with the database or the bus. The default is [slog.Default].
	Logger *slog.Logger
}

// Outbox joins a database to a bus. It is safe for concurrent use. It needs no
// closing, since it stops when its bus shuts down.
type Outbox struct {
	store    *store
	recorder *bus.Bus
	relay    *relayer
}

// Open creates the tables if need be, and returns the bus's outbox; a bus can have
// one. Options may be nil. Events can be published at once, and are passed on after
// [Outbox.Start]. The database must stay open until the bus has shut down.
func Open(ctx context.Context, db *sql.DB, dialect Dialect, events *bus.Bus, options *Options) (*Outbox, error) {
	var o Options
	if options != nil {
		o = *options
	}
	if db == nil || events == nil {
		return nil, invalid("the database or the bus is nil")
	}
	if min(o.PollInterval, o.Lease, o.Retention) < 0 {
		return nil, invalid("PollInterval, Lease or Retention is negative")
	}
	o.PollInterval = cmp.Or(o.PollInterval, 250*time.Millisecond)
	o.Lease = cmp.Or(o.Lease, 5*time.Second)
	o.Retention = cmp.Or(o.Retention, 7*24*time.Hour)
	o.Logger = cmp.Or(o.Logger, slog.Default())

	s, err := newStore(db, dialect, o.Prefix)
	if err != nil {
		return nil, err
	}
	if err := s.prepare(ctx, !o.ManualSchema); err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	r := newRelayer(s, o)
	link, err := relay.Attach(ctx, events, r)
	if err != nil {
		return nil, fmt.Errorf("outbox: cannot join the bus: %w", err)
	}
	r.bus = link
	return &Outbox{store: s, recorder: link.Recorder(), relay: r}, nil
}

// Start starts the relay, which runs until the bus shuts down. Call it once the
// program has subscribed, so that a new group gets the events that are waiting.
// Calling it again does nothing.
func (o *Outbox) Start() { o.relay.start() }

// Backlog counts the events that are in the database.
type Backlog struct {
	Unsent    int // committed, and not yet passed on
	Scheduled int
	Unclaimed int // waiting for a group that has their topic
	// Waiting and Parked are by group, and only for a bus in memory. They leave out
	// the groups that have none.
	Waiting, Parked map[string]int
}

// Backlog returns the counts for all processes, at one moment.
func (o *Outbox) Backlog(ctx context.Context) (Backlog, error) {
	b := Backlog{Waiting: map[string]int{}, Parked: map[string]int{}}
	err := o.store.each(ctx, o.store.db, `
		SELECT 'unsent', '', COUNT(*) FROM {events}
		UNION ALL SELECT 'scheduled', '', COUNT(*) FROM {scheduled}
		UNION ALL SELECT CASE WHEN q.name = '' THEN 'unclaimed' WHEN d.parked_at = 0 THEN 'waiting' ELSE 'parked' END, q.name, COUNT(*)
			FROM {deliveries} d JOIN {queues} q ON q.id = d.queue_id GROUP BY 1, 2`, nil, func(rows *sql.Rows) error {
		var state, group string
		var count int
		err := rows.Scan(&state, &group, &count)
		switch state {
		case "unsent":
			b.Unsent = count
		case "scheduled":
			b.Scheduled = count
		case "unclaimed":
			b.Unclaimed = count
		case "waiting":
			b.Waiting[group] = count
		case "parked":
			b.Parked[group] = count
		}
		return err
	})
	if err != nil {
		return Backlog{}, fmt.Errorf("outbox: cannot count the backlog: %w", err)
	}
	return b, nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: outbox: %s", bus.ErrInvalid, fmt.Sprintf(format, args...))
}
