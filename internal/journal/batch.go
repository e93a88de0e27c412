package journal

import (
	"cmp"
	"slices"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// addition is a new record: a message, or the body that several share.
type addition struct {
	id        ID
	owner     ID // a queue or a delaying exchange, or 0 for a body
	body      ID // or 0 if the record has its own contents
	deadline  clock.Instant
	message   *message.Packed // the contents, retained; nil with a body, or once cancelled
	cancelled bool            // it has gone before it was written
}

// batch is changes in an order that is safe to cut anywhere: a dead letter is
// added to its next queue before it is deleted from the last.
type batch struct {
	early  []store.Change // deletes that depend on nothing; they go first, to make room on a full disk
	adds   []addition     // by id
	others []store.Change // in the order in which they happened

	// While the disk stalls, changes that later ones have undone must not pile up.
	cancelled      int // among adds
	returnsChanges int // since others was last compacted
}

// leastToCompact is how many changes make it worth looking for undone ones.
const leastToCompact = 1024

func (b *batch) empty() bool { return len(b.early)+len(b.adds)+len(b.others) == 0 }

// delete takes a message or a body out of the batch or, if it is older, off the disk.
func (b *batch) delete(table store.Table, id ID, early bool, release func(*message.Packed)) {
	switch c := (store.Change{Table: table, Key: id}); {
	case b.cancel(id, release):
	case early:
		b.early = append(b.early, c)
	default:
		b.others = append(b.others, c)
	}
}

// cancel reports false if the batch does not add that record.
func (b *batch) cancel(id ID, release func(*message.Packed)) bool {
	if len(b.adds) == 0 || id < b.adds[0].id {
		return false
	}
	i, found := slices.BinarySearchFunc(b.adds, id, func(a addition, id ID) int { return cmp.Compare(a.id, id) })
	if !found {
		return false
	}
	if p := b.adds[i].message; p != nil {
		release(p)
	}
	b.adds[i] = addition{id: id, cancelled: true}
	b.cancelled++
	if b.cancelled > max(leastToCompact, len(b.adds)/2) {
		b.compactAdds()
	}
	return true
}

func (b *batch) compactAdds() {
	b.adds, b.cancelled = slices.DeleteFunc(b.adds, func(a addition) bool { return a.cancelled }), 0
}

// changeReturns puts a message's record of returns or, with a nil value, deletes it.
func (b *batch) changeReturns(id ID, value []byte) {
	b.others = append(b.others, store.Change{Table: store.Returns, Key: id, Head: value})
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
	b.others = slices.DeleteFunc(b.others, func(c store.Change) bool {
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
	b.adds = append(b.adds, later.adds...)
	for _, c := range later.early {
		b.delete(c.Table, c.Key, true, release)
	}
	for _, c := range later.others {
		if c.Table == store.Messages || c.Table == store.Bodies {
			b.delete(c.Table, c.Key, false, release)
		} else {
			b.others = append(b.others, c)
		}
	}
	b.compactAdds()
	b.compactReturns()
}

// promoteDeletes makes early those deletes that no longer wait for anything: with
// no message left to add, all that come before the first new definition, which
// may be the owner of a message that has moved.
func (b *batch) promoteDeletes() {
	blocked := slices.ContainsFunc(b.adds, func(a addition) bool { return !a.cancelled })
	if blocked {
		return
	}
	b.compactReturns() // or a delete could overtake a put of the same record
	b.others = slices.DeleteFunc(b.others, func(c store.Change) bool {
		if c.Table == store.Definitions {
			blocked = blocked || c.Head != nil
			return false
		}
		if blocked || c.Head != nil {
			return false
		}
		b.early = append(b.early, c)
		return true
	})
}
