package dbtest

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"os"
	osexec "os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
	"github.com/warren/warren/bus/rabbitmq"
)

var (
	kills = flag.Int("kills", 8, "how often each of two processes is killed")
	seed  = flag.Uint64("seed", 1, "for the moments at which they are")
)

const victimVariable = "WARREN_OUTBOX_VICTIM"

// victim is a program that places orders, and bills, ships and reminds of them.
type victim struct {
	Database database
	Broker   string // a URL, or "" for a bus in memory
	Writer   int    // 0 places none
	Poisoned bool   // billing the second order ends the process
}

type order struct{ Writer, N int }

const (
	placed = bus.Topic[order]("order.placed")
	billed = bus.Topic[order]("order.billed")
	due    = bus.Topic[order]("order.due")
)

const createEffects = "CREATE TABLE effects (step VARCHAR(20), writer INTEGER, n INTEGER, place INTEGER)"

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func runUntilKilled(settings string) {
	var v victim
	check(json.Unmarshal([]byte(settings), &v))
	db, err := sql.Open(v.Database.Driver, v.Database.Source)
	check(err)
	db.SetMaxIdleConns(8)
	if v.Database.Dialect == outbox.SQLite {
		db.SetMaxOpenConns(1) // so that its writers take turns fairly
	}
	var options bus.Options
	if v.Broker != "" {
		options.Transport = rabbitmq.New(v.Broker, nil)
	}
	events, err := bus.Open(&options)
	check(err)
	ctx := context.Background()
	box, err := outbox.Open(ctx, db, v.Database.Dialect, events, &outbox.Options{Lease: 60 * time.Millisecond, PollInterval: 20 * time.Millisecond})
	check(err)

	subscribe := func(topic bus.Topic[order], group string, options *bus.SubscribeOptions, next bus.Topic[order]) {
		_, err := topic.Subscribe(events, group, outbox.Once(box, func(ctx context.Context, tx *sql.Tx, o order) error {
			if v.Poisoned && group == "billing" && o.N == 1 {
				os.Exit(1)
			}
			_, err := tx.ExecContext(ctx, fmt.Sprintf(`INSERT INTO effects SELECT '%s', %d, %d, COUNT(*) FROM effects WHERE step = '%[1]s' AND writer = %[2]d`, group, o.Writer, o.N))
			if err == nil && next != "" {
				err = outbox.Publish(ctx, box, tx, next, o)
			}
			if e, _ := bus.EventFrom(ctx); err == nil && e.Attempt == 1 && o.N%7 == 0 {
				return errBoom
			}
			return err
		}), options)
		check(err)
	}
	subscribe(placed, "billing", &bus.SubscribeOptions{Exclusive: true, Backoff: time.Millisecond}, billed)
	subscribe(placed, "stock", &bus.SubscribeOptions{LetPass: true, Backoff: time.Millisecond}, "")
	subscribe(billed, "shipping", &bus.SubscribeOptions{Backoff: time.Millisecond}, "")
	subscribe(due, "reminders", &bus.SubscribeOptions{Backoff: time.Millisecond}, "")
	box.Start()
	fmt.Println("started")

	for limit := time.Now().Add(2 * time.Minute); time.Now().Before(limit); time.Sleep(10 * time.Millisecond) {
		if v.Writer != 0 {
			if err := placeOrder(ctx, db, box, v.Writer); err != nil {
				log.Print(err) // such as a conflict with the last commit of the one that was killed
			}
		}
	}
	log.Fatal("nobody has killed this process")
}

func placeOrder(ctx context.Context, db *sql.DB, box *outbox.Outbox, writer int) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // the first error is the one to report
	o := order{Writer: writer}
	err = tx.QueryRow(fmt.Sprintf("SELECT COUNT(*) FROM orders WHERE writer = %d", writer)).Scan(&o.N)
	if err == nil {
		_, err = tx.Exec(fmt.Sprintf("INSERT INTO orders VALUES (%d, %d)", writer, o.N))
	}
	if err == nil {
		err = outbox.Publish(ctx, box, tx, placed, o)
	}
	if err == nil {
		err = outbox.Schedule(ctx, box, tx, due, fmt.Sprint(o), time.Now().Add(30*time.Millisecond), o)
	}
	if err != nil || rand.N(5) == 0 {
		return err
	}
	return tx.Commit()
}

// start returns, once the process runs, a function that kills it.
func (v victim) start(w *world) (kill func()) {
	settings, err := json.Marshal(v)
	require.NoError(w, err)
	cmd := osexec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), victimVariable+"="+string(settings)), logWriter{&w.logs}
	output, err := cmd.StdoutPipe()
	require.NoError(w, err)
	require.NoError(w, cmd.Start())
	kill = func() {
		_ = cmd.Process.Kill() // it may be dead already
		_ = cmd.Wait()
	}
	w.Cleanup(kill)
	require.True(w, bufio.NewScanner(output).Scan(), "the process did not start: %v", w.logs.all())
	return kill
}

func TestSIGKILLAtRandomMomentsLosesNothingAndRepeatsNoEffect(t *testing.T) {
	t.Run("memory", func(t *testing.T) { onEach(t, func(w *world) { killAtRandom(w, "") }) })
	t.Run("amqp", func(t *testing.T) {
		onEach(t, func(w *world) {
			broker := warren.New()
			w.Cleanup(func() { broker.Close() })
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(w, err)
			server := amqpserver.New(broker, nil)
			go server.Serve(listener) //nolint:errcheck // it ends with Close
			w.Cleanup(func() { server.Close() })
			killAtRandom(w, "amqp://guest:guest@"+listener.Addr().String())
		})
	})
}

func killAtRandom(w *world, broker string) {
	exec(w.T, w.db, "CREATE TABLE orders (writer INTEGER, n INTEGER, PRIMARY KEY (writer, n))")
	exec(w.T, w.db, createEffects)
	random := rand.New(rand.NewPCG(*seed, 0))
	running := []func(){victim{Database: w.database, Broker: broker, Writer: 1}.start(w), victim{Database: w.database, Broker: broker, Writer: 2}.start(w)}
	for i := 0; i < 2**kills || w.count("SELECT COUNT(*) FROM orders") < 50; i++ {
		time.Sleep(time.Duration(random.IntN(250)) * time.Millisecond)
		running[i%2]()
		running[i%2] = victim{Database: w.database, Broker: broker, Writer: i%2 + 1}.start(w)
	}
	running[0]()
	running[1]()
	w.Logf("%d orders, %d effects before the last start", w.count("SELECT COUNT(*) FROM orders"), w.count("SELECT COUNT(*) FROM effects"))

	kill := victim{Database: w.database, Broker: broker, Writer: 0}.start(w)
	w.await("all effects", func() bool {
		return w.count(`SELECT (SELECT COUNT(*) FROM outbox_events) + (SELECT COUNT(*) FROM outbox_deliveries) + (SELECT COUNT(*) FROM outbox_scheduled)`) == 0 &&
			w.count("SELECT (SELECT COUNT(*) FROM effects) - 4 * (SELECT COUNT(*) FROM orders)") >= 0
	})
	kill()
	assert.Zero(w, w.count("SELECT COUNT(*) FROM (SELECT 1 AS one FROM effects GROUP BY step, writer, n HAVING COUNT(*) > 1) twice"), "effects that happened twice")
	assert.Zero(w, w.count("SELECT COUNT(*) FROM effects e WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.writer = e.writer AND o.n = e.n)"), "effects without an order")
	assert.Zero(w, w.count("SELECT COUNT(*) FROM effects WHERE step = 'billing' AND place <> n"), "bills out of order")
}

func TestAnEventThatKillsTheProcessIsParked(t *testing.T) {
	onEach(t, func(w *world) {
		exec(w.T, w.db, createEffects)
		p := w.newProcess()
		w.commit(func(tx *sql.Tx) (err error) {
			for n := range 3 {
				err = errors.Join(err, outbox.Publish(w.Context(), p.box, tx, placed, order{N: n}))
			}
			return err
		})
		settings, err := json.Marshal(victim{Database: w.database, Poisoned: true})
		require.NoError(w, err)
		ctx, stop := context.WithCancel(w.Context())
		crashes := make(chan int)
		go func() {
			count := -1
			for ; ctx.Err() == nil; count++ {
				cmd := osexec.CommandContext(ctx, os.Args[0])
				cmd.Env = append(os.Environ(), victimVariable+"="+string(settings))
				_ = cmd.Run() // it never ends well
			}
			crashes <- count
		}()
		defer func() {
			stop()
			assert.GreaterOrEqual(w, <-crashes, 5)
		}()
		w.await("the other orders, and parking", func() bool {
			b := p.backlog()
			return b.Unsent+len(b.Waiting) == 0 && b.Parked["billing"] == 1
		})
		assert.Equal(w, map[string]int{"billing": 1}, p.backlog().Parked)
		assert.Equal(w, 3+2+2, w.count("SELECT COUNT(*) FROM effects"))
	})
}
