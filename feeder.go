package warren

// feeder moves a consumer's overflow into its Go channel as the reader makes
// room. It runs only while there is any, which takes a prefetch larger than the
// channel.
type feeder struct {
	interrupt, done chan struct{}
}

func (c *Consumer) overflowLocked(d Delivery) {
	c.overflow.Push(d)
	if c.feeder == nil {
		f := &feeder{interrupt: make(chan struct{}), done: make(chan struct{})}
		c.feeder = f
		c.queue.vhost.broker.workers.Go(func() { c.feed(f) })
	}
}

func (c *Consumer) feed(f *feeder) {
	defer close(f.done)
	q := c.queue
	q.mu.Lock()
	for !c.stopping && c.overflow.Len() > 0 {
		// d stays in the overflow until it is sent, so that nothing overtakes it.
		d := *c.overflow.Front()
		if c.trySend(d) || c.sendUnlocked(d, f) {
			c.sentLocked(c.overflow.Pop())
		}
	}
	c.feeder = nil
	if c.stopping {
		c.finishLocked()
	} else {
		q.dispatchLocked() // an auto-ack may have made another consumer the active one
	}
	q.unlock()
}

// sendUnlocked gives up the queue's lock while it waits for the reader.
func (c *Consumer) sendUnlocked(d Delivery, f *feeder) bool {
	c.queue.unlock()
	defer c.queue.mu.Lock()
	select {
	case c.deliveries <- d:
		return true
	case <-f.interrupt:
		return false
	}
}
