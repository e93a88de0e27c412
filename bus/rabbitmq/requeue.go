package rabbitmq

import "time"

// A quorum queue does not put a requeued message back in its place. It appends it to
// a list of returned messages, which it delivers first. To keep the order:
//
//   - Deliveries go back all at once, by closing their channel, and only when the
//     whole list is among them.
//   - A cancel returns whatever is on its way to the consumer. So it is sent only
//     when nothing is, or when the list is empty.
//   - A connection can still be lost half way through the list. So a group's consumer
//     fetches all of it first, and mends its order: see group_consumer.go.

const largestPrefetch = 1<<16 - 1

// freeze holds settling back, since each ack sends another delivery on its way.
func (c *consumer) freeze() (thaw func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.thawed = make(chan struct{})
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		close(c.thawed)
		c.thawed = nil
	}
}

// receive moves one delivery to c.early, and reports false if none comes in time.
func (c *consumer) receive(within time.Duration) bool {
	timer := time.NewTimer(within)
	defer timer.Stop()
	select {
	case d, ok := <-c.deliveries:
		if !ok {
			c.deliveries = nil
			return false
		}
		c.early.Push(c.hold(d))
		return true
	case <-timer.C:
		return false
	}
}

// awaitQuiet waits until a cancel cannot change the order. It reports whether
// returned messages may be left in the queue.
func (c *consumer) awaitQuiet() (more bool) {
	for stalls := 0; c.deliveries != nil && !c.pastReturn && stalls < 50; {
		if state, err := inspect(c.channel, c.queue); err != nil || state.Ready == 0 {
			return false
		}
		for c.deliveries != nil && !c.pastReturn && c.held() < c.prefetch && c.receive(100*time.Millisecond) {
		}
		if c.held() >= c.prefetch {
			return !c.pastReturn
		}
		stalls++
	}
	return false
}

// fetchReturned raises the prefetch until the whole list has been sent to c.
func (c *consumer) fetchReturned() {
	for c.awaitQuiet() && c.held() < largestPrefetch {
		if c.Start(c.transport.alive, min(2*c.held(), largestPrefetch)) != nil {
			return
		}
	}
}

// pendingAcks is about how many acks RabbitMQ has on their way to a quorum queue. It
// keeps further ones in the channel, and loses them if that closes.
const pendingAcks = 32

// awaitAcks gives a burst of acks time to leave the channel, or events that have been
// handled would come again. AMQP has no way to ask whether they have.
func (c *consumer) awaitAcks() {
	const allowance = 250 * time.Millisecond
	c.mu.Lock()
	wait := time.Until(c.settledAt.Add(allowance))
	c.mu.Unlock()
	if wait > 0 {
		_ = c.transport.pause(c.transport.alive, wait) // it is cut short only when the transport closes
	}
}

// requeueAll closes the channel, and waits until the queue has the deliveries back.
func (c *consumer) requeueAll() {
	t := c.transport
	c.awaitAcks()
	c.fetchReturned()
	if c.deliveries == nil && c.held() == 0 {
		c.channel.Close()
		return
	}
	before, err := inspect(c.channel, c.queue)
	c.channel.Close()
	for pause := time.Millisecond; err == nil && pause < time.Second; pause *= 2 {
		ch, err := c.connection.Channel()
		if err != nil {
			return
		}
		now, err := inspect(ch, c.queue)
		ch.Close()
		if err != nil || now.Consumers < before.Consumers || t.pause(t.alive, pause) != nil {
			return
		}
	}
}
