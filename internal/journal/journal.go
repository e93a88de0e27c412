// Package journal collects the changes that have to reach a broker's store, and
// writes them in groups, so that all who wait at one time share one sync.
//
// A change is noted under the lock of whatever changed, which puts the changes in
// order, and is written later under no lock. The records are described in
// docs/store-format.md.
package journal

import (
	"cmp"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// ID names a stored definition or message. All are numbered from one
// counter, so a record comes after those that it needs. 0 means not stored.
type ID = uint64

// Env is what a journal needs of its broker.
type Env struct {
	Store  store.Store
	Clock  *clock.Clock
	Logger func() *slog.Logger

	// Retain is called when the journal starts to hold a message for a write, and
	// Release, once for each Retain, when it is written or no longer needs to be.
	// Both may run under the journal's lock and its caller's, so they must neither
	// wait nor call the journal.
	Retain, Release func(*message.Packed)

	// AfterWrite is called under no lock after each attempt to write, and reports
	// whether the disk is nearly full.
	AfterWrite func() (lowOnDisk bool)

	// WriteError turns the store's error into the one that [Journal.Err] returns.
	WriteError func(error) error
	// UnsavedError turns that error, or ErrClosed, into the one on a [Receipt].
	UnsavedError func(error) error
	ErrClosed    error
}

// Journal is safe for concurrent use. A broker without a store has a nil journal,
// on which Flush, Err, DeleteDefinition and AwaitDefinitions may be called.
type Journal struct {
	env     Env
	lastID  atomic.Uint64
	written atomic.Uint64
	failure atomic.Pointer[error] // of the last write, if it failed
	reads   chan struct{}         // has a value for each that is under way

	openedAt   wallTime
	lastLoaded ID // later records are this process's own

	mu         sync.Mutex // taken after any of the broker's
	pending    batch
	hasReturns map[ID]struct{} // the messages with a record in store.Returns
	next       *Receipt        // for pending, if anybody has asked
	current    *Receipt        // for the write under way
	redefined  bool            // pending has a change to a definition
	defined    *Receipt        // for the last write that had one
	writing    bool            // the writer runs
	alarm      clock.Alarm     // for a write that can wait
	retryPause time.Duration
	closed     bool
	writer     sync.WaitGroup

	// The writer's own, kept from one write to the next unless they have grown large.
	encoder       encoder
	spare         batch
	cannotReclaim bool
}

// New returns a journal. [Journal.Load] must be its first call.
func New(env Env) *Journal {
	return &Journal{env: env, openedAt: readWallTime(env.Clock), reads: make(chan struct{}, mostReads), hasReturns: map[ID]struct{}{}}
}

// NextID returns an id that is higher than any before it.
func (j *Journal) NextID() ID { return j.lastID.Add(1) }

func (j *Journal) noted(c store.Change) change { return change{c, j.lastID.Load()} }

// Flush starts to write all that has been noted. The receipt is nil if that is
// written already.
func (j *Journal) Flush() *Receipt {
	if j == nil {
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.flushLocked()
}

func (j *Journal) flushLocked() *Receipt {
	switch {
	case j.closed:
		r := newReceipt()
		j.finish(r, j.env.ErrClosed)
		return r
	case !j.needsWriteLocked():
		return j.current
	case j.next == nil:
		j.next = newReceipt()
	}
	j.startLocked()
	return j.next
}

// needsWriteLocked is true after a failure even with nothing pending, since only
// a write clears the failure.
func (j *Journal) needsWriteLocked() bool { return !j.pending.empty() || j.Err() != nil }

// Err returns the error of the last write, or nil if that succeeded.
func (j *Journal) Err() error {
	if j == nil {
		return nil
	}
	if err := j.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Close writes what is pending, and closes the store. Later changes, which are
// the broker letting go of all that it has, never reach it.
func (j *Journal) Close() error {
	j.mu.Lock()
	j.flushLocked()
	j.closed = true
	j.alarm.Clear()
	j.mu.Unlock()
	j.writer.Wait()

	j.mu.Lock()
	j.release(j.pending.adds) // what could not be written
	j.pending = batch{}
	j.mu.Unlock()
	return cmp.Or(j.Err(), j.env.Store.Close())
}

// Receipt is the result of one attempt to write all that had been noted. A nil
// receipt has nothing to wait for.
type Receipt struct {
	done chan struct{}
	err  error
}

func newReceipt() *Receipt { return &Receipt{done: make(chan struct{})} }

func (j *Journal) finish(r *Receipt, err error) {
	if err != nil {
		r.err = j.env.UnsavedError(err)
	}
	close(r.done)
}

// Wait takes no context: like any call to a disk, it ends when the disk answers.
func (r *Receipt) Wait() error {
	if r == nil {
		return nil
	}
	<-r.done
	return r.err
}

// Done returns a channel that is closed once Wait need not wait. r must not be nil.
func (r *Receipt) Done() <-chan struct{} { return r.done }

func (r *Receipt) failed() bool {
	if r == nil {
		return false
	}
	select {
	case <-r.done:
		return r.err != nil
	default:
		return false
	}
}
