package backlog

import (
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/memory"
	"github.com/warren/warren/internal/message"
)

// Entry is a message's place in one queue.
type Entry struct {
	Message  *message.Packed
	Sequence uint64
	Deadline clock.Instant
	Marks
}

// Marks are one field of an Entry, since the compiler keeps only a struct of up to four
// in registers.
type Marks struct {
	Requeues uint32 // times that it was delivered and came back
	StoredIn uint16 // the number of its lane in the store, or 0; such a message is not embedded
}

// Bytes returns about how much memory e holds, if no other queue shares its message.
func (e Entry) Bytes() int64 { return shareOf(e.Message) }

// Embeds reports whether a message of that size, for that many queues, is better
// copied into each log than allocated once and shared.
func Embeds(size, copies int) bool { return size <= 512 || size*copies <= 2<<10 }

// Cost returns the most that a message of that size adds to the budget when it is
// near its limit, if that many queues take it.
func Cost(size, copies int, embedded bool) int64 {
	const perCopy = segmentOverhead + memory.Overhead
	if embedded || copies == 0 {
		block := blockHeaderSize + recordSize(size)
		return int64(copies) * int64(perCopy+block+block/4)
	}
	return memory.Rounded(size) + memory.Overhead + int64(copies*(perCopy+3*referenceSize))
}

// retain counts a message that is not embedded, and returns the queue's share.
func retain(budget *memory.Budget, p *message.Packed) int64 {
	budget.Retain(p)
	budget.Take(memory.Overhead)
	return shareOf(p)
}

func shareOf(p *message.Packed) int64 { return memory.Rounded(p.Size()) + memory.Overhead }
