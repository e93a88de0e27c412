package warren

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/fifo"
)

// feeder moves a consumer's buffer into its Go channel as the reader makes room. It
// runs only while the buffer has something, which takes a prefetch larger than the channel.
type feeder struct {
	interrupt, done chan struct{}
}

// sendLocked passes a delivery towards the consumer's Go channel.
func (c *Consumer) sendLocked(d Delivery) {
	if c.feeder == nil && c.trySend(d) {
		if c.autoAck {
			c.unread.sent.Push(d.ref())
			c.ackReceivedLocked()
		}
		return
	}
	c.buffer.Push(d.ref())
	if c.feeder == nil {
		f := &feeder{interrupt: make(chan struct{}), done: make(chan struct{})}
		c.feeder = f
		c.queue.vhost.broker.workers.Go(func() { c.feed(f) })
	}
}

func (c *Consumer) trySend(d Delivery) bool {
	select {
	case c.deliveries <- d:
		return true
	default:
		return false
	}
}

func (c *Consumer) feed(f *feeder) {
	defer close(f.done)
	q := c.queue
	var front [channelCapacity]Delivery
	q.mu.Lock()
	for !c.stopping && c.buffer.Len() > 0 {
		next := front[:0]
		for r := range c.buffer.All() { // they stay in the buffer until they are sent
			if len(next) == len(front) || !c.holds(r) {
				break
			}
			next = append(next, c.deliveryIn(r.slot))
		}
		if len(next) == 0 { // it was taken back
			c.buffer.Pop()
			continue
		}
		q.unlock()
		sent := c.sendSome(next, f)
		q.mu.Lock()
		for range sent {
			if d := c.buffer.Pop(); c.autoAck {
				c.unread.sent.Push(d)
			}
		}
		c.ackReceivedLocked()
	}
	c.feeder = nil
	if c.stopping {
		c.finishLocked()
	} else {
		q.dispatchLocked() // an auto-ack may have made another consumer the active one
	}
	q.unlock()
}

// sendSome waits to send the first delivery, sends those after it that have room,
// and returns how many went.
func (c *Consumer) sendSome(deliveries []Delivery, f *feeder) (sent int) {
	select {
	case c.deliveries <- deliveries[0]:
	case <-f.interrupt:
		return 0
	}
	for sent = 1; sent < len(deliveries) && c.trySend(deliveries[sent]); {
		sent++
	}
	return sent
}

// unread is what an auto-ack consumer was sent on its Go channel and may not have
// received, oldest first. It stays unacked, so that it counts towards the memory
// limit and Close can requeue it.
//
// Receiving from a Go channel tells the sender nothing, so the broker looks at the
// channel's length whenever it passes by. So that the last few are noticed too, it
// looks again after a pause, which grows while the reader stands still. After the
// longest it gives up, unless somebody is waiting for the result.
type unread struct {
	sent    fifo.Queue[slotRef]
	pause   time.Duration
	stalled bool // it has given up
}

const (
	shortestUnreadPause = time.Millisecond
	longestUnreadPause  = time.Second
)

// ackReceivedLocked acks the deliveries that have been received.
func (c *Consumer) ackReceivedLocked() {
	u, b := &c.unread, c.queue.vhost.broker
	for waiting := len(c.deliveries); u.sent.Len() > waiting; u.pause = 0 {
		if d := u.sent.Pop(); c.holds(d) {
			c.settleLocked(d.slot, ack)
		}
	}
	if c.alarm.IsSet() { // with auto-ack, no timeout needs the alarm
		return
	}
	c.setStalledLocked(u.sent.Len() > 0 && u.pause == longestUnreadPause)
	if u.sent.Len() > 0 && (!u.stalled || c.isAwaitedLocked()) {
		u.pause = min(max(2*u.pause, shortestUnreadPause), longestUnreadPause)
		c.alarm.Set(&b.clock, b.now().Add(u.pause), c.checkUnread)
	}
}

// isAwaitedLocked reports whether a message that needs memory, a drain, the next single active
// consumer, one that is held back or a read from the disk may be waiting for the consumer to read.
func (c *Consumer) isAwaitedLocked() bool {
	q, b := c.queue, c.queue.vhost.broker
	return b.memory.Awaited() || b.draining.Load() > 0 || c == q.consumers.active && !c.served ||
		q.paging != nil && (b.storedUnacked.wakeBelow.IsSet() || q.paging.postponed != nil)
}

func (c *Consumer) checkUnread() {
	c.queue.mu.Lock()
	defer c.queue.unlock()
	c.alarm.Clear()
	if c.ended && c.queue.vhost.broker.closed.Load() {
		c.stopLocked(errBrokerClosed, true) // Close cannot reach it if its queue was auto-deleted
	}
	c.ackReceivedLocked()
	c.queue.dispatchLocked()
}

// ackAllReceivedLocked brings the queue's counters up to date.
func (q *Queue) ackAllReceivedLocked() {
	q.ackAllMarkedLocked()
	q.collectLocked()
	if q.stream != nil || q.counters.unsettled() == q.ready.Len()+q.consumers.unacked+q.deadLetters.len()+q.timers.retries.len() {
		return // auto-ack consumers hold nothing
	}
	for u := range q.consumers.unackedSets.all {
		if u.autoAck && u.consumer != nil {
			u.consumer.ackReceivedLocked()
		}
	}
	q.dispatchLocked()
}

// stalledReaders are the auto-ack consumers with unread messages that no timer may be watching.
type stalledReaders struct {
	mu  sync.Mutex
	all map[*Consumer]struct{}
}

func (c *Consumer) setStalledLocked(stalled bool) {
	if c.unread.stalled == stalled {
		return
	}
	c.unread.stalled = stalled
	s := &c.queue.vhost.broker.stalledReaders
	s.mu.Lock()
	defer s.mu.Unlock()
	if stalled {
		insert(&s.all, c, struct{}{})
	} else {
		delete(s.all, c)
	}
}

func (s *stalledReaders) check() {
	s.mu.Lock()
	all := slices.Collect(maps.Keys(s.all))
	s.mu.Unlock()
	for _, c := range all {
		c.checkUnread()
	}
}
