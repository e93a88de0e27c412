package amqpserver

import (
	"errors"
	"os"
	"time"

	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/rabbit"
)

// A body of several frames is put together in the allocation that the queues will
// share, and the memory limit counts that from the first frame on.
//
// Room for the whole body is reserved at once, so that a sender who has been let in
// can finish. A sender who falls behind briskPace loses the room that it has not
// filled, and gets more as its frames come; so does every message that begins beside
// another on one connection. A sender who falls behind slowestPace is dropped.
var (
	briskPace   = pace{bytesPerSecond: 1 << 20, slack: time.Second}
	slowestPace = pace{bytesPerSecond: 8 << 10, slack: 30 * time.Second}
)

type pace struct {
	bytesPerSecond int
	slack          time.Duration // the longest pause, and the most that a sender may lag
}

// largestAssembly bounds the incomplete messages on all a connection's channels
// together, unless one message may be larger.
const largestAssembly = 256 << 20

var errSlowMessage = errors.New("the peer has stopped in the middle of a message, or sends it at less than 8 KiB a second")

// assembly is the memory that an incomplete message holds.
type assembly struct {
	buffer   []byte // the body so far, at message.BodyOffset; or nil
	reserved int64
	pace     pace
	due      time.Duration // when the sender will have fallen behind, by arrivals.waited
}

func (a *assembly) body() []byte { return a.buffer[min(len(a.buffer), message.BodyOffset):] }

// arrivals are a connection's incomplete messages that hold memory.
type arrivals struct {
	channels map[*channel]struct{}
	bytes    int // that have arrived
	// waited is the time spent waiting for the client. Time in which the server does
	// not read is not held against it.
	waited      time.Duration
	hasDeadline bool // the socket has one for reading
}

// reserve adds to what the incoming message holds. It may wait for room.
func (ch *channel) reserve(bytes int64) error {
	c, in := ch.connection, &ch.incoming
	if err := frontend.Broker.Reserve(c.ctx, ch.Channel, bytes); err != nil {
		return c.unlessLost(err)
	}
	if in.reserved == 0 {
		if c.arrivals.channels == nil {
			c.arrivals.channels = map[*channel]struct{}{}
		}
		in.pace = briskPace
		if len(c.arrivals.channels) > 0 {
			in.pace = slowestPace
		}
		in.due = c.arrivals.waited + in.pace.slack
		c.arrivals.channels[ch] = struct{}{}
	}
	in.reserved += bytes
	return nil
}

func (ch *channel) assemble(part []byte) error {
	c, in := ch.connection, &ch.incoming
	if limit := max(largestAssembly, c.server.maxBodySize); c.arrivals.bytes+len(part) > limit {
		return violation(rabbit.ResourceError, "incomplete messages on this connection are over the limit of %d bytes", limit)
	}
	if err := ch.makeRoom(len(in.body()) + len(part)); err != nil {
		return err
	}
	in.buffer = append(in.buffer, part...)
	c.arrivals.bytes += len(part)
	earned := time.Duration(len(part)) * time.Second / time.Duration(in.pace.bytesPerSecond)
	in.due = min(in.due+earned, c.arrivals.waited+in.pace.slack)
	return nil
}

// makeRoom makes the buffer large enough for so many bytes of the body.
func (ch *channel) makeRoom(needed int) error {
	// A reply address may lengthen the properties. The margin is for the allocator's
	// rounding, and for what some dozens of queues add.
	const longerProperties, margin = 128, 16 << 10
	in := &ch.incoming
	if message.BodyOffset+needed <= cap(in.buffer) {
		return nil
	}
	size := message.BodyOffset + 2*needed
	first := len(ch.connection.arrivals.channels) == 0
	if first || in.pace == briskPace || 2*needed >= in.size {
		size = message.BodyOffset + in.size + len(in.key) + len(in.exchange) + len(in.properties) + longerProperties
	}
	more := size - cap(in.buffer)
	if in.buffer == nil {
		more += margin
	}
	if err := ch.reserve(int64(more)); err != nil {
		return err
	}
	in.resize(size)
	return nil
}

func (a *assembly) resize(size int) {
	a.buffer = append(make([]byte, message.BodyOffset, size), a.body()...)
}

func (ch *channel) endAssembly() {
	c, in := ch.connection, &ch.incoming
	frontend.Broker.Unreserve(c.session, in.reserved)
	c.arrivals.bytes -= len(in.body())
	delete(c.arrivals.channels, ch)
	in.assembly = assembly{}
}

func (c *connection) forgetAllIncoming() {
	for ch := range c.arrivals.channels {
		ch.forgetIncoming()
	}
}

// fallBehind deals with a message that is overdue.
func (ch *channel) fallBehind() error {
	c, in := ch.connection, &ch.incoming
	switch {
	case ch.closing.Load():
		ch.forgetIncoming()
		return nil
	case in.pace == slowestPace:
		return errSlowMessage
	}
	in.pace, in.due = slowestPace, in.due-briskPace.slack+slowestPace.slack
	if unused := int64(cap(in.buffer) - len(in.buffer)); unused > 0 {
		in.resize(len(in.buffer))
		in.reserved -= unused
		frontend.Broker.Unreserve(c.session, unused)
	}
	return nil
}

// enforcePace returns how long it is until the next message is due, or 0 if there is none.
func (c *connection) enforcePace() (wait time.Duration, err error) {
	for ch := range c.arrivals.channels {
		for ch.incoming.reserved > 0 && ch.incoming.due <= c.arrivals.waited {
			if err := ch.fallBehind(); err != nil {
				return 0, err
			}
		}
		if left := ch.incoming.due - c.arrivals.waited; left > 0 && (wait == 0 || left < wait) {
			wait = left
		}
	}
	return wait, nil
}

// readInTime reads from the socket for as long as heartbeats and incomplete messages allow.
func (c *connection) readInTime(p []byte) (int, error) {
	var silent time.Time // when the peer counts as gone, or zero
	if c.heartbeat > 0 {
		silent = time.Now().Add(2 * c.heartbeat)
	}
	for len(c.arrivals.channels) > 0 {
		wait, err := c.enforcePace()
		if err != nil {
			return 0, err
		}
		start := time.Now()
		deadline := start.Add(wait)
		last := wait == 0 || !silent.IsZero() && silent.Before(deadline)
		if last {
			deadline = silent
		}
		n, err := c.readUntil(deadline, p)
		c.arrivals.waited += time.Since(start)
		if last || n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
	}
	return c.readUntil(silent, p)
}

func (c *connection) readUntil(deadline time.Time, p []byte) (int, error) {
	if c.arrivals.hasDeadline || !deadline.IsZero() {
		c.arrivals.hasDeadline = !deadline.IsZero()
		if err := c.socket.SetReadDeadline(deadline); err != nil {
			return 0, err
		}
	}
	return c.socket.Read(p)
}
