package journal

import (
	"encoding/binary"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/store"
)

// encoder turns additions into changes, off the publishers' path.
type encoder struct {
	changes []store.Change
	heads   []byte
	bytes   int
	time    wallTime
}

func (e *encoder) reset(c *clock.Clock) {
	*e = encoder{changes: emptied(e.changes), heads: e.heads[:0], time: readWallTime(c)}
}

func (e *encoder) add(a *addition) {
	if a.cancelled {
		return
	}
	c, start := store.Change{Table: store.Bodies, Key: a.id}, len(e.heads)
	if a.owner != 0 {
		c.Table = store.Messages
		h := messageHead{owner: a.owner, body: a.body}
		if a.deadline != 0 {
			h.deadline, h.timeLeft = e.time.toUnix(a.deadline), uint64(max(a.deadline-e.time.now, 1))
		}
		e.heads = h.append(e.heads)
	}
	if a.message != nil {
		e.heads, c.Tail = a.message.Marshal(e.heads)
	}
	c.Head = e.heads[start:]
	e.changes, e.bytes = append(e.changes, c), e.bytes+len(c.Tail)
}

// messageHead is the start of a record in store.Messages.
type messageHead struct {
	owner, body ID
	deadline    uint64 // in Unix nanoseconds, or 0
	timeLeft    uint64 // until the deadline, when the record was written; 0 in format 1
}

func (h messageHead) append(dst []byte) []byte {
	if h.timeLeft != 0 {
		dst = appendUvarints(dst, 0, h.timeLeft) // no owner has the id 0
	}
	return appendUvarints(dst, h.owner, h.deadline, h.body)
}

func decodeMessageHead(value []byte) (h messageHead, rest []byte, ok bool) {
	if len(value) > 0 && value[0] == 0 {
		if value, ok = readUvarints(value[1:], &h.timeLeft); !ok {
			return h, nil, false
		}
	}
	rest, ok = readUvarints(value, &h.owner, &h.deadline, &h.body)
	return h, rest, ok
}

// returns is a record in store.Returns.
type returns struct {
	count      uint64 // of deliveries
	turn       uint64 // among the requeued, or 0 if the message went to the back
	deadReason uint64 // or 0, and then it is left out
}

func (r returns) encode() []byte {
	if r.deadReason == 0 {
		return appendUvarints(nil, r.count, r.turn)
	}
	return appendUvarints(nil, r.count, r.turn, r.deadReason)
}

func decodeReturns(value []byte) (r returns, ok bool) {
	rest, ok := readUvarints(value, &r.count, &r.turn)
	if len(rest) > 0 {
		_, ok = readUvarints(rest, &r.deadReason)
	}
	return r, ok
}

func appendUvarints(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// readUvarints fills numbers from the start of a value, and returns the rest.
func readUvarints(value []byte, numbers ...*uint64) (rest []byte, ok bool) {
	for _, n := range numbers {
		var size int
		*n, size = binary.Uvarint(value)
		if size <= 0 {
			return nil, false
		}
		value = value[size:]
	}
	return value, true
}

// wallTime is one moment, both on the broker's clock and in Unix nanoseconds,
// which mean the same to the next process.
type wallTime struct {
	now  clock.Instant
	unix int64
}

func readWallTime(c *clock.Clock) wallTime { return wallTime{c.Now(), time.Now().UnixNano()} }

func (w wallTime) toUnix(t clock.Instant) uint64 { return uint64(w.unix + int64(t-w.now)) }

// fromUnix keeps 0 for never.
func (w wallTime) fromUnix(unix uint64) clock.Instant {
	t := w.now + clock.Instant(int64(unix)-w.unix)
	switch {
	case unix == 0:
		return 0
	case t == 0:
		return 1
	}
	return t
}
