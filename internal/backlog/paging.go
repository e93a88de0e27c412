package backlog

import (
	"cmp"
	"math"
	"slices"

	"github.com/google/btree"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/memory"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// Paging takes messages from the front of a lane's log. Those that are stored become
// runs, and the others wait among the returned ones. So the runs and the returned
// messages, merged by sequence number, are together ahead of the log. Nothing here
// reads a disk: the owner does that, without its lock, and brings back a [Page].

// Run stands for stored messages that have left memory: all that the store has in
// that lane from the sequence number First to Last, unless it is a single (single.go).
type Run struct {
	StoredIn         uint16
	lane             uint16 // these three are set in a single
	requeues         uint32
	sequence         uint64
	First, Last      uint64
	Count            int
	Bytes, BodyBytes int64
	Deadline         clock.Instant // of the first, or UnknownDeadline
	LastDeadline     clock.Instant // none has a later one
}

// UnknownDeadline has always passed, so the run is read to find the real one.
const UnknownDeadline clock.Instant = math.MinInt64 / 2

// longestRun is in bytes.
const longestRun = 256 << 10

// Request is what to read in order to bring back the start of a run.
type Request struct {
	Run            // as it was when the request was made
	Singles []*Run // if it is a single: it and some that follow, which are read instead
}

// Request returns the request for about that many bytes from the start of a run.
func (b *Backlog) Request(r *Run, bytes int64) Request {
	if !r.IsSingle() || !b.has(r) {
		return Request{Run: *r}
	}
	return Request{*r, b.laneAt(int(r.lane)).singlesFrom(r, bytes)}
}

// Page is the start of a run, read back.
type Page struct {
	Entries []Entry
	Next    Entry // the place of the message after them; the zero Entry if there is none
	Found   int   // how many the whole run had
}

// firstStoredLane is the number that the store knows lane 0 by. Strict has numbers of
// its own, since one store may be opened under either order of a quorum queue.
func (b *Backlog) firstStoredLane() int {
	const mostLanes = 256
	if b.lanes != nil && b.lanes.strict {
		return store.Unsorted + 1 + mostLanes
	}
	return store.Unsorted + 1
}

// StoredLane returns the StoredIn for a message that is to be appended or, if c is
// nil, requeued at the back. It needs no lock.
func (b *Backlog) StoredLane(c *message.Contents) uint16 {
	if c == nil {
		return uint16(b.firstStoredLane())
	}
	return uint16(b.firstStoredLane() + b.laneFor(c))
}

// HasStoredLane reports whether StoredLane can return that number.
func (b *Backlog) HasStoredLane(number uint16) bool {
	i := int(number) - b.firstStoredLane()
	return i == 0 || i > 0 && b.lanes != nil && i <= b.lanes.laneFor(math.MaxUint8)
}

// OnDisk returns how many of the messages are in runs.
func (b *Backlog) OnDisk() int { return b.onDisk }

func (b *Backlog) frontLane() *lane {
	if b.lanes == nil {
		return &b.lane
	}
	return b.lanes.all[b.lanes.next()]
}

func (b *Backlog) allLanes(yield func(int, *lane) bool) {
	if b.lanes == nil {
		yield(0, &b.lane)
		return
	}
	for i, l := range b.lanes.all {
		if l != nil && !yield(i, l) {
			return
		}
	}
}

// FrontRun returns the run that has the next message, or nil if that is in memory
// and can be popped.
func (b *Backlog) FrontRun() *Run {
	if b.onDisk == 0 {
		return nil
	}
	return b.frontLane().frontRun()
}

// NearRun returns the next run if fewer than that many bytes are ahead of it, or nil.
func (b *Backlog) NearRun(bytes int64) *Run {
	if b.onDisk == 0 {
		return nil
	}
	if l := b.frontLane(); l.pageable < bytes {
		return l.firstRun()
	}
	return nil
}

// ExpiredRun returns a run that has stopped PopExpired, or nil.
func (b *Backlog) ExpiredRun(now clock.Instant) *Run {
	if b.onDisk == 0 || b.lanes == nil || b.lanes.TwoPriorities {
		return nil
	}
	for _, l := range b.allLanes {
		if r := l.frontRun(); r != nil && r.Deadline.Passed(now) {
			return r
		}
	}
	return nil
}

func (l *lane) firstRun() (r *Run) {
	if l.runs != nil {
		r, _ = l.runs.Min()
	}
	return r
}

func (l *lane) frontRun() *Run {
	r := l.firstRun()
	if r != nil && l.returned != nil && l.firstReturned().order < r.First {
		return nil
	}
	return r
}

// runAfter returns the first run that goes beyond a sequence number, or nil.
func (l *lane) runAfter(sequence uint64) (found *Run) {
	if l.runs != nil {
		l.runs.AscendGreaterOrEqual(&Run{Last: sequence + 1}, func(r *Run) bool {
			found = r
			return false
		})
	}
	return found
}

func (l *lane) addRun(r *Run) {
	if l.runs == nil {
		l.runs = btree.NewWithFreeListG(treeDegree, func(a, b *Run) bool { return a.Last < b.Last }, btree.NewFreeListG[*Run](1))
	}
	l.runs.ReplaceOrInsert(r)
}

func (l *lane) removeRun(r *Run) {
	l.runs.Delete(r)
	if l.runs.Len() == 0 {
		l.runs = nil
	}
}

// PageOut lets go of the stored messages up to a sequence number, all of which must
// be written. It keeps about that many bytes at the front of each lane. The tail must
// be closed.
func (b *Backlog) PageOut(through uint64, keep int64) {
	// A few transient messages among stored ones are copied, or each would keep a
	// segment. Where they are the most, their segments are the cheaper.
	copies := 8
	for i, l := range b.allLanes {
		for (l.runs != nil || b.bytes > keep) && l.length > 0 && l.front().sequence <= through {
			switch r := b.leaveLog(l); {
			case r.previous == 0 && copies > 0:
				r.Entry, copies = b.Detach(r.Entry), copies-1
				l.insert(r)
			case r.previous == 0 || l.runs == nil && l.pageable+r.Bytes() <= keep:
				l.insert(r)
			default:
				b.evict(l, r)
				copies++
			}
		}
		if l.pageable > 3*keep {
			b.evictBeyond(i, l, through, keep)
		}
	}
}

// leaveLog pops the front of the log, and leaves it counted as being in the lane.
func (b *Backlog) leaveLog(l *lane) returnedEntry {
	previous := l.lastPaged
	e := b.popLog(l)
	r := returnedEntry{Entry: e, order: e.Sequence}
	l.lastPaged = previous
	if e.StoredIn != 0 {
		r.previous, l.lastPaged = max(previous, 1), e.Sequence
	}
	return r
}

func (b *Backlog) evictBeyond(i int, l *lane, through uint64, keep int64) {
	var leaving []returnedEntry
	unseen := l.pageable
	l.returned.Ascend(func(r returnedEntry) bool {
		if r.StoredIn != 0 {
			keep, unseen = keep-r.Bytes(), unseen-r.Bytes()
			if keep < 0 && r.Sequence <= through {
				leaving = append(leaving, r)
			}
		}
		return unseen > 0
	})
	for _, r := range leaving {
		l.remove(r)
		if r.previous == 0 {
			b.evictSingle(i, r)
		} else {
			b.evict(l, r)
		}
	}
}

// evict adds a message to the run that ends just before it, or starts one.
func (b *Backlog) evict(l *lane, e returnedEntry) {
	var r *Run
	if l.runs != nil {
		r, _ = l.runs.Max()
	}
	if r != nil && r.Last > e.previous {
		r = l.runAfter(e.previous - 1)
	}
	if r == nil || r.Last != e.previous || r.IsSingle() || r.Bytes >= longestRun {
		r = &Run{StoredIn: e.StoredIn, First: e.Sequence, Last: e.Sequence, Deadline: e.Deadline, LastDeadline: e.Deadline}
		l.addRun(r)
	}
	r.Last, r.LastDeadline = e.Sequence, max(r.LastDeadline, e.Deadline)
	b.tally(r, e.Entry, 1)
	b.Release(e.Entry)
}

func (b *Backlog) tally(r *Run, e Entry, change int) {
	r.Count += change
	r.Bytes += int64(change * e.Message.Size())
	r.BodyBytes += int64(change * e.Message.BodySize())
	b.onDisk += change
}

func (b *Backlog) laneOfRun(r *Run) int {
	if r.IsSingle() {
		return int(r.lane)
	}
	return int(r.StoredIn) - b.firstStoredLane()
}

func (b *Backlog) has(r *Run) bool { return b.laneAt(b.laneOfRun(r)).runAfter(r.Last-1) == r }

// Has reports whether all that was requested of a run is still in the backlog, at its start.
func (b *Backlog) Has(r *Run, was Request) bool {
	return r.First == was.First && b.has(r) && !slices.ContainsFunc(was.Singles, func(s *Run) bool { return !b.has(s) })
}

// PageIn takes back the start of a run that the backlog [Backlog.Has], which may have
// grown since it was read.
func (b *Backlog) PageIn(r *Run, was Request, page Page) {
	if r.IsSingle() {
		b.pageInSingles(was.Singles, page.Entries)
		return
	}
	l, previous := b.laneAt(b.laneOfRun(r)), uint64(1)
	for _, e := range page.Entries {
		b.Adopt(e)
		l.insert(returnedEntry{e, e.Sequence, previous})
		b.tally(r, e, -1)
		previous = e.Sequence
	}
	switch {
	case r.Count == 0:
		l.removeRun(r)
	case page.Next.Sequence != 0:
		r.First, r.Deadline = page.Next.Sequence, page.Next.Deadline
	default:
		r.First, r.Deadline = previous+1, UnknownDeadline
	}
}

// DropRun takes a run out of the backlog, unread.
func (b *Backlog) DropRun(r *Run) {
	i := b.laneOfRun(r)
	l := b.laneAt(i)
	l.removeRun(r)
	if r.IsSingle() {
		b.give(memory.Overhead)
	}
	b.length, b.onDisk, b.bodyBytes = b.length-r.Count, b.onDisk-r.Count, b.bodyBytes-r.BodyBytes
	if b.lanes != nil && l.empty() {
		b.lanes.vacate(i)
	}
}

// DropRuns drops every run, and shows each to dropped. With join, it shows those of a
// lane, but for singles, as one, which then also spans whatever lay between them.
func (b *Backlog) DropRuns(join bool, dropped func(Run)) {
	for _, l := range b.allLanes {
		var all Run
		for r := l.firstRun(); r != nil; r = l.firstRun() {
			b.DropRun(r)
			if join && !r.IsSingle() {
				all.Join(r)
			} else {
				dropped(*r)
			}
		}
		if all.Count > 0 {
			dropped(all)
		}
	}
}

// Join makes r, which may be zero, span a later run too. It keeps only the count.
func (r *Run) Join(later *Run) {
	*r = Run{StoredIn: later.StoredIn, First: cmp.Or(r.First, later.First), Last: later.Last, Count: r.Count + later.Count}
}

// Restore adds a message from the store at the back of its lane. It is pinned if the
// store has others of that lane after it which are not in the backlog, as they are
// requeued or dead: a run must not span those, so it can only be a single.
func (b *Backlog) Restore(e Entry, pinned bool) {
	i := int(e.StoredIn) - b.firstStoredLane()
	b.Adopt(e)
	if pinned {
		b.sequence = max(b.sequence, e.Sequence)
		b.insert(i, returnedEntry{Entry: e, order: e.Sequence})
	} else {
		b.append(i, nil, e, e.Message.BodySize())
	}
}

// RestoreRequeued adds a message from the store to the lane that takes every requeued
// one, behind those with a lower turn.
func (b *Backlog) RestoreRequeued(e Entry, turn uint64) {
	b.Adopt(e)
	b.lanes.requeues = max(b.lanes.requeues, turn)
	b.insert(b.lanes.laneOfRequeued(), returnedEntry{Entry: e, order: turn})
}

// RestoreRun adds messages from the store at the back of their lane, unread.
func (b *Backlog) RestoreRun(r Run) {
	l := b.enter(int(r.StoredIn)-b.firstStoredLane(), 0)
	for l.length > 0 {
		l.insert(b.leaveLog(l))
	}
	l.addRun(&r)
	l.lastPaged, b.sequence = 0, max(b.sequence, r.Last)
	b.length, b.onDisk, b.bodyBytes = b.length+r.Count-1, b.onDisk+r.Count, b.bodyBytes+r.BodyBytes
}
