package backlog

import (
	"sync"

	"github.com/warren/warren/internal/memory"
	"github.com/warren/warren/internal/message"
)

// Tail is the end of a backlog at which publishers append, beside whoever holds the
// head. It takes only messages of the lowest priority. Its lock is taken after the
// head's. Once it is closed it stays so.
type Tail struct {
	mu       sync.Mutex
	writer   writer
	sequence uint64
	room     Room // none once it is closed
	order    Order
	budget   *memory.Budget

	// Since the last Collect.
	arrivals         Arrivals
	bodyBytes, bytes int64

	_ [24]byte // fills two cache lines
}

// Room is how much a tail takes before publishers must go to the head again.
type Room struct{ Messages, BodyBytes int64 }

// Arrivals count what a tail has taken.
type Arrivals struct {
	Messages    uint64
	FirstCopies uint64 // those that no other queue had taken yet
}

// OpenTail lets publishers append without the head's lock. It returns nil if the
// lowest priority's log is empty, since a new message might then be the next to leave.
// With MaxPriority it always does, since the front of each lane can expire.
func (b *Backlog) OpenTail(room Room) *Tail {
	if b.lane.length == 0 || b.lanes != nil && !b.lanes.TwoPriorities {
		return nil
	}
	b.tail = &Tail{writer: b.lane.writer, sequence: b.sequence, room: room, budget: b.budget}
	if b.lanes != nil {
		b.tail.order = b.lanes.Order
	}
	b.lane.writer = writer{}
	return b.tail
}

// TailIsOpen reports whether there may be more messages than Len says.
func (b *Backlog) TailIsOpen() bool { return b.tail != nil }

// Collect makes what the open tail has taken known to the head. It closes the tail
// if that leaves the backlog empty.
func (b *Backlog) Collect() Arrivals { return b.collect(false) }

// CloseTail collects from the open tail for the last time.
func (b *Backlog) CloseTail() Arrivals { return b.collect(true) }

func (b *Backlog) collect(closing bool) Arrivals {
	t, l := b.tail, &b.lane
	t.mu.Lock()
	arrivals := t.arrivals
	b.length += int(arrivals.Messages)
	b.bodyBytes += t.bodyBytes
	b.bytes += t.bytes
	t.arrivals, t.bodyBytes, t.bytes = Arrivals{}, 0, 0
	if closing || b.length == 0 {
		l.writer, b.sequence, b.tail = t.writer, t.sequence, nil
		t.writer, t.room = writer{}, Room{}
	}
	t.mu.Unlock()

	l.length += int(arrivals.Messages)
	if b.lanes != nil && l.length > 0 {
		b.lanes.occupy(0)
	}
	b.give(l.seekFront() + l.suspend())
	return arrivals
}

// Lock takes the tail's lock, which Takes and Append need.
func (t *Tail) Lock() { t.mu.Lock() }

// Unlock releases the tail's lock.
func (t *Tail) Unlock() { t.mu.Unlock() }

// Takes reports whether the tail is open, and has room for the message.
func (t *Tail) Takes(c *message.Contents) bool {
	return t.room.Messages > 0 && t.room.BodyBytes >= int64(len(c.Body)) && (c.Priority == 0 || t.order.laneFor(c.Priority) == 0)
}

// Append is [Backlog.Append] for a message that the tail takes.
func (t *Tail) Append(c *message.Contents, e Entry, firstCopy bool) {
	e.Sequence = nextSequence(&t.sequence, e.Sequence)
	if e.Message != nil {
		t.bytes += retain(t.budget, e.Message)
	}
	t.bytes += t.writer.append(t.budget, c, e)
	t.bodyBytes += int64(len(c.Body))
	t.room.Messages--
	t.room.BodyBytes -= int64(len(c.Body))
	t.arrivals.Messages++
	if firstCopy {
		t.arrivals.FirstCopies++
	}
}
