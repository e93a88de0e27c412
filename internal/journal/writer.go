package journal

import (
	"cmp"
	"runtime"
	"slices"
	"time"

	"github.com/warren/warren/internal/store"
)

const (
	// writeDelay is how long a change that nobody waits for may stay unwritten, so
	// that others can join it or undo it.
	writeDelay        = 10 * time.Millisecond
	longestRetryPause = 250 * time.Millisecond

	// A longer batch is written in parts, to bound the memory that a write takes.
	mostBytesInWrite   = 4 << 20
	mostChangesInWrite = 32 << 10
)

// scheduleLocked makes sure that what is pending will be written.
func (j *Journal) scheduleLocked() {
	if !j.writing && !j.alarm.IsSet() && !j.closed {
		j.alarm.Set(j.env.Clock, j.env.Clock.Now().Add(max(j.retryPause, writeDelay)), j.ring)
	}
}

func (j *Journal) ring() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.alarm.Clear()
	if !j.closed {
		j.flushLocked()
	}
}

func (j *Journal) startLocked() {
	if !j.writing {
		j.writing = true
		j.alarm.Clear()
		j.writer.Go(j.run)
	}
}

// Reclaim starts to give back space, and calls AfterWrite, which otherwise wait for the next write.
func (j *Journal) Reclaim() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.closed {
		j.next = cmp.Or(j.next, newReceipt())
		j.startLocked()
	}
}

// run writes for as long as somebody waits, and gives space back between writes.
func (j *Journal) run() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for reclaiming := false; j.next != nil || reclaiming && !j.closed; {
		if j.next != nil || !j.pending.empty() {
			j.writePendingLocked()
		}
		j.mu.Unlock()
		reclaiming = j.reclaim(j.env.AfterWrite())
		j.mu.Lock()
	}
	j.writing = false
	if j.needsWriteLocked() {
		j.scheduleLocked()
	}
}

// writePendingLocked lets go of the lock while it writes.
func (j *Journal) writePendingLocked() {
	j.gatherLocked()
	taken, r, lastID := j.pending, j.next, j.lastID.Load()
	if r == nil {
		r = newReceipt()
	}
	j.pending, j.spare, j.next, j.current = j.spare, batch{}, nil, r
	if j.redefined {
		j.defined, j.redefined = r, j.closed // a change after Close is never written
	}
	j.mu.Unlock()
	left := taken
	err := j.write(&left)
	j.noteResult(err)
	j.mu.Lock()
	if err != nil {
		j.retryPause = min(max(2*j.retryPause, writeDelay), longestRetryPause)
		left.join(j.pending, j.env.Release)
		j.pending = left
	} else {
		j.retryPause, j.spare = 0, batch{adds: emptied(taken.adds), others: emptied(taken.others)}
		j.written.Store(lastID)
	}
	j.current = nil
	j.finish(r, j.Err())
}

// reclaim reports whether there is more space to give back. A failure loses nothing.
func (j *Journal) reclaim(short bool) (more bool) {
	more, err := j.env.Store.Reclaim(short)
	if err != nil && !j.cannotReclaim && j.Err() == nil {
		j.env.Logger().Error("warren: the store cannot give back the space of deleted messages", "error", err)
	}
	j.cannotReclaim = err != nil
	return more && err == nil
}

// emptied returns s to be used again, or nil if it is too large to keep.
func emptied[T any](s []T) []T {
	const longestKept = 4 << 10
	if cap(s) > longestKept {
		return nil
	}
	clear(s)
	return s[:0]
}

// gatherLocked lets publishers who are ready to run join this write. Without
// that they would fall into two groups, which take turns to wait.
func (j *Journal) gatherLocked() {
	const mostTurns = 64
	for turn, seen := 0, -1; turn < mostTurns && seen < len(j.pending.adds); turn++ {
		seen = len(j.pending.adds)
		j.mu.Unlock()
		runtime.Gosched()
		j.mu.Lock()
	}
}

// write leaves in b what it could not write.
func (j *Journal) write(b *batch) error {
	if j.Err() == nil && len(b.early) == 0 {
		err := j.writeInOrder(b, true)
		if err == nil || len(b.others) == 0 {
			return err
		}
	}
	// The disk may be full, so each delete goes as soon as it safely can.
	b.promoteDeletes()
	if err := j.writeEarly(b); err != nil {
		return err
	}
	if err := j.writeInOrder(b, false); err != nil {
		return err
	}
	b.promoteDeletes()
	if err := j.writeEarly(b); err != nil {
		return err
	}
	return j.writeInOrder(b, true)
}

// writeInOrder writes the additions and then, if asked to, the other changes.
func (j *Journal) writeInOrder(b *batch, withOthers bool) error {
	e := &j.encoder
	defer e.reset(j.env.Clock) // or it would hold on to the messages
	for len(b.adds) > 0 || withOthers && len(b.others) > 0 {
		e.reset(j.env.Clock)
		var adds, others int
		for ; adds < len(b.adds) && e.bytes < mostBytesInWrite && len(e.changes) < mostChangesInWrite; adds++ {
			e.add(&b.adds[adds])
		}
		for ; withOthers && adds == len(b.adds) && others < min(len(b.others), mostChangesInWrite); others++ {
			e.changes = append(e.changes, b.others[others].Change)
		}
		if len(e.changes) > 0 {
			if err := j.env.Store.Write(e.changes); err != nil {
				return err
			}
		}
		j.release(b.adds[:adds])
		clear(b.adds[:adds])
		b.adds, b.others = b.adds[adds:], b.others[others:]
	}
	return nil
}

// writeEarly makes room on a full disk. A store needs some room to delete, so the
// deletes go oldest first, in parts that shrink until they fit and grow again as room is freed.
func (j *Journal) writeEarly(b *batch) error {
	const step = 8
	defer j.reclaim(true)
	slices.SortFunc(b.early, func(x, y store.Change) int {
		return cmp.Or(cmp.Compare(y.Table, x.Table), cmp.Compare(x.Key, y.Key)) // a message before its returns
	})
	for size, written := mostChangesInWrite, 0; len(b.early) > 0; {
		part := b.early[:min(size, len(b.early))]
		switch err := j.env.Store.Write(part); {
		case err == nil:
			b.early = b.early[len(part):]
			written++
			if written%step == 0 {
				size = min(2*size, mostChangesInWrite)
			}
		case len(part) == 1:
			return err
		default:
			size, written = max(len(part)/step, 1), 0
		}
	}
	return nil
}

// noteResult keeps the result of a write, and logs when that changes.
func (j *Journal) noteResult(err error) {
	switch was := j.Err(); {
	case err != nil:
		failure := j.env.WriteError(err)
		j.failure.Store(&failure)
		if was == nil {
			j.env.Logger().Error("warren: the store cannot be written; refusing persistent messages until it can", "error", err)
		}
	case was != nil:
		j.failure.Store(nil)
		j.env.Logger().Warn("warren: the store can be written again")
	}
}
