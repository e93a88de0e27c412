package warren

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
	clock   wallClock
}

func (e *encoder) reset(b *Broker) {
	*e = encoder{changes: emptied(e.changes), heads: e.heads[:0], clock: b.wallClock()}
}

func (e *encoder) add(a *addition) {
	if a.Message == nil {
		return
	}
	c, start := store.Change{Table: store.Bodies, Key: a.id}, len(e.heads)
	if a.owner != 0 {
		c.Table = store.Messages
		for _, n := range [...]uint64{a.owner, e.clock.unix(a.deadline), a.body} {
			e.heads = binary.AppendUvarint(e.heads, n)
		}
	}
	if a.body == 0 {
		e.heads, c.Tail = a.Message.Marshal(e.heads)
	}
	c.Head = e.heads[start:]
	e.changes, e.bytes = append(e.changes, c), e.bytes+len(c.Tail)
}

// uvarints fills numbers from the start of a value, and returns the rest.
func uvarints(value []byte, numbers ...*uint64) (rest []byte, ok bool) {
	for _, n := range numbers {
		var size int
		if *n, size = binary.Uvarint(value); size <= 0 {
			return nil, false
		}
		value = value[size:]
	}
	return value, true
}

// wallClock is what to add to an instant to get Unix nanoseconds, which mean the
// same to the next process. 0 is never in both.
type wallClock int64

func (b *Broker) wallClock() wallClock { return wallClock(time.Now().UnixNano() - int64(b.now())) }

func (c wallClock) unix(t clock.Instant) uint64 {
	if t == 0 {
		return 0
	}
	return uint64(int64(t) + int64(c))
}

func (c wallClock) instant(unix uint64) clock.Instant {
	t := clock.Instant(int64(unix) - int64(c))
	switch {
	case unix == 0:
		return 0
	case t == 0:
		return 1
	}
	return t
}
