package warren

import (
	"sync/atomic"
	"time"
)

// barrier counts an exchange's publishes from their routing until they are in their
// queues. Only the exchanges of a bus with a history have one.
type barrier struct {
	count    atomic.Pointer[atomic.Int64] // of those that have entered since the last wait began
	awaiting chan struct{}                // held to wait, or one waiter would miss the other's publishes
}

func (x *Exchange) enableBarrier() {
	b := &barrier{awaiting: make(chan struct{}, 1)}
	b.count.Store(new(atomic.Int64))
	x.barrier.CompareAndSwap(nil, b)
}

func (x *Exchange) awaitBarrier() {
	x.enableBarrier()
	b := x.barrier.Load()
	b.awaiting <- struct{}{}
	defer func() { <-b.awaiting }()
	earlier := b.count.Swap(new(atomic.Int64))
	for pause := 10 * time.Microsecond; earlier.Load() > 0; pause = min(2*pause, 10*time.Millisecond) {
		time.Sleep(pause)
	}
}

// enter returns the count that the caller is to take itself off.
func (b *barrier) enter() *atomic.Int64 {
	for {
		count := b.count.Load()
		count.Add(1)
		if b.count.Load() == count {
			return count
		}
		count.Add(-1)
	}
}

// distributeCounted routes p again once it is counted. It cannot be counted from its
// first routing, since it may then wait for memory that only the barrier's waiter can free.
func (p *publication) distributeCounted(b *barrier) (r answers) {
	defer b.enter().Add(-1)
	_ = p.findRoute(p.source) // which leaves no route if it fails
	if p.distributeOnce(&r) {
		p.distributeAgain(&r)
	}
	return r
}
