package bus

import "sync/atomic"

// Stats count what one bus has done.
type Stats struct {
	Published uint64
	Unrouted  uint64 // published with no delay while nobody had subscribed
	Handled   uint64
	Retried   uint64
	Parked    uint64
}

// Stats returns the counts so far.
func (b *Bus) Stats() Stats {
	return Stats{b.published.Load(), b.unrouted.Load(), b.handled.sum(), b.retried.Load(), b.parked.Load()}
}

// stripedCounter lets groups on different cores count without sharing a cache line.
type stripedCounter struct {
	stripes [16]struct {
		atomic.Uint64
		_ [56]byte
	}
	given atomic.Uint32
}

func (c *stripedCounter) nextStripe() *atomic.Uint64 {
	return &c.stripes[int(c.given.Add(1)%uint32(len(c.stripes)))].Uint64
}

func (c *stripedCounter) sum() (sum uint64) {
	for i := range c.stripes {
		sum += c.stripes[i].Load()
	}
	return sum
}
