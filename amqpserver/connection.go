package amqpserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/private"
	"github.com/warren/warren/internal/rabbit"
)

// closeTimeout is how long a peer has to answer connection.close, or to hang up
// after close-ok.
const closeTimeout = 3 * time.Second

// largestBeforeCloseOK bounds the notices that go ahead of connection.close-ok.
const largestBeforeCloseOK = 16 << 20

// errHungUp ends a connection about which there is nothing more to say.
var errHungUp = errors.New("hung up")

// connection has two goroutines. The reader carries out the client's methods,
// and the writer, which is in writer.go, sends all that takes waiting to send.
type connection struct {
	server  *Server
	socket  net.Conn
	label   string
	ctx     context.Context // ends when the connection is lost or dropped
	cancel  context.CancelFunc
	ended   chan struct{}   // closed once it has given back all that it held
	polling context.Context // has ended, so that Receive does not wait

	// Set by the handshake.
	session              *warren.Connection
	capabilities         field.Table
	channelMax, frameMax int
	heartbeat            time.Duration

	// The reader's own.
	frames    frame.Reader
	method    frame.Method // the one in hand
	arrivals  arrivals
	encoded   private.Encoded // here, so that a publish allocates nothing
	offer     func()          // beginOffer, bound once
	offering  bool
	published int  // messages since the last read
	leaving   bool // the client has sent connection.close

	closing atomic.Bool // close or close-ok has been said, and nothing may follow
	writer

	mu       sync.Mutex // never held across a wait
	opened   bool       // the handshake is over
	out      frame.Buffer
	retained []warren.Delivery   // the large messages in out, which the memory limit counts
	channels map[uint16]*channel // changed only by the reader
	notices  []warren.Notice
	blocked  bool
}

func newConnection(s *Server, socket net.Conn) *connection {
	c := &connection{server: s, socket: socket, channels: map[uint16]*channel{}, ended: make(chan struct{})}
	c.label = fmt.Sprintf("%v -> %v", socket.RemoteAddr(), socket.LocalAddr())
	c.ctx, c.cancel = context.WithCancel(context.Background())
	polling, end := context.WithCancel(context.Background())
	end()
	c.polling, c.notices = polling, make([]warren.Notice, fewestNotices)
	c.frames = frame.Reader{Source: c, MaxPayload: frameMin}
	c.immediate, c.offer = newImmediateWriter(socket), c.beginOffer
	c.wake, c.progress = make(chan struct{}, 1), make(chan struct{}, 1)
	return c
}

func (c *connection) serve() {
	defer c.abort()
	if err := c.handshake(); err != nil {
		if c.session != nil {
			c.session.Close()
		}
		c.refuse(err)
		return
	}
	if !c.server.unlessClosed(c.markOpened) { // or it would miss the shutdown, and take the others' messages
		c.session.Close()
		return
	}

	writerDone := make(chan error, 1)
	go func() {
		err := c.writeAll()
		if err != nil {
			c.abort()
		}
		writerDone <- err
	}()
	err := c.readAll()
	c.cancel() // first, or the writer would take the session's end for the broker's doing
	c.session.Close()
	c.abort()
	c.forgetAllIncoming()
	c.logLoss(errors.Join(<-writerDone, err))
	c.discardOutput()
}

func (c *connection) markOpened() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.opened = true
}

// refuse ends a handshake that has failed.
func (c *connection) refuse(err error) {
	refusal := asRefusal(err)
	if refusal == nil {
		c.logLoss(err)
		return
	}
	if refusal.Code != rabbit.AccessRefused { // logIn has told the log more than the client may know
		c.logRefusal(0, refusal, c.method)
	}
	appendClose(&c.out, 0, refusal, c.method)
	if c.socket.SetReadDeadline(time.Now().Add(closeTimeout)) == nil {
		_, _ = c.ask(frame.ConnectionCloseOK) // whatever the answer, this is the end
	}
}

// logLoss keeps quiet about a peer that just leaves, as health checks and
// killed processes do.
func (c *connection) logLoss(err error) {
	var network *net.OpError
	switch log := c.server.options.Logger; {
	case c.closing.Load() || errors.Is(err, errHungUp):
	case errors.Is(err, os.ErrDeadlineExceeded):
		log.Warn("amqp: connection dropped: the peer has stopped sending heartbeats or reading", "connection", c.label, "error", err)
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) ||
		errors.Is(err, net.ErrClosed) || errors.As(err, &network):
		log.Debug("amqp: connection lost", "connection", c.label, "error", err)
	default:
		log.Warn("amqp: connection dropped", "connection", c.label, "error", err)
	}
}

func (c *connection) logRefusal(channel uint16, refusal *warren.Error, failed frame.Method) {
	details := []any{"connection", c.label, "code", refusal.Code, "text", refusal.Text}
	if failed != 0 {
		details = append(details, "method", failed.String())
	}
	switch log := c.server.options.Logger; {
	case channel != 0:
		log.Debug("amqp: channel error", append(details, "channel", channel)...)
	case refusal.Code != rabbit.ConnectionForced:
		log.Warn("amqp: connection error", details...)
	}
}

// abort drops the connection without a word.
func (c *connection) abort() {
	c.cancel()
	_ = c.socket.Close() // it may be closed already
}

// shutDown asks the client to go.
func (c *connection) shutDown() {
	c.mu.Lock()
	opened := c.opened
	c.mu.Unlock()
	if opened {
		c.close(errShutdown, 0)
	} else {
		c.abort()
	}
}

// close tells the client why the connection ends, and gives back what it holds.
func (c *connection) close(cause error, failed frame.Method) {
	refusal := asRefusal(cause)
	c.mu.Lock()
	first := !c.closing.Swap(true)
	if first {
		appendClose(&c.out, 0, refusal, failed)
	}
	c.mu.Unlock()
	if first {
		c.session.Close()
		c.logRefusal(0, refusal, failed)
		signal(c.wake)
	}
}

// Read is where the reader waits for the client, and so the time to send what
// its work has produced.
func (c *connection) Read(p []byte) (int, error) {
	if c.session == nil {
		return c.socket.Read(p)
	}
	if c.closing.Load() {
		c.forgetAllIncoming()
	}
	c.corked.Store(false)
	if c.wanted.Load() {
		c.flushOrWake()
	}
	n, err := c.readInTime(p)
	c.corked.Store(true)
	c.published = 0
	return n, err
}

func (c *connection) readAll() error {
	for {
		if err := c.awaitWriter(); err != nil {
			return err
		}
		f, err := c.frames.Next()
		if err != nil {
			if asRefusal(err) != nil {
				c.close(err, 0)
				_, _ = io.Copy(io.Discard, c) // until the peer or the writer hangs up
			}
			return err
		}
		if err := c.handle(f); err != nil {
			if err = c.fail(f.Channel, err); err != nil {
				return err
			}
		}
	}
}

// fail reports an error to the client, or returns it if it cannot be reported.
func (c *connection) fail(number uint16, err error) error {
	if cause := c.session.Err(); cause != nil && !errors.Is(err, errHungUp) {
		err, c.method = cause, 0 // the rest follows from that
	}
	refusal := asRefusal(err)
	if refusal == nil {
		return err
	}
	ch := c.channels[number]
	if ch != nil {
		ch.forgetIncoming()
		c.mu.Lock()
		ch.sendEarlierNoticesLocked()
		c.mu.Unlock()
		if ch.closing.Load() && errors.Is(err, warren.ErrAckTimeout) {
			return nil
		}
	}
	if ch == nil || rabbit.ClosesConnection(refusal.Code) {
		c.close(err, c.method)
		return nil
	}
	c.mu.Lock()
	ch.closeLocked(refusal, c.method)
	c.mu.Unlock()
	c.logRefusal(number, refusal, c.method)
	return nil
}

func (c *connection) handle(f frame.Frame) error {
	a := f.Arguments()
	c.method = 0
	if f.Type == frame.TypeMethod {
		c.method = frame.Method(a.Uint32())
	}
	switch heartbeat := f.Type == frame.TypeHeartbeat && len(f.Payload) == 0; {
	case f.Channel == 0 && f.Type == frame.TypeMethod:
		return c.handleOwn(&a)
	case c.closing.Load() || f.Channel == 0 && heartbeat:
		return nil
	case !heartbeat && (f.Type < frame.TypeMethod || f.Type > frame.TypeBody):
		return violation(rabbit.FrameError, "%v: unknown_frame", f)
	case f.Channel == 0 || heartbeat:
		return violation(rabbit.UnexpectedFrame, "%v", f)
	}
	if ch := c.channels[f.Channel]; ch != nil {
		return ch.handle(f.Type, &a)
	}
	if f.Type != frame.TypeMethod {
		return outOfSequence("method frame", "non method frame")
	}
	return c.openChannel(f.Channel, &a)
}

// handleOwn carries out a method on channel 0.
func (c *connection) handleOwn(a *frame.Arguments) error {
	switch {
	case c.method == frame.ConnectionClose && !c.leaving:
		c.leaving = true
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, ch := range c.channels {
			if c.out.Len() < largestBeforeCloseOK {
				c.takeNoticesLocked(ch, largestBeforeCloseOK)
			}
		}
		c.closing.Store(true)
		c.session.Close()
		c.out.Method(0, frame.ConnectionCloseOK).End()
		signal(c.wake)
		return nil
	case c.closing.Load() && c.method == frame.ConnectionCloseOK:
		return errHungUp
	case c.closing.Load():
		return nil
	case c.method == frame.ConnectionUpdateSecret:
		_, _ = a.Long(), a.Short() // a password does not expire, so there is nothing to renew
		if err := a.Err(); err != nil {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.replyLocked(func(out *frame.Buffer) { out.Method(0, frame.ConnectionUpdateSecretOK).End() })
		return nil
	}
	return violation(rabbit.ChannelError, "unexpected method in connection state running")
}

func (c *connection) setBlockedLocked(blocked bool) {
	switch {
	case blocked && !c.blocked:
		c.server.blocked.Add(1)
	case c.blocked && !blocked:
		c.server.blocked.Add(-1)
	}
	c.blocked = blocked
}

// noteBlocked runs on the reader before it waits for memory, and on any goroutine after.
func (c *connection) noteBlocked(reason string) {
	c.mu.Lock()
	c.setBlockedLocked(reason != "" && !c.closing.Load())
	switch {
	case c.closing.Load() || c.ctx.Err() != nil || !c.can("connection.blocked"):
	case c.blocked:
		c.out.Method(0, frame.ConnectionBlocked).Short(reason[:min(len(reason), 255)]).End()
	default:
		c.out.Method(0, frame.ConnectionUnblocked).End()
	}
	c.mu.Unlock()
	c.uncork()
	signal(c.wake)
}
