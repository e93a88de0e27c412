package warren

import (
	"github.com/google/btree"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/fifo"
)

// backlog is a queue's ready messages, in the order in which they will leave.
type readyList interface {
	push(e backlog.Entry)
	// requeue takes back a message that had left.
	requeue(e backlog.Entry)
	// front and pop need a backlog that is not empty.
	front() backlog.Entry
	pop() backlog.Entry
	// first returns up to n messages, and removes none.
	first(n int) []backlog.Entry
}

func newBacklog(spec queueSpec) readyList {
	if spec.traits.TwoPriorities {
		return new(quorumLanes)
	}
	if highest, ok := spec.args.Get(maxPriorityArgument).Int(); ok {
		return &priorityLanes{lanes: make([]*lane, max(highest, 1)+1)} // RabbitMQ reads 0 as 1
	}
	return new(lane)
}

const btreeDegree = 16

// lane is first in, first out, and a requeued message goes back to its place.
// That is ahead of all that never left, so only the requeued need sorting.
type lane struct {
	fresh    fifo.Queue[backlog.Entry]
	returned *btree.BTreeG[backlog.Entry] // by sequence; made on first use
}

func (l *lane) hasReturned() bool    { return l.returned != nil && l.returned.Len() > 0 }
func (l *lane) empty() bool          { return l.fresh.Len() == 0 && !l.hasReturned() }
func (l *lane) push(e backlog.Entry) { l.fresh.Push(e) }

func (l *lane) requeue(e backlog.Entry) {
	if l.returned == nil {
		bySequence := func(a, b backlog.Entry) bool { return a.Sequence < b.Sequence }
		l.returned = btree.NewWithFreeListG(btreeDegree, bySequence, btree.NewFreeListG[backlog.Entry](1))
	}
	l.returned.ReplaceOrInsert(e)
}

func (l *lane) front() backlog.Entry {
	if l.hasReturned() {
		e, _ := l.returned.Min()
		return e
	}
	return *l.fresh.Front()
}

func (l *lane) pop() backlog.Entry {
	if l.hasReturned() {
		e, _ := l.returned.DeleteMin()
		return e
	}
	return l.fresh.Pop()
}

func (l *lane) first(n int) (entries []backlog.Entry) {
	take := func(e backlog.Entry) bool {
		if len(entries) >= n {
			return false
		}
		entries = append(entries, e)
		return true
	}
	if l.hasReturned() {
		l.returned.Ascend(take)
	}
	l.fresh.All()(take)
	return entries
}
