package warren

import "cmp"

// Cancel stops new deliveries and closes [Consumer.Deliveries]. What is in there
// stays readable, in order, and all can still be settled. Cancelling again does
// nothing.
func (c *Consumer) Cancel() error {
	c.stop(nil, false)
	return nil
}

// Close cancels the consumer and requeues all that it has not settled: marked
// as redelivered if it was received, and unmarked if not. Closing again does
// nothing.
func (c *Consumer) Close() error {
	c.stop(nil, true)
	return nil
}

func (c *Consumer) stop(cause error, release bool) {
	q := c.queue
	q.lock()
	pending := c.stopLocked(cause, release)
	q.unlock()
	if pending != nil {
		<-pending
	}
}

var errConsumerClosed error = refusal(codeChannelError, ErrClosed, "its consumer was closed, and it was requeued")

// stopLocked ends the consumer and, with release, takes back what it holds. A
// Go channel cannot be closed under a sender, so if a feeder is at work, it
// finishes the job, and closes the channel that stopLocked returns.
func (c *Consumer) stopLocked(cause error, release bool) (pending <-chan struct{}) {
	if release && c.revoked == nil {
		c.revoked = cmp.Or(cause, errConsumerClosed)
	}
	if !c.stopping {
		c.stopping, c.cause = true, cause
		c.serve(false)
		if c.feeder != nil {
			close(c.feeder.interrupt)
		}
	}
	if c.feeder != nil {
		return c.feeder.done
	}
	c.finishLocked()
	return nil
}

func (c *Consumer) finishLocked() {
	q := c.queue
	if !c.ended {
		c.endLocked()
	}
	if c.revoked != nil {
		c.takeBackLocked()
	}
	for c.overflow.Len() > 0 {
		if d := c.overflow.Pop(); c.holds(d) {
			c.settleLocked(d.slot, putBack)
		}
	}
	if c.held == 0 {
		c.emptiedLocked()
	}
	q.rebalanceLocked()
}

func (c *Consumer) endLocked() {
	q := c.queue
	c.ended = true
	q.consumers--
	q.rotation.dismiss(c)
	if q.exclusive == c {
		q.exclusive = nil
	}
	if q.active == c {
		q.active = nil
	}
	if q.singleActive {
		q.electLocked()
	}
	if q.consumers == 0 {
		q.touchLocked()
		q.orphaned = q.autoDelete && q.gone.err() == nil && (q.forReplies || q.vhost.broker.stopping.Load() == 0)
		q.chores = true
	}
	if c.stopWatching != nil {
		c.stopWatching()
	}
	if c.channel != nil {
		c.channel.consumerEnded(c)
	} else {
		close(c.deliveries)
	}
	c.announce("consumer ended")
}

// takeBackLocked requeues all that a consumer with a closed Go channel holds.
// The reader may still win some of what is in the channel; those count as received.
func (c *Consumer) takeBackLocked() {
	unseen := map[int32]bool{}
	for d := range c.deliveries {
		unseen[d.slot] = unseen[d.slot] || c.holds(d)
	}
	for c.overflow.Len() > 0 {
		d := c.overflow.Pop()
		unseen[d.slot] = unseen[d.slot] || c.holds(d)
	}
	c.reapAllButLocked(unseen)
	c.releaseLocked(unseen)
}
