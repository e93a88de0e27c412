// Package backlog holds a queue's ready messages, in the order in which they will leave.
//
// The messages of one priority are a log: a chain of byte segments with no pointers
// in them. A small message is copied into the log, and a large one is referred to.
//
// A [Backlog] is the head of the queue, and its owner's lock guards it. While
// messages are waiting, the owner may open its [Tail], which has a lock of its own,
// so that publishers and consumers share nothing.
package backlog

import (
	"slices"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/memory"
	"github.com/warren/warren/internal/message"
)

// Backlog also counts the memory of the messages that have left it, until they
// are released. It must not be copied after Init.
type Backlog struct {
	lane      lane   // the only one, or that of the lowest priority
	lanes     *lanes // nil without priorities
	length    int
	onDisk    int // of those
	bodyBytes int64
	bytes     int64
	sequence  uint64 // the last one given out, unless the tail is open
	tail      *Tail  // nil while it is closed
	budget    *memory.Budget
}

// Init prepares an empty backlog.
func (b *Backlog) Init(budget *memory.Budget, order Order) {
	b.budget = budget
	if order != (Order{}) {
		b.lanes = newLanes(order, &b.lane)
	}
}

// Len returns the number of messages. Like the other figures, it leaves out what
// an open tail has taken since the last [Backlog.Collect].
func (b *Backlog) Len() int { return b.length }

// BodyBytes returns the sum of the messages' bodies.
func (b *Backlog) BodyBytes() int64 { return b.bodyBytes }

// Bytes returns the memory of all the messages that have not been released.
func (b *Backlog) Bytes() int64 { return b.bytes }

// Append adds a message at the back: e's own or, if that is nil, a copy of c. If
// e has no sequence number it gets the next. The tail must be closed.
func (b *Backlog) Append(c *message.Contents, e Entry) {
	if e.Message == nil {
		b.append(b.laneFor(c), c, e, len(c.Body))
		return
	}
	b.Adopt(e)
	b.append(b.laneOf(e.Message), nil, e, e.Message.BodySize())
}

func (b *Backlog) append(i int, c *message.Contents, e Entry, bodySize int) {
	e.Sequence = nextSequence(&b.sequence, e.Sequence)
	l := b.enter(i, bodySize)
	if l.head == nil {
		b.bytes += l.resume(b.budget)
	}
	b.bytes += l.writer.append(b.budget, c, e)
	if l.head == nil {
		l.head, l.at = l.writer.segment, blockHeaderSize
	}
	l.length++
	b.give(l.seekFront())
}

// MayPass reports whether the backlog is empty, and a message had better skip its log.
// One that is not embedded has nothing to gain there. For a small one, an allocation of
// its own costs less than a segment that is out of the cache, as it is among many queues.
func (b *Backlog) MayPass(embedded bool) bool {
	const manyQueues = 500
	return b.length == 0 && b.lanes == nil && (!embedded || b.budget.Accounts() > manyQueues)
}

// Pass is Append and Pop in one, for a message that is not embedded. It needs MayPass.
func (b *Backlog) Pass(e Entry) Entry {
	b.Adopt(e)
	e.Sequence = nextSequence(&b.sequence, e.Sequence)
	b.lane.lastPopped, b.lane.lastPaged = e.Sequence, 0
	return e
}

func nextSequence(last *uint64, given uint64) uint64 {
	if given == 0 {
		given = *last + 1
	}
	*last = max(*last, given)
	return given
}

func (b *Backlog) laneFor(c *message.Contents) int {
	if b.lanes == nil {
		return 0
	}
	return b.lanes.laneOfContents(c)
}

func (b *Backlog) laneOf(p *message.Packed) int {
	if b.lanes == nil {
		return 0
	}
	return b.lanes.laneOfPacked(p)
}

// laneAt returns nil for a lane that has never been used.
func (b *Backlog) laneAt(i int) *lane {
	if i == 0 {
		return &b.lane
	}
	return b.lanes.all[i]
}

// enter counts a message that is about to go into a lane.
func (b *Backlog) enter(i, bodySize int) *lane {
	b.length++
	b.bodyBytes += int64(bodySize)
	if b.lanes == nil {
		return &b.lane
	}
	return b.lanes.occupy(i)
}

// leave counts a message that has been taken from a lane.
func (b *Backlog) leave(i int, l *lane, e Entry) {
	b.length--
	b.bodyBytes -= int64(e.Message.BodySize())
	if b.lanes != nil && l.empty() {
		b.lanes.vacate(i)
	}
}

func (b *Backlog) give(bytes int64) {
	if bytes != 0 {
		b.bytes -= bytes
		b.budget.Give(bytes)
	}
}

// FrontDeadline returns the deadline of the next message. There must be one.
func (b *Backlog) FrontDeadline() clock.Instant {
	if b.lanes == nil {
		return b.lane.frontDeadline()
	}
	return b.lanes.all[b.lanes.next()].frontDeadline()
}

// Pop takes the next message. There must be one, and no [Backlog.FrontRun]. The
// caller later releases it, or gives it back.
func (b *Backlog) Pop() Entry {
	if b.lanes == nil {
		return b.popFrom(0, &b.lane)
	}
	i := b.lanes.next()
	if i != requeuedLane {
		b.lanes.turn = (b.lanes.turn + 1) % 3
	}
	return b.popFrom(i, b.lanes.all[i])
}

func (b *Backlog) popFrom(i int, l *lane) Entry {
	if l.returned == nil {
		e := b.popLog(l)
		l.lastPopped = e.Sequence
		b.leave(i, l, e)
		return e
	}
	r := l.firstReturned()
	l.remove(r)
	l.lastPopped = max(l.lastPopped, r.Sequence)
	b.leave(i, l, r.Entry)
	return r.Entry
}

func (b *Backlog) popLog(l *lane) Entry {
	e := l.pop()
	l.lastPaged = 0
	if l.length == 0 {
		b.give(l.suspend())
	} else {
		b.give(l.seekFront())
	}
	return e
}

// ResetTurns makes TwoPriorities count its turns afresh.
func (b *Backlog) ResetTurns() {
	if b.lanes != nil {
		b.lanes.turn = 0
	}
}

// PopExpired takes the expired messages at the front of every priority, not only
// the highest, and returns the next deadline there. Without MaxPriority there is
// only one front, which it leaves to the caller.
func (b *Backlog) PopExpired(now clock.Instant, expired func(Entry)) (next clock.Instant) {
	if b.lanes == nil || b.lanes.TwoPriorities {
		return 0
	}
	for i, l := range slices.Backward(b.lanes.all) {
		for l != nil && !l.empty() {
			if deadline := l.frontDeadline(); !deadline.Passed(now) {
				next = clock.Earlier(next, deadline)
				break
			}
			if l.frontRun() != nil {
				break
			}
			expired(b.popFrom(i, l))
		}
	}
	return next
}

// Adopt counts a message, not embedded, as if it had been appended and popped.
func (b *Backlog) Adopt(e Entry) { b.bytes += retain(b.budget, e.Message) }

// Release stops counting a message that was popped.
func (b *Backlog) Release(e Entry) {
	block := (*blockHeader)(e.Message.Block())
	if block == nil {
		b.bytes -= shareOf(e.Message)
		b.budget.Release(e.Message)
		b.budget.Give(memory.Overhead)
		return
	}
	b.give(block.release())
	if block.users == 1 {
		b.give(b.laneAt(b.laneOf(e.Message)).suspend())
	}
}

// Detach copies a message that was popped out of its segment, so that one which
// stays for long does not keep its neighbours' memory.
func (b *Backlog) Detach(e Entry) Entry {
	embedded := e
	e.Message = e.Message.Detached()
	if e.Message != embedded.Message {
		b.Adopt(e)
		b.Release(embedded)
	}
	return e
}

// Requeue takes back a message that was popped, as the [Order] says.
func (b *Backlog) Requeue(e Entry) {
	if b.lanes != nil && b.lanes.laneOfRequeued() >= 0 {
		b.lanes.requeues++
		b.insert(b.lanes.laneOfRequeued(), returnedEntry{Entry: e, order: b.lanes.requeues})
	} else {
		b.insert(b.laneOf(e.Message), returnedEntry{Entry: e, order: e.Sequence})
	}
}

func (b *Backlog) insert(i int, r returnedEntry) {
	r.Entry = b.Detach(r.Entry)
	b.enter(i, r.Message.BodySize()).insert(r)
}

// RequeueAtBack takes back a message that was popped as if it were new, and of the
// lowest priority. Its sequence number is treated as in Append. The tail must be closed.
func (b *Backlog) RequeueAtBack(e Entry) {
	e = b.Detach(e)
	b.append(0, nil, e, e.Message.BodySize())
}
