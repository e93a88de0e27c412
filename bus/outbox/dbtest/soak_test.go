package dbtest

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

var soakDuration = flag.Duration("duration", time.Second, "how long to soak")

var quiet = slog.New(slog.DiscardHandler)

const soakMemoryLimit, largestPadding = 1 << 20, 64 << 10

type payment struct {
	N       int
	Padding string
}

const paid, booked = bus.Topic[payment]("paid"), bus.Topic[payment]("booked")

// In each round a process commits a burst of events, which is larger than its broker's
// memory limit, while one group stands still. Half of the rounds end in a restart.
func TestSoakHasEachEffectOnceAndGrowsInNothing(t *testing.T) {
	for _, stored := range []bool{false, true} {
		t.Run(fmt.Sprint("stored=", stored), func(t *testing.T) {
			s := newSoak(t, stored)
			var goroutines, heapKiB []int
			for end := time.Now().Add(*soakDuration / 2); len(heapKiB) < 2 || time.Now().Before(end); {
				s.round()
				runtime.GC()
				var stats runtime.MemStats
				runtime.ReadMemStats(&stats)
				goroutines, heapKiB = append(goroutines, runtime.NumGoroutine()), append(heapKiB, int(stats.HeapAlloc>>10))
			}
			t.Logf("%d rounds, %d events, heap %d to %d KiB", len(heapKiB), s.issued, slices.Min(heapKiB), slices.Max(heapKiB))
			half := len(heapKiB) / 2
			assert.LessOrEqual(t, slices.Min(heapKiB[half:]), heapKiB[0]+4<<10, "the live heap")
			assert.LessOrEqual(t, slices.Min(goroutines[half:]), goroutines[0]+10)
		})
	}
}

type soak struct {
	*process
	broker *warren.Broker
	dir    string // of the store, if there is one
	random *rand.Rand
	slow   sync.RWMutex // holds up the group "slow"
	issued int
}

func newSoak(t *testing.T, stored bool) *soak {
	w := newWorld(t, outbox.SQLite)
	w.db.SetMaxOpenConns(1) // so that its writers take turns fairly
	exec(t, w.db, "CREATE TABLE payments (n INTEGER)")
	exec(t, w.db, "CREATE TABLE effects (step VARCHAR(20), n INTEGER)")
	s := &soak{process: &process{world: w}, random: rand.New(rand.NewPCG(*seed, 0))}
	if stored {
		s.dir = t.TempDir()
	}
	w.transport = func() bus.Transport { return bus.Embedded(s.broker) }
	s.start()
	t.Cleanup(s.stop)
	return s
}

// start does without newProcess, whose clean-up would keep each bus alive.
func (s *soak) start() {
	options := warren.Options{MemoryLimit: soakMemoryLimit, PublishTimeout: 20 * time.Millisecond, Logger: quiet}
	var err error
	if s.dir != "" {
		options.Store, err = boltstore.Open(s.dir)
		require.NoError(s, err)
	}
	s.broker, err = warren.Open(&options)
	require.NoError(s, err)
	s.events, err = bus.Open(&bus.Options{Transport: s.transport(), Logger: quiet})
	require.NoError(s, err)
	s.box, err = outbox.Open(s.Context(), s.db, s.Dialect, s.events, &outbox.Options{
		PollInterval: 20 * time.Millisecond, Lease: 200 * time.Millisecond, Logger: quiet,
	})
	require.NoError(s, err)

	effect := func(step string, next bus.Topic[payment]) func(context.Context, payment) error {
		return outbox.Once(s.box, func(ctx context.Context, tx *sql.Tx, p payment) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO effects VALUES (?, ?)", step, p.N)
			if err == nil && next != "" {
				err = outbox.Publish(ctx, s.box, tx, next, payment{N: p.N})
			}
			if e, _ := bus.EventFrom(ctx); err == nil && e.Attempt == 1 && p.N%7 == 0 {
				return errBoom
			}
			return err
		})
	}
	subscribe := func(topic bus.Topic[payment], group string, workers int, handle func(context.Context, payment) error) {
		_, err := topic.Subscribe(s.events, group, handle, &bus.SubscribeOptions{Workers: workers, Backoff: time.Millisecond})
		require.NoError(s, err)
	}
	subscribe(paid, "books", 4, effect("books", booked))
	subscribe(booked, "mail", 1, effect("mail", ""))
	slowly := effect("slow", "")
	subscribe(paid, "slow", 1, func(ctx context.Context, p payment) error {
		s.slow.RLock()
		defer s.slow.RUnlock()
		return slowly(ctx, p)
	})
	s.box.Start()
}

func (s *soak) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(s.random.IntN(20))*time.Millisecond)
	defer cancel()
	_, _ = s.events.Shutdown(ctx) // what it leaves undone is in the database or the store
	require.NoError(s, s.broker.Close())
}

func (s *soak) round() {
	s.burst()
	if s.random.IntN(2) == 0 {
		s.stop()
		s.start()
	}
	s.await("all effects", func() bool {
		return s.count("SELECT (SELECT COUNT(*) FROM effects) - 3 * (SELECT COUNT(*) FROM payments)") >= 0
	})
	s.awaitNoRows()
	require.Zero(s, s.count("SELECT COUNT(*) FROM (SELECT 1 FROM effects GROUP BY step, n HAVING COUNT(*) > 1)"), "effects that happened twice")
	require.Zero(s, s.count("SELECT COUNT(*) FROM effects WHERE n NOT IN (SELECT n FROM payments)"), "effects without a payment")
	exec(s.T, s.db, "DELETE FROM effects; DELETE FROM payments")
}

func (s *soak) burst() {
	s.slow.Lock()
	defer s.slow.Unlock()
	for size := 0; size < 3*soakMemoryLimit; {
		tx, before := s.begin(), size
		for range 1 + s.random.IntN(20) {
			p := payment{s.issued, strings.Repeat(".", s.random.IntN(largestPadding))}
			s.issued, size = s.issued+1, size+len(p.Padding)
			_, err := tx.Exec("INSERT INTO payments VALUES (?)", p.N)
			require.NoError(s, err)
			require.NoError(s, outbox.Publish(s.Context(), s.box, tx, paid, p))
		}
		if s.random.IntN(5) == 0 {
			require.NoError(s, tx.Rollback())
			size = before
		} else {
			require.NoError(s, tx.Commit())
		}
	}
	s.await("a crowded broker, or with a store a backlog past its limit", func() bool {
		return s.broker.Totals().Memory > soakMemoryLimit/2 || s.dir != "" && s.backlog().Unsent == 0
	})
}
