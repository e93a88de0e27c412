package amqpserver

import (
	"cmp"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/frontend"
)

const (
	// fullBuffer is where the writer stops taking notices and writes. The rest
	// waits in the broker's outboxes, where the memory limit counts it.
	fullBuffer = 256 << 10
	// largestUnread is where the reader stops until the client has read some.
	largestUnread = 1 << 20
	writeTimeout  = 30 * time.Second
	// probeInterval paces heartbeats on a blocked connection. Nobody reads it, so
	// only a failed write can show that the peer has gone. If many are blocked they
	// take turns, one in each probeSpacing.
	probeInterval = 250 * time.Millisecond
	probeSpacing  = 2 * time.Millisecond
)

// writer is how the reader and the writer pace each other.
type writer struct {
	wake     chan struct{} // flush now
	progress chan struct{} // unread has gone down
	// While the reader has input in hand it corks the writer, so that one write
	// answers many methods. Each sets its own flag and then reads the other's, so
	// one of them always sees that it is time to flush.
	corked atomic.Bool
	wanted atomic.Bool // there is work for when the cork is out
	// unread is roughly the bytes that the client has asked for and not yet read.
	unread atomic.Int64

	immediate *immediateWriter // or nil
	// flushing guards the rest. The writer holds it while it waits for the client, so
	// all others only try to take it.
	flushing        sync.Mutex
	batch           frame.Buffer
	written         int               // bytes of batch
	inBatch         []warren.Delivery // that are retained
	lastWrite       time.Time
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

// uncork is for the reader, before it waits for the broker.
func (w *writer) uncork() {
	w.corked.Store(false)
	if w.wanted.Load() {
		signal(w.wake)
	}
}

func (w *writer) addUnread(bytes int) { w.unread.Add(int64(bytes)) }

// awaitWriter holds the reader while the client is far behind. It runs for each
// frame, because a few bytes can ask for megabytes.
func (c *connection) awaitWriter() error {
	for c.unread.Load() > largestUnread {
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
	var hangUp *time.Timer
	beat := time.NewTimer(time.Hour) // the loop sets it
	defer beat.Stop()
	for interval, rung := time.Duration(-1), false; ; {
		blocked, idle, err := c.flush()
		if err != nil {
			return err
		}
		if hangUp == nil && c.closing.Load() {
			hangUp = time.AfterFunc(closeTimeout, c.abort)
			defer hangUp.Stop()
		}
		wanted := c.heartbeatInterval(blocked)
		switch {
		case wanted == 0:
			beat.Stop()
		case !rung && wanted == interval:
		case idle < wanted:
			beat.Reset(wanted - idle)
		default:
			c.addHeartbeat()
			beat.Reset(wanted)
		}
		interval, rung = wanted, c.awaitWork(beat.C)
		if c.ctx.Err() != nil {
			return nil
		}
	}
}

// heartbeatInterval returns 0 if none is to be sent.
func (c *connection) heartbeatInterval(blocked bool) time.Duration {
	if !blocked {
		return c.heartbeat / 2
	}
	probe := max(probeInterval, time.Duration(c.server.blocked.Load())*probeSpacing)
	return min(probe, cmp.Or(c.heartbeat/2, probe))
}

func (c *connection) addHeartbeat() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.out.Begin(frame.TypeHeartbeat, 0).End()
	signal(c.wake)
}

// awaitWork returns when it is time to flush, or the connection is lost. It
// reports whether the timer has rung.
func (c *connection) awaitWork(beat <-chan time.Time) (rung bool) {
	sessionDone := c.session.Done()
	if c.closing.Load() {
		sessionDone = nil
	}
	select {
	case <-c.wake:
	case <-beat:
		return true
	case <-sessionDone:
		if c.ctx.Err() == nil {
			c.close(c.session.Err(), 0)
		}
	case <-c.ctx.Done():
	}
	return false
}

// flush writes until there is nothing left to say. It returns the time since the
// last write.
func (c *connection) flush() (blocked bool, idle time.Duration, err error) {
	c.flushing.Lock()
	defer c.flushing.Unlock()
	for {
		unread := c.unread.Load()
		if c.batch.Len() == 0 { // or else flushOrWake has left some
			blocked = c.gather()
		}
		size := int64(c.batch.Len())
		if size == 0 {
			c.subtractUnread(unread)
			return blocked, time.Since(c.lastWrite), nil
		}
		if err := c.write(&c.batch); err != nil {
			return blocked, 0, err
		}
		c.finishBatch()
		c.subtractUnread(min(size, unread))
	}
}

func (c *connection) finishBatch() {
	c.batch.Reset()
	c.written, c.lastWrite = 0, time.Now()
	for _, d := range c.inBatch {
		frontend.Broker.Release(c.session, d)
	}
	clear(c.inBatch)
	c.inBatch = c.inBatch[:0]
}

// discardOutput lets go of what a lost connection has not written.
func (c *connection) discardOutput() {
	c.flushing.Lock()
	defer c.flushing.Unlock()
	c.mu.Lock()
	c.closing.Store(true) // so that nothing more is gathered
	c.inBatch, c.retained = append(c.inBatch, c.retained...), nil
	c.out = frame.Buffer{}
	c.setBlockedLocked(false)
	c.mu.Unlock()
	c.finishBatch()
}

func (w *writer) subtractUnread(bytes int64) {
	if bytes > 0 {
		w.unread.Add(-bytes)
		signal(w.progress)
	}
}

// gather fills the buffer from the channels, in turn, and swaps it for the batch.
func (c *connection) gather() (blocked bool) {
	c.wanted.Store(false)
	c.mu.Lock()
	for c.out.Len() < fullBuffer {
		if c.next == len(c.pending) {
			clear(c.pending)
			c.pending, c.next = frontend.Broker.Pending(c.session, c.pending[:0]), 0
			if len(c.pending) == 0 {
				break
			}
		}
		from := c.pending[c.next]
		c.next++
		if ch := c.channels[uint16(from.Number())]; ch != nil && ch.Channel == from {
			c.takeNoticesLocked(ch, fullBuffer)
		}
	}
	c.out, c.batch = c.batch, c.out
	c.retained, c.inBatch = c.inBatch, c.retained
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
	all[0] = all[0][c.written:]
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
