package dbtest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"os"
	osexec "os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

// The servers are shared, so neither this test nor its cases may run beside another.
func TestThroughACrashOfTheDatabaseEachCommittedEventHasItsEffectOnceAndInOrder(t *testing.T) {
	script := os.Getenv("WARREN_DATABASE_SCRIPT")
	if script == "" {
		t.Skip("WARREN_DATABASE_SCRIPT is not set")
	}
	for dialect, server := range map[outbox.Dialect]string{outbox.PostgreSQL: "postgres", outbox.MariaDB: "mariadb"} {
		for transport, use := range map[string]func(*world){"memory": func(*world) {}, "amqp": useKit} {
			t.Run(server+"/"+transport, func(t *testing.T) {
				w := newWorld(t, dialect)
				use(w)
				testCrash(w, func() {
					output, err := osexec.Command(script, "crash", server).CombinedOutput()
					require.NoError(w, err, "%s", output)
				})
			})
		}
	}
}

func testCrash(w *world, crash func()) {
	exec(w.T, w.db, `CREATE TABLE orders (n BIGINT)`)
	exec(w.T, w.db, `CREATE TABLE effects (n BIGINT, place BIGINT)`)
	p, ctx := w.newProcess(), w.Context()
	var handled atomic.Int64
	p.subscribe("group", nil, outbox.Once(p.box, func(ctx context.Context, tx *sql.Tx, n int) error {
		_, err := tx.ExecContext(ctx, fmt.Sprintf(`INSERT INTO effects VALUES (%d, %d)`, n, handled.Add(1)))
		return err
	}))
	p.box.Start()
	order := func(n int) error {
		tx, err := w.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // the first error is the one to report
		if _, err := tx.ExecContext(ctx, fmt.Sprintf(`INSERT INTO orders VALUES (%d)`, n)); err != nil {
			return err
		}
		if err := outbox.Publish(ctx, p.box, tx, numbers, n); err != nil {
			return err
		}
		return tx.Commit()
	}
	writing, stop := context.WithCancel(ctx)
	var writer sync.WaitGroup
	var failures atomic.Int64
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for n := 0; writing.Err() == nil; n++ {
			if order(n) != nil {
				failures.Add(1)
			}
			time.Sleep(time.Millisecond)
		}
	})
	w.await("work before the crash", func() bool { return handled.Load() > 100 })
	crash()
	before := handled.Load()
	w.await("work after the crash", func() bool { return handled.Load() > before+100 })
	stop()
	writer.Wait()
	require.Positive(w, failures.Load(), "the database has been away")

	column := func(query string) (values []int) {
		rows, err := w.db.Query(query)
		require.NoError(w, err)
		defer rows.Close()
		for rows.Next() {
			values = append(values, 0)
			require.NoError(w, rows.Scan(&values[len(values)-1]))
		}
		require.NoError(w, rows.Err())
		return values
	}
	orders := column(`SELECT n FROM orders ORDER BY n`)
	w.await("all effects", func() bool { return w.count(`SELECT COUNT(*) FROM effects`) >= len(orders) })
	p.awaitNoRows()
	assert.Equal(w, orders, column(`SELECT n FROM effects ORDER BY place`))
}

// forgetful loses the answer to a commit when it is armed.
type forgetful struct {
	unreliable
	armed atomic.Bool
}

func (f *forgetful) Connect(ctx context.Context) (driver.Conn, error) {
	connection, err := f.unreliable.Connect(ctx)
	return forgetfulConnection{connection, f}, err
}

type forgetfulConnection struct {
	driver.Conn
	connector *forgetful
}

func (c forgetfulConnection) Begin() (driver.Tx, error) {
	tx, err := c.Conn.(driver.ConnBeginTx).BeginTx(context.Background(), driver.TxOptions{})
	return forgetfulTx{tx, c.connector}, err
}

type forgetfulTx struct {
	driver.Tx
	connector *forgetful
}

func (tx forgetfulTx) Commit() error {
	if err := tx.Tx.Commit(); err != nil || !tx.connector.armed.Swap(false) {
		return err
	}
	return errBoom
}

func TestTheHistoryHasTheEventsOfACommitWhoseAnswerWasLost(t *testing.T) {
	w := newWorld(t, outbox.SQLite)
	connector := &forgetful{unreliable: unreliable{driver: w.db.Driver(), source: w.Source}}
	w.db = sql.OpenDB(connector)
	w.Cleanup(func() { w.db.Close() })
	p := w.newProcessWith(bus.Options{History: &bus.History{Topics: []string{"#"}}})
	early := p.collect("early")
	p.publish(numbers, 1, 2)
	connector.armed.Store(true)
	p.box.Start()
	w.expect(early, 1, 2)
	require.True(w, w.logged("boom"))

	var late list[int]
	p.subscribe("late", &bus.SubscribeOptions{From: bus.Beginning}, late.handle)
	p.publish(numbers, 3)
	w.expect(&late, 1, 2, 3)
}

func TestTheAttemptThatAnOutageInterruptsDoesNotCount(t *testing.T) {
	w := newWorld(t, outbox.SQLite)
	connector := &unreliable{driver: w.db.Driver(), source: w.Source}
	w.db = sql.OpenDB(connector)
	w.db.SetMaxIdleConns(0)
	w.Cleanup(func() { w.db.Close() })
	p := w.newProcess()
	var got list[int]
	var interrupted atomic.Bool
	p.subscribe("group", &bus.SubscribeOptions{Attempts: 1}, outbox.Once(p.box, func(ctx context.Context, _ *sql.Tx, n int) error {
		if !interrupted.Swap(true) {
			connector.down.Store(true)
			return errBoom
		}
		return got.handle(ctx, n)
	}))
	p.publish(numbers, 1)
	p.box.Start()
	w.await("the failure", func() bool { return p.events.Stats().Retried+p.events.Stats().Parked > 0 })
	connector.down.Store(false)
	require.Zero(w, p.events.Stats().Parked)
	w.expect(&got, 1)
}
