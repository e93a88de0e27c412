package warren

import (
	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/fifo"
)

const (
	defaultDeliveryLimit = 20
	deliveryCountHeader  = "x-delivery-count"
	lowestHighPriority   = 5
)

func (q *Queue) noConditionalDelete(flag string) error {
	return notImplemented("cannot delete %s. queue.delete operations with %s flag set are not supported by quorum queues", q.resource(), flag)
}

// quorumLanes is the backlog of a quorum queue. Requeued messages go first, in
// the order in which they came back. Then high ones do, except that every third
// turn goes to the oldest message of either class.
type quorumLanes struct {
	returned, high, normal fifo.Queue[backlog.Entry]
	turn                   int
}

func (l *quorumLanes) push(e backlog.Entry) {
	if e.Message.Priority() >= lowestHighPriority {
		l.high.Push(e)
	} else {
		l.normal.Push(e)
	}
}

func (l *quorumLanes) requeue(e backlog.Entry) { l.returned.Push(e) }

func (l *quorumLanes) next() *fifo.Queue[backlog.Entry] {
	switch {
	case l.returned.Len() > 0:
		return &l.returned
	case l.high.Len() == 0:
		return &l.normal
	case l.turn == 2 && l.normal.Len() > 0 && l.normal.Front().Sequence < l.high.Front().Sequence:
		return &l.normal
	}
	return &l.high
}

func (l *quorumLanes) front() backlog.Entry { return *l.next().Front() }

func (l *quorumLanes) pop() backlog.Entry {
	from := l.next()
	if from != &l.returned {
		l.turn = (l.turn + 1) % 3
	}
	return from.Pop()
}

func (l *quorumLanes) first(n int) (entries []backlog.Entry) {
	head := func(from *fifo.Queue[backlog.Entry]) (to fifo.Queue[backlog.Entry]) {
		for e := range from.All() {
			if to.Len() == n {
				break
			}
			to.Push(e)
		}
		return to
	}
	rehearsal := quorumLanes{head(&l.returned), head(&l.high), head(&l.normal), l.turn}
	for len(entries) < n && rehearsal.next().Len() > 0 {
		entries = append(entries, rehearsal.pop())
	}
	return entries
}
