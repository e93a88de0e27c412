package backlog

import (
	"github.com/google/btree"

	"github.com/warren/warren/internal/clock"
)

// lane is the messages of one priority. Those that came back are ahead of all that
// never left, so only they need sorting.
type lane struct {
	log
	returned *btree.BTreeG[returnedEntry] // nil while there are none
}

type returnedEntry struct {
	Entry
	order uint64
}

func (l *lane) empty() bool { return l.length == 0 && l.returned == nil }

func (l *lane) insert(e Entry, order uint64) {
	if l.returned == nil {
		const degree = 16
		inOrder := func(a, b returnedEntry) bool { return a.order < b.order }
		l.returned = btree.NewWithFreeListG(degree, inOrder, btree.NewFreeListG[returnedEntry](1))
	}
	l.returned.ReplaceOrInsert(returnedEntry{e, order})
}

func (l *lane) remove(r returnedEntry) {
	l.returned.Delete(r)
	if l.returned.Len() == 0 {
		l.returned = nil
	}
}

func (l *lane) firstReturned() returnedEntry {
	r, _ := l.returned.Min()
	return r
}

func (l *lane) frontSequence() uint64 {
	if l.returned != nil {
		return l.firstReturned().Sequence
	}
	return l.front().sequence
}

func (l *lane) frontDeadline() clock.Instant {
	if l.returned != nil {
		return l.firstReturned().Deadline
	}
	return l.front().deadline
}

// first returns up to n entries. A nil lane has none.
func (l *lane) first(n int) (entries []Entry) {
	take := func(e Entry) bool {
		if len(entries) >= n {
			return false
		}
		entries = append(entries, e)
		return true
	}
	if l == nil {
		return nil
	}
	if l.returned != nil {
		l.returned.Ascend(func(r returnedEntry) bool { return take(r.Entry) })
	}
	l.all(take)
	return entries
}
