package amqpserver

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
)

const (
	// fullBuffer is where the writer stops taking notices and writes. The rest
	// waits in the broker's outboxes, where the memory limit counts it.
	fullBuffer = 256 << 10
	// largestDebt is where the reader stops until the client has read some.
	largestDebt  = 1 << 20
	writeTimeout = 30 * time.Second
	// probeInterval paces heartbeats on a blocked connection. Nobody reads it, so
	// only a failed write can show that the peer has gone.
	probeInterval = 250 * time.Millisecond
)

// writer is how the reader and the writer pace each other.
type writer struct {
	wake     chan struct{} // flush now
	progress chan struct{} // the debt has gone down
	// While the reader has input in hand it corks the writer, so that one write
	// answers many methods. Each sets its own flag and then reads the other's, so
	// one of them always sees that it is time to flush.
	corked atomic.Bool
	wanted atomic.Bool // there is work for when the cork is out
	// debt is roughly the bytes that the client has asked for and not yet read.
	debt atomic.Int64

	pieces, portion net.Buffers
	pending         []*warren.Channel // that have notices, from next on
	next            int
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// uncork is for the reader, before it waits for the client or the broker.
func (w *writer) uncork() {
	if w.corked.Store(false); w.wanted.Load() {
		signal(w.wake)
	}
}

func (w *writer) owe(bytes int) { w.debt.Add(int64(bytes)) }

// awaitWriter holds the reader while the client is far behind. It runs for each
// frame, because a few bytes can ask for megabytes.
func (c *connection) awaitWriter() error {
	for c.debt.Load() > largestDebt {
		signal(c.wake)
		select {
		case <-c.progress:
		case <-c.ctx.Done():
			return net.ErrClosed
		}
	}
	return nil
}

func (c *connection) writeAll() error {
	var batch frame.Buffer
	var hangUp *time.Timer
	beat := time.NewTimer(0)
	defer beat.Stop()
	for probing := false; ; {
		wrote, blocked, err := c.flush(&batch)
		if err != nil {
			return err
		}
		if hangUp == nil && c.closing.Load() {
			hangUp = time.AfterFunc(closeTimeout, c.abort)
			defer hangUp.Stop()
		}
		if wrote || blocked != probing {
			switch probing = blocked; {
			case probing:
				beat.Reset(probeInterval)
			case c.heartbeat > 0:
				beat.Reset(c.heartbeat / 2)
			default:
				beat.Stop()
			}
		}
		if !c.awaitWork(beat.C) {
			return nil
		}
	}
}

// awaitWork returns when it is time to flush, or false if the connection is lost.
func (c *connection) awaitWork(beat <-chan time.Time) bool {
	sessionDone := c.session.Done()
	if c.closing.Load() {
		sessionDone = nil
	}
	for {
		select {
		case <-c.wake:
		case <-c.session.Notified():
			if c.wanted.Store(true); c.corked.Load() {
				continue
			}
		case <-beat:
			c.mu.Lock()
			c.out.Begin(frame.TypeHeartbeat, 0).End()
			c.mu.Unlock()
		case <-sessionDone:
			if c.ctx.Err() == nil {
				c.close(c.session.Err(), 0)
			}
		case <-c.ctx.Done():
		}
		return c.ctx.Err() == nil
	}
}

// flush writes until there is nothing left to say.
func (c *connection) flush(batch *frame.Buffer) (wrote, blocked bool, err error) {
	for {
		c.wanted.Store(false)
		debt := c.debt.Load()
		if blocked = c.gather(batch); batch.Len() == 0 {
			c.repay(debt)
			return wrote, blocked, nil
		}
		size := int64(batch.Len())
		if err := c.write(batch); err != nil {
			return true, blocked, err
		}
		wrote = true
		c.repay(min(size, debt))
	}
}

func (w *writer) repay(bytes int64) {
	if bytes > 0 {
		w.debt.Add(-bytes)
		signal(w.progress)
	}
}

// gather fills the buffer from the channels, in turn, and swaps it for batch.
func (c *connection) gather(batch *frame.Buffer) (blocked bool) {
	c.mu.Lock()
	for c.out.Len() < fullBuffer {
		if c.next == len(c.pending) {
			clear(c.pending)
			if c.pending, c.next = c.session.Pending(c.pending[:0]), 0; len(c.pending) == 0 {
				break
			}
		}
		from := c.pending[c.next]
		c.next++
		if ch := c.channels[uint16(from.Number())]; ch != nil && ch.Channel == from {
			c.pumpLocked(ch)
		}
	}
	c.out, *batch = *batch, c.out
	blocked = c.blocked
	c.mu.Unlock()
	return blocked
}

// write sends b and empties it. The peer must take each full buffer in time.
func (c *connection) write(b *frame.Buffer) error {
	all := b.AppendPieces(c.pieces[:0])
	defer b.Reset()
	defer clear(all)
	c.pieces = all
	for len(all) > 0 && b.Len() > 0 {
		count := 0
		for size := 0; count < len(all) && size < fullBuffer; count++ {
			size += len(all[count])
		}
		if err := c.socket.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
			return err
		}
		c.portion, all = all[:count], all[count:]
		if _, err := c.portion.WriteTo(c.socket); err != nil {
			return err
		}
	}
	return nil
}
