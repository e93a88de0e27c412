package warren

import (
	"github.com/google/btree"

	"github.com/warren/warren/internal/fifo"
)

// backlog is a queue's ready messages, in the order in which they will leave.
type backlog interface {
	push(e entry)
	// requeue takes back a message that had left.
	requeue(e entry)
	// front and pop need a backlog that is not empty.
	front() entry
	pop() entry
	// first returns up to n messages, and removes none.
	first(n int) []entry
}

func newBacklog(spec queueSpec) backlog {
	if spec.quorum {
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
	fresh    fifo.Queue[entry]
	returned *btree.BTreeG[entry] // by sequence; made on first use
}

func (l *lane) hasReturned() bool { return l.returned != nil && l.returned.Len() > 0 }
func (l *lane) empty() bool       { return l.fresh.Len() == 0 && !l.hasReturned() }
func (l *lane) push(e entry)      { l.fresh.Push(e) }

func (l *lane) requeue(e entry) {
	if l.returned == nil {
		bySequence := func(a, b entry) bool { return a.sequence < b.sequence }
		l.returned = btree.NewWithFreeListG(btreeDegree, bySequence, btree.NewFreeListG[entry](1))
	}
	l.returned.ReplaceOrInsert(e)
}

func (l *lane) front() entry {
	if l.hasReturned() {
		e, _ := l.returned.Min()
		return e
	}
	return *l.fresh.Front()
}

func (l *lane) pop() entry {
	if l.hasReturned() {
		e, _ := l.returned.DeleteMin()
		return e
	}
	return l.fresh.Pop()
}

func (l *lane) first(n int) (entries []entry) {
	take := func(e entry) bool {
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
