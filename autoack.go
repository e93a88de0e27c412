package warren

import (
	"time"

	"github.com/warren/warren/internal/fifo"
)

// unread is what an auto-ack consumer was sent on its Go channel and may not
// have received, oldest first. It stays held, so that it counts towards the
// memory limit and Close can requeue it.
//
// Receiving from a Go channel tells the sender nothing, so the broker looks at
// the channel's length whenever it passes by. So that the last few are noticed
// too, it looks again after a pause, which grows while the reader stands still.
type unread struct {
	sent  fifo.Queue[Delivery]
	pause time.Duration
}

const (
	shortestReapPause = time.Millisecond
	longestReapPause  = time.Second
)

// sentLocked notes that d has gone into the consumer's Go channel.
func (c *Consumer) sentLocked(d Delivery) {
	if c.autoAck {
		c.unread.sent.Push(d)
		c.reapLocked()
	}
}

// reapLocked acks the deliveries that have been received.
func (c *Consumer) reapLocked() {
	u := &c.unread
	for waiting := len(c.deliveries); u.sent.Len() > waiting; u.pause = 0 {
		if d := u.sent.Pop(); c.holds(d) {
			c.settleLocked(d.slot, ack)
		}
	}
	if u.sent.Len() > 0 && !c.alarm.IsSet() { // with auto-ack, no timeout needs the alarm
		b := c.queue.vhost.broker
		u.pause = min(max(2*u.pause, shortestReapPause), longestReapPause)
		c.alarm.Set(&b.clock, b.now().Add(u.pause), c.reap)
	}
}

func (c *Consumer) reap() {
	c.queue.lock()
	defer c.queue.unlock()
	c.alarm.Clear()
	if c.ended && c.queue.vhost.broker.closed.Load() {
		c.stopLocked(errBrokerClosed, true) // Close cannot reach it if its queue was auto-deleted
	}
	c.reapLocked()
	c.queue.dispatchLocked()
}

// reapAllButLocked acks all that was sent, except what was taken back unseen.
func (c *Consumer) reapAllButLocked(unseen map[int32]bool) {
	for c.unread.sent.Len() > 0 {
		if d := c.unread.sent.Pop(); c.holds(d) && !unseen[d.slot] {
			c.settleLocked(d.slot, ack)
		}
	}
}

// reapAllLocked brings the queue's counters up to date.
func (q *Queue) reapAllLocked() {
	if q.unsettledLocked() == q.length+q.unacked+q.dying {
		return // auto-ack consumers hold nothing
	}
	for h := range q.holders.all {
		if h.autoAck && h.consumer != nil {
			h.consumer.reapLocked()
		}
	}
	q.dispatchLocked()
}
