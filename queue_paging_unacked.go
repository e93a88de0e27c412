package warren

import (
	"sync/atomic"

	"github.com/warren/warren/internal/memory"
)

// Unacked messages cannot leave memory. So a consumer with no prefetch limit that falls
// behind would fill it and block all publishers, and if it publishes before it acks, it
// would never go on. Such a consumer is held back, and its backlog goes to the disk.

// storedUnacked counts the stored messages that are unacked, in all queues.
type storedUnacked struct {
	bytes     atomic.Int64
	wakeBelow memory.Mark // set while a consumer is held back
}

// isHeldBackLocked reports whether c has more than all consumers together have left of
// three quarters of the memory. However many take their fill, each leaves room for the next.
func (c *Consumer) isHeldBackLocked() bool { return c.storedBytes > 0 && c.hasItsShareLocked() }

func (c *Consumer) hasItsShareLocked() bool {
	b := c.queue.vhost.broker
	all, most, step := &b.storedUnacked, b.memory.Limit()/4*3-c.storedBytes, b.memory.Limit()/64
	hasIt := func() bool { return all.bytes.Load() > most && b.memory.Used() > most } // consumers may share a message
	if !hasIt() {
		return false
	}
	c.queue.paging.holdsBack = true
	b.memory.WatchFor(most - step)
	if all.wakeBelow.Raise(max(all.bytes.Load(), most) - step) {
		go b.stalledReaders.check()
	}
	return hasIt() // either may have fallen before its mark was raised
}

func (u *unackedSet) countStoredLocked(bytes int64) {
	b := u.queue.vhost.broker
	all := &b.storedUnacked
	if u.consumer != nil {
		u.consumer.storedBytes += bytes
	}
	if all.wakeBelow.Crossed(all.bytes.Add(bytes)) {
		go b.serveHeldBack()
	}
}

// serveHeldBack is for consumers that settle nothing until they have had more. Any other
// gets its next turn by settling.
func (b *Broker) serveHeldBack() {
	for q := range b.queues {
		if q.paging != nil {
			q.serveHeldBack()
		}
	}
}

func (q *Queue) serveHeldBack() {
	q.mu.Lock()
	defer q.unlock()
	if !q.paging.holdsBack || q.usable() != nil {
		return
	}
	q.paging.holdsBack = false
	for u := range q.consumers.unackedSets.all {
		if u.consumer != nil {
			u.consumer.joinRotation()
		}
	}
	q.dispatchLocked()
}
