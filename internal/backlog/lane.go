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

	// For paging.
	runs       *btree.BTreeG[*Run] // nil while there are none
	pageable   int64               // the bytes of those among the returned that are stored
	lastPaged  uint64              // the stored message that last left the log, unless it was popped
	lastPopped uint64              // the highest sequence number that has left from the front
}

const treeDegree = 16

type returnedEntry struct {
	Entry
	order uint64
	// previous is the stored message just before this one in the lane, or 1 if that is
	// not known. It is 0 if this one may share no run.
	previous uint64
}

func (l *lane) empty() bool { return l.length == 0 && l.returned == nil && l.runs == nil }

func (l *lane) insert(r returnedEntry) {
	if l.returned == nil {
		inOrder := func(a, b returnedEntry) bool { return a.order < b.order }
		l.returned = btree.NewWithFreeListG(treeDegree, inOrder, btree.NewFreeListG[returnedEntry](1))
	}
	l.returned.ReplaceOrInsert(r)
	if r.StoredIn != 0 {
		l.pageable += r.Bytes()
	}
}

func (l *lane) remove(r returnedEntry) {
	l.returned.Delete(r)
	if l.returned.Len() == 0 {
		l.returned = nil
	}
	if r.StoredIn != 0 {
		l.pageable -= r.Bytes()
	}
}

func (l *lane) firstReturned() returnedEntry {
	r, _ := l.returned.Min()
	return r
}

func (l *lane) returnedAfter(order uint64) (next returnedEntry, ok bool) {
	if l.returned != nil {
		l.returned.AscendGreaterOrEqual(returnedEntry{order: order + 1}, func(r returnedEntry) bool {
			next, ok = r, true
			return false
		})
	}
	return next, ok
}

// frontAheadOfLog needs a lane that has runs or returned messages.
func (l *lane) frontAheadOfLog() recordHeader {
	if r := l.frontRun(); r != nil {
		return recordHeader{r.First, r.Deadline}
	}
	r := l.firstReturned()
	return recordHeader{r.Sequence, r.Deadline}
}

func (l *lane) frontSequence() uint64 {
	if l.returned != nil || l.runs != nil {
		return l.frontAheadOfLog().sequence
	}
	return l.front().sequence
}

func (l *lane) frontDeadline() clock.Instant {
	if l.returned != nil || l.runs != nil {
		return l.frontAheadOfLog().deadline
	}
	return l.front().deadline
}
