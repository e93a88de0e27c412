// Package soak drives one broker through all its interfaces at once, for as long
// as -duration says, and checks that it loses nothing and grows in nothing.
package soak

import (
	"context"
	"flag"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"net/http/httptest"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/boltstore"
)

var (
	duration = flag.Duration("duration", 2*time.Second, "how long to soak")
	seed     = flag.Uint64("seed", 1, "for the actors' choices")
)

var quiet = slog.New(slog.DiscardHandler)

const (
	memoryLimit  = 1 << 20
	mostOtherKiB = 12 << 10 // for the clients, the ledger and the buffers of connections

	patience = 2 * time.Minute // is reached only by a test that fails
)

// situations must each have come about before the soak ends.
var situations = []string{
	"published by Go", "published by batch", "published by transaction", "published by AMQP", "published by HTTP",
	"published by embedded bus", "published by remote bus", "a batch handled", "a stream read", "a publish refused at the memory limit",
	"a classic backlog past the memory limit", "a quorum backlog past the memory limit", "a stream backlog past the memory limit",
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is the broker, its ways in, and a ledger of what it owes.
type world struct {
	*testing.T
	broker     *warren.Broker
	stream     *warren.Queue
	amqp, http string
	actors     uint64
	streamAcks atomic.Uint64 // in streams that have been deleted

	mu     sync.Mutex
	issued int
	owed   map[string]bool // from before a publish until it fails, or its message is handled
	seen   map[string]int  // how often each of the situations has come about
}

func TestNothingIsLostAndNothingGrows(t *testing.T) {
	w := newWorld(t)
	w.declare()
	publishing, stopPublishing := context.WithCancel(t.Context())
	consuming, stopConsuming := context.WithCancel(t.Context())
	var publishers, consumers sync.WaitGroup
	defer consumers.Wait()
	defer stopConsuming()
	w.repeat(consuming, &consumers, w.handle, w.handle, w.handleBatches, w.readStream, w.consumeOverAMQP, w.consumeOverAMQP)
	embedded, remote := w.openBuses()
	w.repeat(publishing, &publishers, w.publish, w.publish, w.publishBatch, w.commit, w.publishOverAMQP, w.publishOverHTTP,
		w.emit("embedded bus", embedded), w.emit("remote bus", remote), w.churn, w.cut, w.look,
		w.flood, w.backlog(warren.Classic), w.backlog(warren.Quorum), w.backlog(warren.Stream))

	goroutines, heap := sample(*duration)
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		w.mu.Lock()
		defer w.mu.Unlock()
		assert.ElementsMatch(t, situations, slices.Collect(maps.Keys(w.seen)))
	}, patience, 20*time.Millisecond)
	stopPublishing()
	publishers.Wait()
	catalog := must(must(w.broker.VirtualHost("remote")).Queue("bus.catalog"))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		must(catalog.Purge()) // the remote bus's list of groups is a message that stays
		totals := w.broker.Totals()
		w.mu.Lock()
		defer w.mu.Unlock()
		assert.Empty(t, w.owed, "accepted, and never handled")
		assert.Equal(t, totals.Enqueued, totals.Acked-w.stream.Stats().Acked-w.streamAcks.Load()+totals.DeadLettered+totals.Discarded, "left in queues")
		assert.Zero(t, totals.Bytes)
	}, patience, 20*time.Millisecond)

	totals := w.broker.Totals()
	t.Logf("%v\n%+v, discarded for %v\ngoroutines %v\nheap in KiB %v", w.seen, totals.Counters, totals.Discards, goroutines, heap)
	assert.LessOrEqual(t, totals.Memory, int64(memoryLimit/4), "only what connections have reserved is left")
	assert.LessOrEqual(t, slices.Max(heap), 3*memoryLimit>>10+mostOtherKiB, "the live heap")
	assert.LessOrEqual(t, slices.Min(goroutines[len(goroutines)/2:]), slices.Max(goroutines[:len(goroutines)/4])+20)
	assert.LessOrEqual(t, slices.Min(heap[len(heap)*3/4:]), slices.Max(heap[:len(heap)/4])+4<<10)
}

func newWorld(t *testing.T) *world {
	b := must(warren.Open(&warren.Options{
		MemoryLimit: memoryLimit, PublishTimeout: 50 * time.Millisecond, Logger: quiet, Store: must(boltstore.Open(t.TempDir())),
	}))
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), amqpserver.New(b, nil)
	go func() { _ = server.Serve(listener) }()
	page := httptest.NewServer(admin.New(b, &admin.Options{GuardedByApplication: true}))
	t.Cleanup(func() {
		page.Close()
		assert.NoError(t, server.Close())
		assert.NoError(t, b.Close())
	})
	return &world{T: t, broker: b, amqp: "amqp://" + listener.Addr().String(), http: page.URL, owed: map[string]bool{}, seen: map[string]int{}}
}

// actor does one round of its work.
type actor func(context.Context, *rand.Rand)

func (w *world) repeat(ctx context.Context, running *sync.WaitGroup, actors ...actor) {
	for _, act := range actors {
		w.actors++
		random := rand.New(rand.NewPCG(w.actors, *seed))
		running.Go(func() {
			for ctx.Err() == nil {
				act(ctx, random)
			}
		})
	}
}

func sample(over time.Duration) (goroutines, heapKiB []int) {
	const samples = 20
	for range samples {
		time.Sleep(over / samples)
		goroutines, heapKiB = append(goroutines, runtime.NumGoroutine()), append(heapKiB, liveHeapKiB())
	}
	return goroutines, heapKiB
}

// liveHeapKiB takes the lesser of two collections, since each counts all that is
// allocated while it runs.
func liveHeapKiB() int {
	collect := func() uint64 {
		runtime.GC()
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		return live[0].Value.Uint64()
	}
	return int(min(collect(), collect()) >> 10)
}

// issue returns the id of a message that is about to be published.
func (w *world) issue() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.issued++
	id := strconv.Itoa(w.issued)
	w.owed[id] = true
	return id
}

func (w *world) published(by, id string, accepted bool) {
	if accepted {
		w.note("published by " + by)
	} else {
		w.settled(id)
	}
}

func (w *world) note(situation string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen[situation]++
}

func (w *world) settled(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.owed, id)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
