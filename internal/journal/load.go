package journal

import (
	"errors"
	"fmt"
	"math"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/store"
)

var (
	// ErrOrphan is for [Recovery.Define] to return. It means that the record's owner
	// has gone, as after a crash in the middle of a delete.
	ErrOrphan = errors.New("its owner has gone")
	// ErrMalformed means that a record cannot be decoded.
	ErrMalformed = errors.New("it is malformed")
)

// RecordError is the failure to load one record.
type RecordError struct {
	ID  ID
	Err error
}

func (e *RecordError) Error() string { return fmt.Sprintf("record %d: %v", e.ID, e.Err) }
func (e *RecordError) Unwrap() error { return e.Err }

// Stored is a message as it was loaded.
type Stored struct {
	backlog.Entry
	// Turn orders the requeued messages that are at the front of their queue. It is
	// 0 for any other.
	Turn       uint64
	DeadReason uint8 // from [Journal.MarkDead], or 0
	Pinned     bool  // a later message of its lane has a Turn or a DeadReason
}

// Recovery is whoever takes what is loaded.
type Recovery struct {
	Define func(ID, []byte) error
	Owners map[ID]Owner // filled in by Define
	// Bytes is about how much of the messages is read at once, so that small queues
	// start in memory. Those of a lane up to its last record of returns always are.
	Bytes int64
}

// Owner is a queue or a delaying exchange.
type Owner struct {
	Restore func(Stored)

	// The rest is nil for an owner that has to see each of its messages.
	RestoreRun func(backlog.Run)
	HasLane    func(number uint16) bool
	// Sort finds the lane of a message that is in none of the owner's. It also returns
	// the latest that the deadline can be, or 0.
	Sort func(e backlog.Entry, atBack bool) (lane uint16, latest clock.Instant)
}

// Load shows every definition and then, lane by lane, every message or run, in order
// of id. It reports whether the store is new. Orphans are deleted by the next write.
// It returns the store's error, a [*RecordError] or a [*SortError].
func (j *Journal) Load(r Recovery) (isNew bool, err error) {
	l := loader{Journal: j, Recovery: r, returns: map[ID]returns{}}
	if err := l.loadTable(store.Definitions, r.Define); err != nil {
		return false, err
	}
	if err := l.loadTable(store.Returns, l.loadReturns); err != nil {
		return false, err
	}
	extents := j.env.Store.Extents()
	for _, e := range extents {
		l.skipIDsTo(max(e.Last, e.Lane.Owner))
	}
	switch moved, err := l.sort(extents); {
	case err != nil:
		return false, err
	case moved:
		extents = j.env.Store.Extents()
	}
	j.lastLoaded = j.lastID.Load()
	j.written.Store(j.lastLoaded)
	if err := l.loadMessages(extents); err != nil {
		return false, err
	}
	for id := range l.returns {
		l.deleteOrphan(store.Change{Table: store.Returns, Key: id})
	}
	return j.lastLoaded == 0, nil
}

type loader struct {
	*Journal
	Recovery
	returns map[ID]returns // that no message has claimed yet
}

func (l *loader) loadTable(table store.Table, load func(ID, []byte) error) error {
	return l.env.Store.Load(table, func(id ID, value []byte) error {
		l.skipIDsTo(id)
		switch err := load(id, value); {
		case errors.Is(err, ErrOrphan):
			l.deleteOrphan(store.Change{Table: table, Key: id})
		case err != nil:
			return &RecordError{id, err}
		}
		return nil
	})
}

func (l *loader) skipIDsTo(id ID) { l.lastID.Store(max(l.lastID.Load(), id)) }

func (l *loader) deleteOrphan(c store.Change) {
	l.pending.others = append(l.pending.others, l.noted(c))
}

func (l *loader) loadReturns(id ID, value []byte) error {
	r, ok := decodeReturns(value)
	if !ok {
		return ErrMalformed
	}
	l.skipIDsTo(r.turn)
	l.returns[id] = r
	return nil
}

func (l *loader) loadMessages(extents []store.Extent) error {
	lastReturned := map[store.Lane]ID{}
	for id, r := range l.returns {
		lastReturned[r.lane] = max(lastReturned[r.lane], id)
	}
	var unread store.Lane // the rest of this lane stays on the disk
	for _, e := range extents {
		owner, known := l.Owners[e.Lane.Owner]
		run := l.runOf(e)
		switch {
		case !known:
			l.deleteOrphan(rangeDelete(e.Lane.Owner, run))
		case owner.RestoreRun != nil && e.First > lastReturned[e.Lane] && (e.Lane == unread || e.Bytes > l.Bytes):
			unread = e.Lane
			owner.RestoreRun(run)
		default:
			page, err := l.Read(e.Lane.Owner, run, math.MaxInt64)
			if err != nil {
				return err
			}
			for _, entry := range page.Entries {
				l.Bytes -= entry.Bytes()
				owner.Restore(l.claimReturns(Stored{Entry: entry, Pinned: entry.Sequence <= lastReturned[e.Lane]}))
			}
		}
	}
	return nil
}

func (l *loader) runOf(e store.Extent) backlog.Run {
	r := backlog.Run{StoredIn: e.Lane.Number, First: e.First, Last: e.Last, Count: e.Count, Bytes: e.Bytes, BodyBytes: e.BodyBytes}
	if e.Deadline != 0 {
		r.Deadline, r.LastDeadline = backlog.UnknownDeadline, l.openedAt.fromUnix(e.Deadline)
	}
	return r
}

func (l *loader) claimReturns(s Stored) Stored {
	if r, has := l.returns[s.Sequence]; has {
		delete(l.returns, s.Sequence)
		l.hasReturns[s.Sequence] = struct{}{}
		s.Requeues, s.Turn, s.DeadReason = uint32(r.count), r.turn, uint8(r.deadReason)
	}
	return s
}
