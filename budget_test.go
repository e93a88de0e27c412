package warren_test

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func newBudgetWorkbench(t *testing.T) workbench {
	if underRaceDetector {
		t.Skip("the race detector changes what is allocated")
	}
	return newWorkbench(t)
}

func liveHeapBytes() int {
	runtime.GC()
	runtime.GC() // a sync.Pool takes two cycles to empty
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// fewestAllocations takes the best of three runs, since the count is for the whole
// process, in which goroutines of earlier tests may still be ending.
func fewestAllocations(f func()) float64 {
	return min(testing.AllocsPerRun(1, f), testing.AllocsPerRun(1, f), testing.AllocsPerRun(1, f))
}

func TestASmallMessageCostsNoAllocationOfItsOwn(t *testing.T) {
	const messages = 300
	for _, kind := range []warren.ExchangeType{warren.Direct, warren.Fanout, warren.Topic, warren.Headers} {
		for _, fanOut := range []int{1, 8, 100} {
			w := newBudgetWorkbench(t)
			x := w.exchange("x", kind)
			var consumers []*warren.Consumer
			for range fanOut {
				consumers = append(consumers, w.consume(w.bound("", x, "a.b", "a.#"), 0))
			}
			for _, m := range []warren.Message{
				{Body: make([]byte, 128)},
				{Body: make([]byte, 128), MessageID: "id", Timestamp: time.Now(), Headers: warren.Table{"try": 1}},
			} {
				allocations := fewestAllocations(func() {
					for range messages {
						require.NoError(t, x.Publish(t.Context(), "a.b", m))
						for _, c := range consumers {
							if d := <-c.Deliveries(); len(d.BodyString()) != 128 || d.Ack() != nil {
								t.Fatal("the delivery is wrong, or could not be acked")
							}
						}
					}
				})
				assert.Less(t, allocations/float64(messages*fanOut), 0.1, "%s to %d queues, with %d headers", kind, fanOut, len(m.Headers))
			}
		}
	}
}

func TestABacklogHasLittleOverheadAndItsMemoryGoesBack(t *testing.T) {
	const backlog, bodySize = 100_000, 128
	for name, drain := range map[string]func(workbench, *warren.Queue){
		"purged": func(_ workbench, q *warren.Queue) { must(q.Purge()) },
		"requeued and consumed": func(w workbench, q *warren.Queue) {
			require.NoError(w.t, w.consume(q, warren.Unlimited).Close())
			c := w.consume(q, warren.Unlimited)
			for range backlog {
				require.NoError(w.t, (<-c.Deliveries()).Ack())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newBudgetWorkbench(t)
			q, m := w.queue("q"), warren.Message{Body: make([]byte, bodySize)}
			before := liveHeapBytes()
			for range backlog {
				require.NoError(t, q.Publish(t.Context(), m))
			}
			used := liveHeapBytes() - before
			assert.LessOrEqual(t, used/backlog-bodySize, 128)
			assert.LessOrEqual(t, int64(used), q.Stats().Bytes, "the memory limit counts no less than is used")
			drain(w, q)
			assert.Less(t, liveHeapBytes()-before, used/100)
		})
	}
}

func TestAnIdleQueueTakesAtMostOneKibibyte(t *testing.T) {
	const queues = 5000
	w := newBudgetWorkbench(t)
	before := liveHeapBytes()
	for i := range queues {
		q := w.queue(strconv.Itoa(i))
		w.fill(q, 1)
		require.NoError(t, get(t, q).Ack())
	}
	assert.LessOrEqual(t, (liveHeapBytes()-before)/queues, 1024)
}

func TestTheMemoryOfBindingsGoesBack(t *testing.T) {
	for _, kind := range []warren.ExchangeType{warren.Direct, warren.Fanout, warren.Topic, warren.Headers} {
		w := newBudgetWorkbench(t)
		x, q := w.exchange("x", kind), w.queue("q")
		before := liveHeapBytes()
		for i := range 10_000 {
			must(q.Bind(x, "a."+strconv.Itoa(i), warren.Table{"k": i}))
		}
		used := liveHeapBytes() - before
		must(q.Delete(nil))
		assert.Less(t, liveHeapBytes()-before, used/100, kind)
	}
}

func TestLookingAtAGrowingBacklogWastesNoMemory(t *testing.T) {
	w := newBudgetWorkbench(t)
	q := w.queue("q")
	w.consume(q, 1)
	before := liveHeapBytes()
	for range 10_000 {
		w.fill(q, 3)
		q.Stats()
	}
	assert.LessOrEqual(t, int64(liveHeapBytes()-before), q.Stats().Bytes)
}

func TestStragglersCountWithAllThatTheyKeepAlive(t *testing.T) {
	w := newBudgetWorkbench(t)
	q, m := w.queue("q"), warren.Message{Body: make([]byte, 128)}
	stragglers := make([]warren.Delivery, 0, 500)
	before := liveHeapBytes()
	for i := range 200 * cap(stragglers) {
		require.NoError(t, q.Publish(t.Context(), m))
		if d := get(t, q); i%200 == 0 {
			stragglers = append(stragglers, d)
		} else {
			require.NoError(t, d.Ack())
		}
	}
	assert.LessOrEqual(t, int64(liveHeapBytes()-before), w.Totals().Memory)
	for _, d := range stragglers {
		require.NoError(t, d.Nack())
	}
	clear(stragglers)
	assert.Less(t, w.Totals().Memory, int64(500*512), "requeued ones are copied out")
	assert.Less(t, liveHeapBytes()-before, 500*512)
}
