package backlog

import "github.com/warren/warren/internal/memory"

// A message that has been out, or has had neighbours that were, cannot share a run: the
// store may have others between them that are not in the backlog. It becomes a single,
// which is a run of its own that never changes. Its First and Last are its order in the
// lane, which among a quorum queue's requeued messages is not its sequence number.

// IsSingle reports whether r is a single.
func (r *Run) IsSingle() bool { return r.sequence != 0 }

// Entry returns the entry of a single, with no message.
func (r *Run) Entry() Entry {
	return Entry{Sequence: r.sequence, Deadline: r.Deadline, Marks: Marks{r.requeues, r.StoredIn}}
}

func (b *Backlog) evictSingle(i int, e returnedEntry) {
	r := &Run{
		StoredIn: e.StoredIn, First: e.order, Last: e.order, Deadline: e.Deadline, LastDeadline: e.Deadline,
		lane: uint16(i), requeues: e.Requeues, sequence: e.Sequence,
	}
	b.laneAt(i).addRun(r)
	b.tally(r, e.Entry, 1)
	b.bytes += memory.Overhead
	b.budget.Take(memory.Overhead)
	b.Release(e.Entry)
}

// singlesFrom returns a single and those that follow it, until they fill that many bytes.
func (l *lane) singlesFrom(first *Run, bytes int64) (singles []*Run) {
	l.runs.AscendGreaterOrEqual(first, func(r *Run) bool {
		if r.IsSingle() {
			singles, bytes = append(singles, r), bytes-r.Bytes-2*memory.Overhead
		}
		return r.IsSingle() && bytes > 0
	})
	return singles
}

func (b *Backlog) pageInSingles(singles []*Run, entries []Entry) {
	for i, r := range singles {
		l := b.laneAt(int(r.lane))
		l.removeRun(r)
		b.Adopt(entries[i])
		l.insert(returnedEntry{Entry: entries[i], order: r.First})
		b.onDisk--
		b.give(memory.Overhead)
	}
}
