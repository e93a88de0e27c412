package warren

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// Store keeps what survives a restart on a disk, so that it outlives the process
// too. Package boltstore provides one; its methods are not for others to call or
// implement.
type Store = store.Store

// recordID names a stored definition, body or message. They are numbered from
// one counter, so a record comes after those that it needs. 0 is not stored.
type recordID = uint64

// journal collects what has to reach the store. Changes are noted under the lock
// of whatever changed, which puts them in order, and written later under none. A
// broker without a store has a nil journal.
type journal struct {
	broker  *Broker
	store   Store
	last    atomic.Uint64 // the highest recordID given out
	failure tombstone     // of the last write, if it failed

	mu       sync.Mutex // taken after any other
	pending  batch
	bodies   map[*message.Packed]sharedBody
	next     *receipt    // for pending, if anybody has asked
	current  *receipt    // for the write under way
	writing  bool        // the writer runs
	alarm    clock.Alarm // for a write that can wait
	pause    time.Duration
	defining *receipt // for the last change to a definition
	closed   bool
	writer   sync.WaitGroup

	// The writer's own, kept from one write to the next unless they have grown large.
	encoder encoder
	spare   batch
}

// batch is changes in an order that is safe to cut anywhere: a dead letter is
// added to its next queue before it is deleted from the last.
type batch struct {
	early  []store.Change // deletes that go first, on their own, to make room on a full disk
	adds   []addition     // by id
	others []store.Change // in the order in which they happened
}

func (b *batch) empty() bool { return len(b.early)+len(b.adds)+len(b.others) == 0 }

// delete takes a record out of the batch or, if it is older, off the disk.
func (b *batch) delete(table store.Table, id recordID, early bool) {
	if len(b.adds) > 0 && id >= b.adds[0].id && table != store.Returns {
		if i, found := slices.BinarySearchFunc(b.adds, id, func(a addition, id recordID) int { return cmp.Compare(a.id, id) }); found {
			b.adds[i].Message = nil
			return
		}
	}
	if c := (store.Change{Table: table, Key: id}); early {
		b.early = append(b.early, c)
	} else {
		b.others = append(b.others, c)
	}
}

// receipt is the result of one attempt to write all that has been noted.
type receipt struct {
	done chan struct{}
	err  error
}

// wait is not cut short by a context: like any call to a disk, it ends when the
// disk answers. A nil receipt has nothing to wait for.
func (r *receipt) wait() error {
	if r == nil {
		return nil
	}
	<-r.done
	return r.err
}

func (r *receipt) failed() bool { return isClosed(r.done) && r.err != nil }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (r *receipt) finish(err error) {
	if r.err = err; err != nil {
		r.err = refusal(codeInternalError, ErrUnconfirmed, "not saved, though it has taken effect: %s", textOf(err)).and(err)
	}
	close(r.done)
}

// receipt asks for all that has been noted to be written now.
func (j *journal) receipt() *receipt {
	if j == nil {
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.receiptLocked()
}

func (j *journal) receiptLocked() *receipt {
	switch {
	case j.closed:
		r := &receipt{done: make(chan struct{})}
		r.finish(errBrokerClosed)
		return r
	case j.pending.empty():
		return j.current
	case j.next == nil:
		j.next = &receipt{done: make(chan struct{})}
	}
	j.startLocked()
	return j.next
}

// failing returns the error of the last write, unless one has succeeded since.
func (j *journal) failing() error {
	if j == nil {
		return nil
	}
	return j.failure.err()
}

// close writes what is pending, and closes the store. Later changes, which are
// the broker letting go of all that it has, never reach it.
func (j *journal) close() error {
	j.mu.Lock()
	j.receiptLocked()
	j.closed = true
	j.alarm.Clear()
	j.mu.Unlock()
	j.writer.Wait()
	return cmp.Or(j.failing(), j.store.Close())
}
