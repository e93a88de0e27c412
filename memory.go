package warren

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/message"
)

const (
	// overhead is what a message costs beyond its message: its entry in a queue, or
	// its slot once delivered.
	overhead = 80
	// A message over largeParcel is counted once, however many queues share it. A
	// smaller one is counted in each, which spares them a shared counter.
	largeParcel = 1024
	// largestBatch is the most that a queue takes from the broker's count at once.
	largestBatch = 32 << 10
)

// size allows for the allocator, which rounds up by an eighth or so, and to whole
// pages from 32 KiB.
func sizeOf(p *message.Packed) int64 {
	const page = 8 << 10
	length := int64(p.Size())
	if length > 32<<10 {
		return overhead + (length+page-1)/page*page
	}
	return overhead + length + length/8
}

// cost returns what p adds to the count if that many queues take it.
func costOf(p *message.Packed, copies int) int64 {
	size := sizeOf(p)
	if size > largeParcel && copies > 0 {
		return size + overhead*int64(copies)
	}
	return size * int64(copies)
}

// memory counts the bytes that the broker holds.
//
// Far from the limit, queues take allowances in batches, so that publishers to
// different queues seldom touch the count. When a publisher finds no room, the
// allowances are called in and the count is exact until half of the room is
// free again. So nobody waits for memory that is only set aside.
type memory struct {
	limit int64
	batch atomic.Int64 // 0 while exact or blocked
	_     [64]byte     // keeps used off the cache line that every ack reads
	used  atomic.Int64
	exact atomic.Bool

	collecting sync.Mutex // held while the allowances are called in

	mu       sync.Mutex
	queues   int64
	blocks   []*string // the reasons given to Broker.Block
	waiters  []*memoryWaiter
	smallest int64 // no waiter needs less
}

type memoryWaiter struct {
	cost    int64
	granted chan struct{}
}

// tab is a queue's part of the memory, or its inbox's.
type tab struct {
	bytes     int64 // of all that it holds, as the memory limit counts them
	allowance int64
}

// charge counts a copy of p.
func (t *tab) charge(m *memory, p *message.Packed) {
	size := sizeOf(p)
	t.bytes += size
	if size > largeParcel {
		if p.AddReferences(1) == 1 {
			m.take(size)
		}
		size = overhead
	}
	if t.allowance -= size; t.allowance < 0 {
		batch := m.batch.Load()
		m.take(batch - t.allowance)
		t.allowance = batch
	}
}

// refund undoes charge.
func (t *tab) refund(m *memory, p *message.Packed) {
	size := sizeOf(p)
	t.bytes -= size
	if size > largeParcel {
		if p.AddReferences(-1) == 0 {
			m.give(size)
		}
		size = overhead
	}
	t.allowance += size
	if batch := m.batch.Load(); t.allowance > 2*batch {
		t.release(m, batch)
	}
}

// release gives back the allowance, but for keep.
func (t *tab) release(m *memory, keep int64) {
	m.give(t.allowance - keep)
	t.allowance = keep
}

func (m *memory) take(bytes int64) { m.used.Add(bytes) }

func (m *memory) give(bytes int64) {
	if bytes != 0 {
		m.giveAndGrant(bytes)
	}
}

func (m *memory) giveAndGrant(bytes int64) {
	if m.used.Add(-bytes); m.exact.Load() {
		m.mu.Lock()
		m.grantLocked()
		m.mu.Unlock()
	}
}

// countQueues keeps all the allowances together under a quarter of the limit.
func (m *memory) countQueues(change int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queues += change
	m.setBatchLocked()
}

func (m *memory) setBatchLocked() {
	batch := min(m.limit/12/max(m.queues, 1), largestBatch)
	if m.exact.Load() || len(m.blocks) > 0 {
		batch = 0
	}
	m.batch.Store(batch)
}

// reserve takes cost if it fits. Anything fits in an empty broker.
func (m *memory) reserve(cost int64) bool {
	for {
		used := m.used.Load()
		if cost > 0 && used > 0 && cost > m.limit-used {
			return false
		}
		if m.used.CompareAndSwap(used, used+cost) {
			return true
		}
	}
}

func (m *memory) tryReserve(cost int64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.blocks) == 0 && m.reserve(cost)
}

// grantLocked reserves room for the waiters that fit, oldest first.
func (m *memory) grantLocked() {
	if len(m.blocks) > 0 {
		return
	}
	mayFit := func() bool {
		used := m.used.Load()
		return used == 0 || m.smallest == 0 || m.smallest <= m.limit-used
	}
	if mayFit() {
		smallest := m.limit
		m.waiters = slices.DeleteFunc(m.waiters, func(w *memoryWaiter) bool {
			if mayFit() && m.reserve(w.cost) {
				close(w.granted)
				return true
			}
			smallest = min(smallest, w.cost)
			return false
		})
		m.smallest = smallest
	}
	if len(m.waiters) == 0 && m.used.Load() < m.limit/2 && m.collecting.TryLock() {
		m.exact.Store(false)
		m.setBatchLocked()
		m.collecting.Unlock()
	}
}
