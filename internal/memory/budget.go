// Package memory counts the bytes that a broker holds, and keeps the line of
// publishers who wait for room.
package memory

import (
	"container/list"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/message"
)

// Overhead is what a queue's copy of a message costs beside its bytes, once it
// has been delivered or requeued.
const Overhead = 80

// Budget is safe for concurrent use. Its lock is taken after any other.
//
// Taking never waits, since settling and dead-lettering must not. Only publishers
// wait, by reserving the cost of a message before any queue takes it.
type Budget struct {
	// WhenLow runs on a goroutine of its own. It must be set before [Budget.WatchFor] is called.
	WhenLow func()

	limit     int64
	small     int64       // a cost that needs no reservation, as many of them overshoot the limit by little
	awaited   atomic.Bool // there is a waiter, a block or a watcher
	low       Mark
	accounts  atomic.Int64
	inTransit atomic.Int64
	_         [64]byte

	// What is used is the difference of two sums. Each has its own cache line, so that
	// a publisher and a consumer do not pass one back and forth.
	taken     atomic.Int64
	seenGiven atomic.Int64 // an earlier reading of given
	_         [64]byte
	given     atomic.Int64
	_         [64]byte

	mu            sync.Mutex
	lines         [lines]list.List // of *Waiter
	heldByWaiters int64            // what the waiters in holdersLine hold and want
	blocks        []*string        // the reasons given to Block
	watchers      []func()
}

// NewBudget returns a budget of limit bytes.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit, small: min(limit>>12, 4<<10)} }

// Limit returns the most bytes that publishers may fill.
func (b *Budget) Limit() int64 { return b.limit }

// Used returns the bytes that are taken or reserved.
func (b *Budget) Used() int64 {
	given := b.given.Load() // first, so that the result is never too low
	return b.taken.Load() - given
}

// room returns no more than what is left, and nearly all of that.
func (b *Budget) room() int64 {
	if used := b.taken.Load() - b.seenGiven.Load(); used < b.limit/4 {
		return b.limit - used
	}
	b.seenGiven.Store(b.given.Load())
	return b.limit - b.Used()
}

// Take counts bytes, whether or not they fit.
func (b *Budget) Take(bytes int64) { b.taken.Add(bytes) }

// Give undoes Take, or a reservation.
func (b *Budget) Give(bytes int64) {
	if bytes == 0 {
		return
	}
	b.given.Add(bytes)
	b.grant()
	if b.low.IsSet() && b.low.Crossed(b.Used()) {
		go b.WhenLow()
	}
}

// WatchFor asks for one call of WhenLow, once fewer bytes than that are used.
func (b *Budget) WatchFor(bytes int64) { b.low.Raise(bytes) }

func (b *Budget) grant() {
	if b.awaited.Load() {
		b.mu.Lock()
		b.grantLocked()
		b.mu.Unlock()
	}
}

// Rounded allows for the allocator, which rounds up by an eighth or so, and to
// whole pages above 32 KiB.
func Rounded(size int) int64 {
	const page = 8 << 10
	if size > 32<<10 {
		return int64(size+page-1) / page * page
	}
	return int64(size + size/8 + 16)
}

// Retain counts a message that is an allocation of its own, once however many
// hold it. An embedded message is counted with its block.
func (b *Budget) Retain(p *message.Packed) {
	if p.Block() == nil && p.AddReferences(1) == 1 {
		b.Take(Rounded(p.Size()) + Overhead)
	}
}

// Release undoes Retain.
func (b *Budget) Release(p *message.Packed) {
	if p.Block() == nil && p.AddReferences(-1) == 0 {
		b.Give(Rounded(p.Size()) + Overhead)
	}
}

// AddAccounts changes the number of those who take memory ahead of need.
func (b *Budget) AddAccounts(change int64) { b.accounts.Add(change) }

// Accounts returns their number.
func (b *Budget) Accounts() int64 { return b.accounts.Load() }

// Share returns one account's part of a sixteenth of the limit.
func (b *Budget) Share() int64 { return b.limit / 16 / max(b.accounts.Load(), 1) }

// Headroom returns how much one account may take ahead of need. All together that
// is a small part of the limit, and it dwindles to nothing as the limit nears.
func (b *Budget) Headroom() int64 {
	return min(b.Share(), b.room()/16)
}
