package journal

import (
	"cmp"
	"slices"
	"strings"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/store"
)

// SortError is the store's failure to write messages that have to move before they are loaded.
type SortError struct{ Err error }

func (e *SortError) Error() string { return e.Err.Error() }
func (e *SortError) Unwrap() error { return e.Err }

// sort moves the messages that are in no lane of their queue to the back of the right
// one, oldest first. They are from format 1, from another order of priorities, or were
// refused and not yet dead-lettered. Each moves in one write, so a crash loses none.
func (l *loader) sort(extents []store.Extent) (moved bool, err error) {
	var sources []*source
	for i, e := range extents {
		if has := l.Owners[e.Lane.Owner].HasLane; has != nil && !has(e.Lane.Number) {
			if i == 0 || extents[i-1].Lane != e.Lane {
				sources = append(sources, new(source))
			}
			s := sources[len(sources)-1]
			s.extents = append(s.extents, e)
		}
		if len(sources) > 0 && (i+1 == len(extents) || extents[i+1].Lane.Owner != e.Lane.Owner) {
			if err := l.merge(sources); err != nil {
				return false, err
			}
			moved, sources = true, nil
		}
	}
	return moved, nil
}

// source is a lane that is being emptied.
type source struct {
	extents []store.Extent
	read    []store.Change // the puts that made its next records
}

func (s *source) fill(from store.Store) error {
	for len(s.read) == 0 && len(s.extents) > 0 {
		e := s.extents[0]
		s.extents = s.extents[1:]
		err := from.Read(e.Lane, e.First, e.Last, func(id ID, head []byte, tail string) error {
			s.read = append(s.read, store.Change{Key: id, Lane: e.Lane, Head: slices.Clone(head), Tail: strings.Clone(tail)})
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) merge(sources []*source) (err error) {
	var changes []store.Change
	for bytes := 0; ; {
		for _, s := range sources {
			if err := s.fill(l.env.Store); err != nil {
				return err
			}
		}
		sources = slices.DeleteFunc(sources, func(s *source) bool { return len(s.read) == 0 })
		if len(sources) == 0 {
			return l.writeMoves(changes)
		}
		if bytes >= mostBytesInWrite || len(changes) >= mostChangesInWrite {
			if err := l.writeMoves(changes); err != nil {
				return err
			}
			changes, bytes = changes[:0], 0
		}
		s := slices.MinFunc(sources, func(a, b *source) int { return cmp.Compare(a.read[0].Key, b.read[0].Key) })
		if changes, err = l.appendMove(changes, s.read[0]); err != nil {
			return err
		}
		bytes, s.read = bytes+len(s.read[0].Tail), s.read[1:]
	}
}

func (l *loader) writeMoves(changes []store.Change) error {
	if err := l.env.Store.Write(changes); err != nil {
		return &SortError{err}
	}
	return nil
}

func (l *loader) appendMove(changes []store.Change, old store.Change) ([]store.Change, error) {
	head, contents, err := decodeMessage(old.Key, old.Head, old.Tail)
	if err != nil {
		return nil, err
	}
	e := backlog.Entry{Message: contents.Pack(), Sequence: old.Key, Marks: backlog.Marks{StoredIn: old.Lane.Number}}
	changes = append(changes, messageChange(old.Lane.Owner, e))
	r, hasReturns := l.returns[old.Key]
	if hasReturns {
		delete(l.returns, old.Key)
		changes = append(changes, store.Change{Table: store.Returns, Key: old.Key})
	}
	if hasReturns && r.turn == 0 && r.deadReason == 0 { // which is how format 1 says that it went to the back
		head.requeues, hasReturns = r.count, false
	}
	lane, latest := l.Owners[old.Lane.Owner].Sort(e, head.requeues > 0)
	if head.timeLeft == 0 && latest != 0 {
		head.timeLeft = uint64(max(latest-l.openedAt.now, 1))
	}
	e.Sequence, e.StoredIn = l.NextID(), lane
	put := messageChange(old.Lane.Owner, e)
	put.Head, put.Tail = e.Message.Marshal(head.append(nil))
	put.Deadline = head.deadline
	changes = append(changes, put)
	if hasReturns {
		r.lane, l.returns[e.Sequence] = put.Lane, returns{r.count, r.turn, r.deadReason, put.Lane}
		changes = append(changes, store.Change{Table: store.Returns, Key: e.Sequence, Head: r.encode()})
	}
	return changes, nil
}
