package main

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

// commits is a load on an outbox or a job queue. The clock stops when every event
// has been handled, and the database knows it.
type commits struct {
	events, perTransaction int
	// backlog starts the clock, and the handlers, once all is committed. Otherwise
	// it starts with the writers.
	backlog bool
}

const (
	writers     = 8
	connections = 20
)

func outboxWorkloads() (all []workload) {
	for _, w := range []struct {
		name   string
		load   commits
		target float64
	}{
		{"from commit to handled", commits{30_000, 100, true}, 2},
		{"writing too, 1 event in a transaction", commits{5_000, 1, false}, 2},
		{"writing too, 100 events in a transaction", commits{20_000, 100, false}, 0},
	} {
		all = append(all, workload{"outbox on PostgreSQL: " + w.name, perMessage, []contender{
			{"Warren", 0, w.load.throughOutbox},
			{"River", w.target, w.load.throughRiver},
		}})
	}
	return all
}

const databasesScript = "../.ci/databases"

// postgres returns the URL of a server, which is started when first needed.
var postgres = sync.OnceValue(func() string {
	if url := os.Getenv("WARREN_POSTGRES_URL"); url != "" {
		return url
	}
	atExit = append(atExit, func() { check(command(databasesScript, "stop").Run()) })
	return string(regexp.MustCompile(`postgres://[^']*`).Find(must(command(databasesScript, "start").Output())))
})

// withSchema runs f on an empty schema.
func withSchema(f func(url string) float64) float64 {
	db, name := must(sql.Open("pgx", postgres())), fmt.Sprint("bench_", os.Getpid())
	defer db.Close()
	must(db.Exec("CREATE SCHEMA " + name))
	defer func() { must(db.Exec("DROP SCHEMA " + name + " CASCADE")) }()
	return f(postgres() + "&search_path=" + name)
}

// tally checks and counts what is handled.
type tally struct {
	left atomic.Int64
	done chan struct{}
}

func (c commits) newTally() *tally {
	t := &tally{done: make(chan struct{})}
	t.left.Store(int64(c.events))
	return t
}

func (t *tally) handle(_ context.Context, o order) error {
	if o != anOrder {
		panic("an order arrived damaged")
	}
	if t.left.Add(-1) == 0 {
		close(t.done)
	}
	return nil
}

func (c commits) measure(t *tally, startHandlers, transaction func(), settled func() bool) float64 {
	write := func() {
		var all sync.WaitGroup
		var written atomic.Int64
		for range writers {
			all.Go(func() {
				for written.Add(int64(c.perTransaction)) <= int64(c.events) {
					transaction()
				}
			})
		}
		all.Wait()
	}
	before, timed := startHandlers, write
	if c.backlog {
		before, timed = write, startHandlers
	}
	before()
	start := time.Now()
	timed()
	<-t.done
	for !settled() {
		time.Sleep(2 * time.Millisecond)
	}
	return float64(time.Since(start)) / float64(c.events)
}

// throughOutbox has default options, and so one worker, which keeps the order.
func (c commits) throughOutbox() float64 {
	return withSchema(func(url string) float64 {
		db := must(sql.Open("pgx", url))
		defer db.Close()
		db.SetMaxIdleConns(connections)
		events, topic, t := bus.New(), bus.Topic[order]("order.paid"), c.newTally()
		defer func() { must(events.Shutdown(background)) }()
		box := must(outbox.Open(background, db, outbox.PostgreSQL, events, nil))
		must(topic.Subscribe(events, "billing", t.handle, nil))
		return c.measure(t, box.Start, func() {
			tx := must(db.Begin())
			for range c.perTransaction {
				check(outbox.Publish(background, box, tx, topic, anOrder))
			}
			check(tx.Commit())
		}, func() bool { return len(must(box.Backlog(background)).Waiting) == 0 })
	})
}

type orderJob struct{ order }

func (orderJob) Kind() string { return "order" }

// throughRiver has River's native driver, its shortest cooldown, many workers, and COPY for batches.
func (c commits) throughRiver() float64 {
	return withSchema(func(url string) float64 {
		pool := must(pgxpool.New(background, fmt.Sprint(url, "&pool_max_conns=", connections)))
		defer pool.Close()
		driver, quiet := riverpgxv5.New(pool), slog.New(slog.DiscardHandler)
		must(must(rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})).Migrate(background, rivermigrate.DirectionUp, nil))
		workers, t := river.NewWorkers(), c.newTally()
		river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[orderJob]) error { return t.handle(ctx, job.Args.order) }))
		client := must(river.NewClient(driver, &river.Config{
			FetchCooldown: river.FetchCooldownMin, FetchPollInterval: 5 * time.Millisecond, Logger: quiet, Workers: workers,
			Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2000}},
		}))
		defer func() { check(client.Stop(background)) }()
		batch := make([]river.InsertManyParams, c.perTransaction)
		for i := range batch {
			batch[i].Args = orderJob{anOrder}
		}
		return c.measure(t, func() { check(client.Start(background)) }, func() {
			check(pgx.BeginFunc(background, pool, func(tx pgx.Tx) (err error) {
				if len(batch) == 1 {
					_, err = client.InsertTx(background, tx, orderJob{anOrder}, nil)
				} else {
					_, err = client.InsertManyFastTx(background, tx, batch)
				}
				return err
			}))
		}, func() bool { return client.Stop(background) == nil }) // which stores the last results without waiting for its timer
	})
}
