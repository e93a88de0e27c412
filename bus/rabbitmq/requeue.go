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
func (c *consumer) fetchReturned() { c.fetchReturnedBy(func(held int) int { return held }) }

func (c *consumer) fetchReturnedBy(step func(held int) int) {
	for c.awaitQuiet() && c.held() < largestPrefetch {
		if c.Start(c.transport.alive, min(c.held()+step(c.held()), largestPrefetch)) != nil {
			return
		}
	}
}

// pendingAcks is how many acks and nacks a channel has on their way to a quorum queue.
// It keeps further ones to itself until the queue has caught up, and loses them if it
// closes first. Events that have been handled would then come again.
//
// A consume or a cancel is answered only after the queue has applied what the channel
// sent before, and a cancel first sends what was kept. So the two together prove that
// no ack is left.
const pendingAcks = 32

func (c *consumer) mayHoldAcks() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.keepsOrder && c.settled >= pendingAcks
}

// closeSettled closes the channel of a consumer that has been cancelled, and holds nothing.
func (c *consumer) closeSettled() {
	if c.mayHoldAcks() && c.channel.Qos(1, 0, false) == nil {
		c.deliveries, _ = c.channel.Consume(c.queue, consumerTag, false, false, false, false, nil) // if it fails, the channel has gone
		c.cancelAndDrain()
	}
	c.channel.Close()
}

// requeueAll closes the channel, and waits until the queue has the deliveries back.
func (c *consumer) requeueAll() {
	t := c.transport
	if c.deliveries != nil && c.mayHoldAcks() {
		_ = c.Start(t.alive, c.prefetch) // if it fails, the channel has gone
	}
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
