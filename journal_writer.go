package warren

import (
	"runtime"
	"slices"
	"time"

	"github.com/warren/warren/internal/store"
)

const (
	// writeDelay is how long a change that nobody waits for may stay unwritten, in
	// the hope of company, or of being undone.
	writeDelay        = 10 * time.Millisecond
	longestRetryPause = 250 * time.Millisecond

	// A longer batch is written in parts, to bound the memory that a write takes.
	mostBytesInWrite   = 4 << 20
	mostChangesInWrite = 32 << 10
)

// scheduleLocked makes sure that what is pending will be written.
func (j *journal) scheduleLocked() {
	if !j.writing && !j.alarm.IsSet() && !j.closed {
		j.alarm.Set(&j.broker.clock, j.broker.now().Add(max(j.pause, writeDelay)), func() { j.receipt() })
	}
}

func (j *journal) startLocked() {
	if !j.writing {
		j.writing = true
		j.alarm.Clear()
		j.writer.Go(j.run)
	}
}

// run writes for as long as somebody waits.
func (j *journal) run() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.next != nil {
		j.gatherLocked()
		taken, r := j.pending, j.next
		j.pending, j.spare, j.next, j.current = j.spare, batch{}, nil, r
		j.mu.Unlock()
		left, err := j.write(taken)
		j.note(err)
		j.mu.Lock()
		if err != nil {
			j.pause = min(max(2*j.pause, writeDelay), longestRetryPause)
			j.pending = left.then(j.pending)
		} else {
			j.pause, j.spare = 0, batch{adds: emptied(taken.adds), others: emptied(taken.others)}
		}
		j.current = nil
		r.finish(j.failing())
	}
	if j.writing = false; !j.pending.empty() {
		j.scheduleLocked()
	}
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
func (j *journal) gatherLocked() {
	const mostTurns = 64
	for turn, seen := 0, -1; turn < mostTurns && seen < len(j.pending.adds); turn++ {
		seen = len(j.pending.adds)
		j.mu.Unlock()
		runtime.Gosched()
		j.mu.Lock()
	}
}

// write returns what is left after an error.
func (j *journal) write(b batch) (left batch, err error) {
	e := &j.encoder
	defer e.reset(j.broker) // or it would hold on to the messages
	for part := range slices.Chunk(b.early, mostChangesInWrite) {
		if err := j.store.Write(part); err != nil {
			return b, err
		}
		b.early = b.early[len(part):]
	}
	for !b.empty() {
		e.reset(j.broker)
		rest := b
		for ; len(rest.adds) > 0 && e.bytes < mostBytesInWrite && len(e.changes) < mostChangesInWrite; rest.adds = rest.adds[1:] {
			e.add(&rest.adds[0])
		}
		if len(rest.adds) == 0 {
			n := min(len(rest.others), mostChangesInWrite)
			e.changes, rest.others = append(e.changes, rest.others[:n]...), rest.others[n:]
		}
		if len(e.changes) > 0 {
			if err := j.store.Write(e.changes); err != nil {
				return b, err
			}
		}
		b = rest
	}
	return b, nil
}

// then puts a batch that failed ahead of a later one. Messages that have gone in
// the meantime drop out.
func (b batch) then(later batch) (joined batch) {
	for _, adds := range [][]addition{b.adds, later.adds} {
		for _, a := range adds {
			if a.Message != nil {
				joined.adds = append(joined.adds, a)
			}
		}
	}
	joined.early, joined.others = b.early, b.others
	for _, c := range later.early {
		joined.delete(c.Table, c.Key, true)
	}
	for _, c := range later.others {
		if c.Head == nil && c.Table != store.Definitions {
			joined.delete(c.Table, c.Key, false)
		} else {
			joined.others = append(joined.others, c)
		}
	}
	joined.others = withLastReturns(joined.others)
	return joined
}

// withLastReturns keeps one count for each message, however often it has come back.
func withLastReturns(changes []store.Change) []store.Change {
	remaining := map[recordID]int{}
	for _, c := range changes {
		if c.Table == store.Returns {
			remaining[c.Key]++
		}
	}
	return slices.DeleteFunc(changes, func(c store.Change) bool {
		if c.Table != store.Returns {
			return false
		}
		remaining[c.Key]--
		return remaining[c.Key] > 0
	})
}

// note keeps the result of a write, and logs when that changes.
func (j *journal) note(err error) {
	switch was := j.failing(); {
	case err != nil:
		j.failure.set(refusal(codeInternalError, ErrStore, "the store cannot be written: %v", err).and(err))
		if was == nil {
			j.broker.logger().Error("warren: the store cannot be written; refusing persistent messages until it can", "error", err)
		}
	case was != nil:
		j.failure.clear()
		j.broker.logger().Warn("warren: the store can be written again")
	}
}
