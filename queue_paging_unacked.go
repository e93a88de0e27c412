package warren

import "sync/atomic"

// Unacked messages cannot leave memory. So a consumer with no prefetch limit that falls
// behind would fill it and block all publishers, and if it publishes before it acks, it
// would never go on. Such a consumer is held back, and its backlog goes to the disk.

// storedUnacked counts the stored messages that are unacked, in all queues.
type storedUnacked struct {
	bytes     atomic.Int64
	wakeBelow atomic.Int64 // or 0 if no consumer is held back
}

// isHeldBackLocked reports whether c has more than all consumers together have left of
// three quarters of the memory. However many take their fill, each leaves room for the next.
func (c *Consumer) isHeldBackLocked() bool { return c.storedBytes > 0 && c.hasItsShareLocked() }

func (c *Consumer) hasItsShareLocked() bool {
	b := c.queue.vhost.broker
	all, most := b.storedUnacked.bytes.Load(), b.memory.Limit()/4*3-c.storedBytes
	if all <= most || b.memory.Used() <= most { // consumers may share a message
		return false
	}
	c.queue.paging.holdsBack = true
	level := &b.storedUnacked.wakeBelow
	level.Store(max(level.Load(), all-b.memory.Limit()/64))
	return true
}

func (u *unackedSet) countStoredLocked(bytes int64) {
	b := u.queue.vhost.broker
	all := &b.storedUnacked
	u.storedBytes += bytes
	if all.bytes.Add(bytes) < all.wakeBelow.Load() && all.wakeBelow.Swap(0) != 0 {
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
