package journal

import (
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

var (
	// ErrOrphan is for the callbacks of [Journal.Load] to return. It means that the
	// record's owner has gone, as after a crash in the middle of a delete.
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
	Owner ID
	// Latest is when the deadline would be if no time had passed since the record
	// was written. It is before Deadline only if the system's clock has been set
	// back. It is 0 without a deadline, and in a record of format 1.
	Latest clock.Instant
	// Turn orders the requeued messages that are at the front of their queue. It is
	// 0 for one with Requeues that went to the back.
	Turn       uint64
	DeadReason uint8 // from [Journal.MarkDead], or 0
}

// Load shows every definition and then every message, in order of id, and reports
// whether the store is new. Orphans are deleted by the next write. It returns the
// store's error, or a [*RecordError].
func (j *Journal) Load(onDefinition func(ID, []byte) error, onMessage func(Stored) error) (isNew bool, err error) {
	l := loader{Journal: j, onMessage: onMessage, time: readWallTime(j.env.Clock), contents: map[ID]*message.Packed{}, returns: map[ID]returns{}}
	for table, load := range [store.Tables]func(ID, []byte) error{
		store.Definitions: onDefinition, store.Bodies: l.loadBody, store.Returns: l.loadReturns, store.Messages: l.loadMessage,
	} {
		if err := l.loadTable(store.Table(table), load); err != nil {
			return false, err
		}
	}
	for id := range l.returns {
		l.deleteOrphan(store.Returns, id)
	}
	for id, p := range l.contents {
		if _, used := j.bodies[p]; !used {
			l.deleteOrphan(store.Bodies, id)
		}
	}
	return j.lastID.Load() == 0, nil
}

type loader struct {
	*Journal
	onMessage func(Stored) error
	time      wallTime
	contents  map[ID]*message.Packed // of the shared bodies
	returns   map[ID]returns         // that no message has claimed yet
}

func (l *loader) loadTable(table store.Table, load func(ID, []byte) error) error {
	return l.env.Store.Load(table, func(id ID, value []byte) error {
		l.skipIDsTo(id)
		switch err := load(id, value); {
		case errors.Is(err, ErrOrphan):
			l.deleteOrphan(table, id)
		case err != nil:
			return &RecordError{id, err}
		}
		return nil
	})
}

func (l *loader) skipIDsTo(id ID) { l.lastID.Store(max(l.lastID.Load(), id)) }

func (l *loader) deleteOrphan(table store.Table, id ID) {
	l.pending.others = append(l.pending.others, l.change(table, id, nil))
}

func (l *loader) loadBody(id ID, value []byte) error {
	p, ok := message.Unmarshal(value)
	if !ok {
		return ErrMalformed
	}
	l.contents[id] = p
	return nil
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

func (l *loader) loadMessage(id ID, value []byte) error {
	head, rest, ok := decodeMessageHead(value)
	p := l.contents[head.body]
	if ok && head.body == 0 {
		p, ok = message.Unmarshal(rest)
	}
	if !ok {
		return ErrMalformed
	}
	if p == nil {
		return ErrOrphan
	}
	r, hasReturns := l.returns[id]
	s := Stored{
		Entry: backlog.Entry{Message: p, Sequence: id, Deadline: l.time.fromUnix(head.deadline), Requeues: uint32(r.count)},
		Owner: head.owner, Turn: r.turn, DeadReason: uint8(r.deadReason),
	}
	if head.timeLeft != 0 {
		s.Latest = l.time.now.Add(time.Duration(head.timeLeft))
	}
	if err := l.onMessage(s); err != nil {
		return err
	}
	if hasReturns {
		delete(l.returns, id)
		l.hasReturns[id] = struct{}{}
	}
	if head.body != 0 {
		l.bodies[p] = sharedBody{id: head.body, copies: l.bodies[p].copies + 1}
	}
	return nil
}
