package journal

import (
	"encoding/binary"
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// encoder turns additions into changes, off the publishers' path.
type encoder struct {
	changes []store.Change
	heads   []byte
	bytes   int
	last    *message.Packed
	time    wallTime
}

func (e *encoder) reset(c *clock.Clock) {
	*e = encoder{changes: emptied(e.changes), heads: e.heads[:0], time: readWallTime(c)}
}

func (e *encoder) add(a *addition) {
	if a.Message == nil {
		return
	}
	c, start := messageChange(a.owner, a.Entry), len(e.heads)
	h := messageHead{requeues: uint64(a.Requeues), instant: a.Deadline}
	if a.Deadline != 0 {
		h.deadline, h.timeLeft = e.time.toUnix(a.Deadline), uint64(max(a.Deadline-e.time.now, 1))
	}
	e.heads, c.Tail = a.Message.Marshal(h.append(e.heads))
	c.Head, c.Deadline = e.heads[start:], h.deadline
	e.changes = append(e.changes, c)
	if a.Message != e.last { // the store writes the copies of a fan-out once
		e.bytes, e.last = e.bytes+len(c.Tail), a.Message
	}
}

// messageChange is the delete of a message, or its put but for the value.
func messageChange(owner ID, e backlog.Entry) store.Change {
	return store.Change{
		Table: store.Messages, Key: e.Sequence, Lane: store.Lane{Owner: owner, Number: e.StoredIn},
		Size: uint32(e.Message.Size()), BodySize: uint32(e.Message.BodySize()),
	}
}

func rangeDelete(owner ID, r backlog.Run) store.Change {
	c := store.Change{Table: store.Messages, From: r.First, Key: r.Last, Lane: store.Lane{Owner: owner, Number: r.StoredIn}}
	if r.IsSingle() {
		c.From, c.Key, c.Size, c.BodySize = 0, r.Entry().Sequence, uint32(r.Bytes), uint32(r.BodyBytes)
	}
	return c
}

// messageHead is the start of a record in store.Messages.
type messageHead struct {
	requeues uint64
	deadline uint64        // in Unix nanoseconds; if it is 0, the rest is left out
	timeLeft uint64        // until the deadline, when the record was written, or 0 if that is not known
	instant  clock.Instant // the deadline again, for the process that wrote it
}

func (h messageHead) append(dst []byte) []byte {
	if h.deadline == 0 {
		return appendUvarints(dst, h.requeues, 0)
	}
	return appendUvarints(dst, h.requeues, h.deadline, h.timeLeft, uint64(h.instant))
}

// decodeMessage returns contents that point into tail.
func decodeMessage(id ID, value []byte, tail string) (h messageHead, c message.Contents, err error) {
	var instant uint64
	value, ok := readUvarints(value, &h.requeues, &h.deadline)
	if ok && h.deadline != 0 {
		value, ok = readUvarints(value, &h.timeLeft, &instant)
	}
	if ok {
		c, ok = message.Unmarshal(value, tail)
	}
	if !ok {
		return h, c, &RecordError{id, ErrMalformed}
	}
	h.instant = clock.Instant(instant)
	return h, c, nil
}

// returns is a record in store.Returns. Format 1 had only the first two fields.
type returns struct {
	count      uint64 // of deliveries
	turn       uint64 // among the requeued, or 0
	deadReason uint64 // or 0
	lane       store.Lane
}

func (r returns) encode() []byte {
	return appendUvarints(nil, r.count, r.turn, r.deadReason, r.lane.Owner, uint64(r.lane.Number))
}

func decodeReturns(value []byte) (r returns, ok bool) {
	var number uint64
	rest, ok := readUvarints(value, &r.count, &r.turn)
	if len(rest) > 0 {
		_, ok = readUvarints(rest, &r.deadReason, &r.lane.Owner, &number)
	}
	r.lane.Number = uint16(number)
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
