package warren

import "github.com/warren/warren/internal/private"

// A bus takes its deliveries several at a time, and acks them by marking them. So it
// holds the queue's lock once for them all, and leaves it to the publisher meanwhile. That
// takes an eighth off the time of a small event with 8 groups.

type takenDelivery = private.Taken[Delivery]

// These bound what stays in memory after it has been marked.
const (
	mostTaken      = 64
	mostTakenBytes = 16 << 10
	takenShare     = 1024 // of the memory limit, if that is less
)

// take waits for the next deliveries. It raises an unlimited consumer's prefetch a little at
// a time. While the prefetch is used up, publishers only append to the queue, which takes a
// sixth off the time of a small event.
func (c *Consumer) take(unlimited bool) []takenDelivery {
	q := c.queue
	q.mu.Lock()
	defer q.unlock()
	c.ackMarkedLocked()
	q.dispatchLocked()
	for len(c.taken) == 0 && (c.buffer.Len() > 0 || !c.ended) {
		if unlimited {
			c.prefetch = max(c.count-c.buffer.Len(), 0) + defaultPrefetch
			c.joinRotation()
			q.dispatchLocked()
		}
		h := handling{Consumer: c, size: 1}
		h.fillLocked()
		c.taken = c.takeBufferLocked()
	}
	q.mayHaveMarks = true
	return c.taken
}

func (c *Consumer) takeBufferLocked() []takenDelivery {
	taken, count := make([]takenDelivery, min(c.buffer.Len(), mostTaken)), 0
	mostBytes := min(mostTakenBytes, c.queue.vhost.broker.options.MemoryLimit/takenShare)
	for bytes := 0; count < len(taken) && bytes <= mostBytes && c.buffer.Len() > 0; {
		if r := c.buffer.Pop(); c.holds(r) {
			d := c.deliveryIn(r.slot)
			taken[count].Delivery = d
			count++
			bytes += d.message.Size()
		}
	}
	return taken[:count]
}

// ackMarkedLocked leaves the other deliveries that were taken to be acked in the ordinary way.
func (c *Consumer) ackMarkedLocked() {
	taken := c.taken
	c.taken = nil
	for i := range taken {
		if t := &taken[i]; t.Collect() && c.holds(t.Delivery.ref()) {
			c.settleLocked(t.Delivery.slot, ack)
		}
	}
}

func (q *Queue) ackAllMarkedLocked() {
	if !q.mayHaveMarks {
		return
	}
	q.mayHaveMarks = false
	for u := range q.consumers.unackedSets.all {
		if u.consumer != nil {
			u.consumer.ackMarkedLocked()
		}
	}
	q.dispatchLocked()
}
