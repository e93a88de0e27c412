package journal

import (
	"cmp"
	"slices"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// addition is a new message. Its Sequence is its id. Its Message is retained, or nil
// if it has gone before it was written.
type addition struct {
	backlog.Entry
	owner ID // a queue or a delaying exchange
}

// change is any other put or delete.
type change struct {
	store.Change
	lastID ID // when it was noted; a delete may depend on any addition up to that
}

// batch is changes in an order that is safe to cut anywhere: a dead letter is
// added to its next queue before it is deleted from the last.
type batch struct {
	early  []store.Change // deletes that depend on nothing; they go first, to make room on a full disk
	adds   []addition     // by id
	others []change       // in the order in which they happened
	// firstAdd is the id of the first addition, even if that has been cancelled,
	// since its message may have moved on to a later one.
	firstAdd ID

	// While the disk stalls, changes that later ones have undone must not pile up.
	cancelled      int // among adds
	returnsChanges int // since others was last compacted
}

// leastToCompact is how many changes make it worth looking for undone ones.
const leastToCompact = 1024

func (b *batch) empty() bool { return len(b.early)+len(b.adds)+len(b.others) == 0 }

func (b *batch) add(a addition) {
	b.adds, b.firstAdd = append(b.adds, a), cmp.Or(b.firstAdd, a.Sequence)
}

// delete takes a message out of the batch or, if it is older, off the disk.
func (b *batch) delete(c change, early bool, release func(*message.Packed)) {
	switch {
	case b.cancel(c.Key, release):
	case early:
		b.early = append(b.early, c.Change)
	default:
		b.others = append(b.others, c)
	}
}

// cancel reports false if the batch does not add that record.
func (b *batch) cancel(id ID, release func(*message.Packed)) bool {
	if len(b.adds) == 0 || id < b.adds[0].Sequence {
		return false
	}
	i, found := slices.BinarySearchFunc(b.adds, id, func(a addition, id ID) int { return cmp.Compare(a.Sequence, id) })
	if !found || b.adds[i].Message == nil {
		return false
	}
	release(b.adds[i].Message)
	b.adds[i].Message = nil
	b.cancelled++
	if b.cancelled > max(leastToCompact, len(b.adds)/2) {
		b.compactAdds()
	}
	return true
}

func (b *batch) compactAdds() {
	b.adds, b.cancelled = slices.DeleteFunc(b.adds, func(a addition) bool { return a.Message == nil }), 0
}

// changeReturns puts or deletes a message's record of returns.
func (b *batch) changeReturns(c change) {
	b.others = append(b.others, c)
	b.returnsChanges++
	if b.returnsChanges > max(leastToCompact, len(b.others)/2) {
		b.compactReturns()
	}
}

// compactReturns keeps only the last change to each record of returns.
func (b *batch) compactReturns() {
	remaining := map[ID]int{}
	for _, c := range b.others {
		if c.Table == store.Returns {
			remaining[c.Key]++
		}
	}
	b.returnsChanges = 0
	b.others = slices.DeleteFunc(b.others, func(c change) bool {
		if c.Table != store.Returns {
			return false
		}
		remaining[c.Key]--
		return remaining[c.Key] > 0
	})
}

// join appends a later batch to b, which has failed. Messages that have gone in
// the meantime drop out.
func (b *batch) join(later batch, release func(*message.Packed)) {
	b.adds, b.firstAdd = append(b.adds, later.adds...), cmp.Or(b.firstAdd, later.firstAdd)
	for _, c := range later.early {
		b.delete(change{Change: c}, true, release)
	}
	for _, c := range later.others {
		if c.Table == store.Messages {
			b.delete(c, false, release)
		} else {
			b.others = append(b.others, c)
		}
	}
	b.compactAdds()
	b.compactReturns()
}

// promoteDeletes makes early those deletes that were noted before every unwritten
// addition and definition. A later one may be of a message that has moved, or
// that a transaction has acked together with a publish.
func (b *batch) promoteDeletes() {
	b.compactAdds()
	if len(b.adds) == 0 {
		b.firstAdd = 0
	}
	b.compactReturns() // or a delete could overtake a put of the same record
	blocked := false
	b.others = slices.DeleteFunc(b.others, func(c change) bool {
		blocked = blocked || c.Table == store.Definitions && c.Head != nil || b.firstAdd != 0 && b.firstAdd <= c.lastID
		if blocked || c.Table == store.Definitions || c.Head != nil {
			return false
		}
		b.early = append(b.early, c.Change)
		return true
	})
}
