package amqpserver

// Waking a writer costs more than the write does. So a reader that is about to wait
// for its client first writes what it has caused, if the socket takes that at once:
// its own replies, and the delivery of a message that came alone. It never waits
// for a socket, and leaves to the writer whatever does not go.

// noTaker stands in Server.taker while a reader offers to flush for another connection.
var noTaker = new(connection)

// beginOffer is for the moment in which the queues take a message. Nothing waits
// between it and endOffer.
func (c *connection) beginOffer() {
	c.offering = c.server.taker.CompareAndSwap(nil, noTaker)
}

func (c *connection) endOffer() {
	if !c.offering {
		return
	}
	c.offering = false
	if taker := c.server.taker.Swap(nil); taker != noTaker {
		taker.flushOrWake()
	}
}

// notify runs under the broker's locks, when a channel has something to send.
func (c *connection) notify() {
	c.wanted.Store(true)
	if c.corked.Load() {
		return
	}
	if c.immediate == nil || !c.server.taker.CompareAndSwap(noTaker, c) {
		signal(c.wake)
	}
}

func (c *connection) flushOrWake() {
	if c.immediate == nil || !c.flushImmediately() {
		signal(c.wake)
	}
}

// flushImmediately reports whether it has left nothing for the writer.
func (c *connection) flushImmediately() bool {
	if !c.flushing.TryLock() {
		return false
	}
	defer c.flushing.Unlock()
	if c.batch.Len() > 0 {
		return false
	}
	unread := c.unread.Load()
	c.gather()
	size := c.batch.Len()
	if size >= fullBuffer || len(c.inBatch) > 0 {
		return false
	}
	if size > 0 {
		c.pieces = c.batch.AppendPieces(c.pieces[:0]) // just one, as no message is large
		c.written = c.immediate.write(c.pieces[0])
		if c.written < size {
			return false
		}
		c.finishBatch()
	}
	c.subtractUnread(unread)
	return true
}
