// Package pipe is a [net.Conn] in memory, which works in a synctest bubble.
//
// Unlike [net.Pipe] it is buffered. The client's writes never wait, because
// amqp091-go holds a mutex while it writes, and a goroutine that waits for a
// mutex stops a bubble's clock. And what was written before a close can still be
// read, as over TCP.
package pipe

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// clientLimit is the most that the client can be ahead. A write past it fails.
	clientLimit = 256 << 20
	// serverWindow is where the server's writes wait for the client.
	serverWindow = 256 << 10
)

// Address names one end. Its network is "pipe".
type Address string

// Network implements [net.Addr].
func (Address) Network() string  { return "pipe" }
func (a Address) String() string { return string(a) }

// Conn is one end of a pipe.
type Conn struct {
	in, out       *stream
	local, remote Address
}

// New returns the two ends.
func New(clientAddress, serverAddress Address) (client, server *Conn) {
	up, down := &stream{}, &stream{window: serverWindow}
	up.changed.L, down.changed.L = &up.mu, &down.mu
	return &Conn{down, up, clientAddress, serverAddress}, &Conn{up, down, serverAddress, clientAddress}
}

// stream is one direction.
type stream struct {
	window int // or 0, if writes do not wait

	mu                         sync.Mutex
	changed                    sync.Cond
	buffer                     bytes.Buffer
	readerClosed, writerClosed bool
	reading, writing           deadline
	awaitsBytes                bool // a read waits for bytes
}

// deadline needs a timer only while somebody waits.
type deadline struct {
	at, fires time.Time
	timer     *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

func (s *stream) waitLocked(d *deadline) {
	if !d.at.IsZero() && (d.fires.IsZero() || d.at.Before(d.fires)) {
		d.stop()
		d.fires = d.at
		d.timer = time.AfterFunc(time.Until(d.at), func() { s.change(func() { d.fires = time.Time{} }) })
	}
	s.changed.Wait()
}

func (d *deadline) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

func (s *stream) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	s.changed.Broadcast()
}

func (c *Conn) Read(p []byte) (int, error) {
	s := c.in
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		s.awaitsBytes = false
		switch {
		case s.readerClosed:
			return 0, c.fault("read", net.ErrClosed)
		case s.buffer.Len() > 0 || len(p) == 0:
			s.changed.Broadcast()
			return s.buffer.Read(p)
		case s.writerClosed:
			return 0, io.EOF
		case s.reading.passed():
			return 0, c.fault("read", os.ErrDeadlineExceeded)
		}
		s.awaitsBytes = true
		s.waitLocked(&s.reading)
	}
}

var errTooFarAhead = fmt.Errorf("the client has written %d MiB that the server has not read, which is all that an in-memory "+
	"connection holds: is the broker blocked, or at its memory limit?", clientLimit>>20)

func (c *Conn) Write(p []byte) (int, error) {
	s := c.out
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case s.writerClosed:
			return 0, c.fault("write", net.ErrClosed)
		case s.readerClosed:
			return 0, c.fault("write", io.ErrClosedPipe)
		case s.window == 0 && s.buffer.Len()+len(p) > clientLimit:
			return 0, c.fault("write", errTooFarAhead)
		case s.window == 0 || s.buffer.Len() < s.window:
			s.changed.Broadcast()
			return s.buffer.Write(p)
		case s.writing.passed():
			return 0, c.fault("write", os.ErrDeadlineExceeded)
		}
		s.waitLocked(&s.writing)
	}
}

func (c *Conn) fault(op string, err error) error {
	return &net.OpError{Op: op, Net: c.local.Network(), Source: c.local, Addr: c.remote, Err: err}
}

// Idle reports whether this end's reader has taken all that was written, and has
// come back for more.
func (c *Conn) Idle() bool {
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	return c.in.awaitsBytes && c.in.buffer.Len() == 0 && !c.in.writerClosed
}

// Close implements [net.Conn].
func (c *Conn) Close() error {
	c.in.change(func() {
		c.in.readerClosed, c.in.buffer = true, bytes.Buffer{}
		c.in.reading.stop()
	})
	c.out.change(func() {
		c.out.writerClosed = true
		c.out.writing.stop()
	})
	return nil
}

// LocalAddr implements [net.Conn].
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr implements [net.Conn].
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline implements [net.Conn]. It bounds waiting only.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.in.setDeadline(&c.in.reading, t) }

// SetWriteDeadline implements [net.Conn]. It bounds waiting only.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.out.setDeadline(&c.out.writing, t) }

func (s *stream) setDeadline(d *deadline, t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A timer that fires too soon does no harm: the waiter sets another.
	d.at = t
	if !t.IsZero() && (d.fires.IsZero() || t.Before(d.fires)) {
		s.changed.Broadcast()
	}
	return nil
}
