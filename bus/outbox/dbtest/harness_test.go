package dbtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	_ "modernc.org/sqlite"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/warrentest"
)

func TestMain(m *testing.M) {
	if settings := os.Getenv(victimVariable); settings != "" {
		runUntilKilled(settings)
	}
	goleak.VerifyTestMain(m)
}

const (
	numbers = bus.Topic[int]("number")
	others  = bus.Topic[int]("other")
)

var errBoom = errors.New("boom")

// database says how to reach an empty database.
type database struct {
	Dialect        outbox.Dialect
	Driver, Source string
}

func newDatabase(t *testing.T, dialect outbox.Dialect) database {
	if dialect == outbox.SQLite {
		return database{dialect, "sqlite", filepath.Join(t.TempDir(), "test.db") + "?_pragma=busy_timeout(20000)&_pragma=journal_mode(wal)&_txlock=immediate"}
	}
	name := "test_" + strings.ToLower(rand.Text())
	variable, driver, suffix, cascade := "WARREN_POSTGRES_URL", "pgx", "&search_path="+name, " CASCADE"
	if dialect == outbox.MariaDB {
		variable, driver, suffix, cascade = "WARREN_MARIADB_DSN", "mysql", name, ""
	}
	if os.Getenv(variable) == "" {
		t.Skip(variable, "is not set")
	}
	server := database{dialect, driver, os.Getenv(variable)}.open(t)
	exec(t, server, "CREATE SCHEMA "+name)
	t.Cleanup(func() { exec(t, server, "DROP SCHEMA "+name+cascade) })
	return database{dialect, driver, os.Getenv(variable) + suffix}
}

func (d database) open(t *testing.T) *sql.DB {
	db, err := sql.Open(d.Driver, d.Source)
	require.NoError(t, err)
	db.SetMaxIdleConns(8)
	t.Cleanup(func() { db.Close() })
	return db
}

func exec(t *testing.T, db *sql.DB, statement string) {
	t.Helper()
	_, err := db.Exec(statement)
	require.NoError(t, err)
}

// world is one database and one kind of transport.
type world struct {
	*testing.T
	database
	db        *sql.DB
	transport func() bus.Transport // nil gives the default
	options   outbox.Options
	logs      list[string]
}

func newWorld(t *testing.T, dialect outbox.Dialect) *world {
	d := newDatabase(t, dialect)
	return &world{
		T: t, database: d, db: d.open(t), transport: func() bus.Transport { return nil },
		options: outbox.Options{PollInterval: 20 * time.Millisecond},
	}
}

// onEach runs a test on each database, with buses in memory.
func onEach(t *testing.T, test func(*world)) {
	for _, dialect := range []outbox.Dialect{outbox.SQLite, outbox.PostgreSQL, outbox.MariaDB} {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			test(newWorld(t, dialect))
		})
	}
}

// contract runs a test on each database and each transport.
func contract(t *testing.T, test func(*world)) {
	for name, use := range map[string]func(*world){"memory": func(*world) {}, "store": useStore, "amqp": useKit, "rabbitmq": useRabbitMQ} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(w *world) {
				use(w)
				test(w)
			})
		})
	}
}

// inVirtualTime runs a test on SQLite, whose driver needs no socket, with default options.
func inVirtualTime(t *testing.T, test func(*world)) {
	for name, use := range map[string]func(*world){"memory": func(*world) {}, "amqp": useKit} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newVirtualWorld(t)
				use(w)
				test(w)
			})
		})
	}
}

func newVirtualWorld(t *testing.T) *world {
	d := database{outbox.SQLite, "sqlite", ":memory:"}
	db := d.open(t)
	db.SetMaxOpenConns(1)
	return &world{T: t, database: d, db: db, transport: func() bus.Transport { return nil }}
}

func useStore(w *world) {
	store, err := boltstore.Open(w.TempDir())
	require.NoError(w, err)
	broker, err := warren.Open(&warren.Options{Store: store})
	require.NoError(w, err)
	w.Cleanup(func() { broker.Close() })
	w.transport = func() bus.Transport { return bus.Embedded(broker) }
}

func useKit(w *world) {
	s := warrentest.New(w.T)
	w.transport = func() bus.Transport { return rabbitmq.New("amqp://warren", &amqp.Config{Dial: s.Dial}) }
}

func useRabbitMQ(w *world) {
	url, management := os.Getenv("WARREN_RABBITMQ_URL"), os.Getenv("WARREN_RABBITMQ_MANAGEMENT_URL")
	if url == "" || management == "" {
		w.Skip("WARREN_RABBITMQ_URL and WARREN_RABBITMQ_MANAGEMENT_URL are not set")
	}
	host := "outbox-" + rand.Text()
	request := func(method string) {
		r, err := http.NewRequest(method, management+"/api/vhosts/"+host, nil)
		require.NoError(w, err)
		r.Close = true
		response, err := http.DefaultClient.Do(r)
		require.NoError(w, err)
		defer response.Body.Close()
		require.Less(w, response.StatusCode, 300)
	}
	request(http.MethodPut)
	w.Cleanup(func() { request(http.MethodDelete) })
	w.transport = func() bus.Transport { return rabbitmq.New(url+host, nil) }
}

// process is a bus with its outbox, as one program has.
type process struct {
	*world
	events *bus.Bus
	box    *outbox.Outbox
}

func (w *world) newProcess() *process { return w.newProcessWith(bus.Options{}) }

func (w *world) newProcessWith(options bus.Options) *process {
	logger := slog.New(slog.NewTextHandler(logWriter{&w.logs}, nil))
	options.Transport, options.Logger, w.options.Logger = w.transport(), logger, logger
	events, err := bus.Open(&options)
	require.NoError(w, err)
	w.Cleanup(func() { _, _ = events.Shutdown(context.Background()) }) // the tests that care do it themselves
	box, err := outbox.Open(w.Context(), w.db, w.Dialect, events, &w.options)
	require.NoError(w, err)
	return &process{w, events, box}
}

func (p *process) shutDown() {
	p.Helper()
	_, err := p.events.Shutdown(p.Context())
	require.NoError(p, err)
}

func (w *world) begin() *sql.Tx {
	tx, err := w.db.BeginTx(w.Context(), nil)
	require.NoError(w, err)
	return tx
}

func (w *world) commit(f func(*sql.Tx) error) {
	w.Helper()
	tx := w.begin()
	require.NoError(w, f(tx))
	require.NoError(w, tx.Commit())
}

// publish commits the numbers in one transaction.
func (p *process) publish(topic bus.Topic[int], values ...int) {
	p.commit(func(tx *sql.Tx) (err error) {
		for _, n := range values {
			err = cmp.Or(err, outbox.Publish(p.Context(), p.box, tx, topic, n))
		}
		return err
	})
}

func (p *process) subscribe(group string, options *bus.SubscribeOptions, handle func(context.Context, int) error) *bus.Subscription {
	s, err := numbers.Subscribe(p.events, group, handle, options)
	require.NoError(p, err)
	return s
}

func (p *process) collect(group string) *list[int] {
	got := new(list[int])
	p.subscribe(group, nil, got.handle)
	return got
}

func (p *process) backlog() outbox.Backlog {
	b, err := p.box.Backlog(p.Context())
	require.NoError(p, err)
	return b
}

func (p *process) awaitNoRows() {
	p.Helper()
	p.await("an empty outbox", func() bool {
		b := p.backlog()
		return b.Unsent+len(b.Waiting)+len(b.Parked) == 0
	})
}

// await polls, since a database has no channel to wait on.
func (w *world) await(what string, reached func() bool) {
	w.Helper()
	for limit := time.Now().Add(time.Minute); !reached(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(limit) {
			w.Fatalf("gave up waiting for %s; the log:\n%s", what, strings.Join(w.logs.all(), ""))
		}
	}
}

func (w *world) expect(got *list[int], want ...int) {
	w.Helper()
	w.await("events", func() bool { return len(got.all()) >= len(want) })
	require.Equal(w, want, got.all())
}

func (w *world) logged(text string) bool {
	return strings.Contains(strings.Join(w.logs.all(), ""), text)
}

func (w *world) count(query string) (n int) {
	require.NoError(w, w.db.QueryRow(query).Scan(&n))
	return n
}

type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, item)
}

func (l *list[T]) handle(_ context.Context, item T) error {
	l.add(item)
	return nil
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return append([]T(nil), l.items...)
}

type logWriter struct{ lines *list[string] }

func (w logWriter) Write(line []byte) (int, error) {
	w.lines.add(string(line))
	return len(line), nil
}

func upTo(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}
