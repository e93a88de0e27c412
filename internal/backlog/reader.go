package backlog

// Reader is a place in a backlog that is used as a stream: one that has no
// priorities, no open tail and no requeues, and is popped only to forget its oldest
// messages. Reading removes nothing, and all readers share the bytes that are in
// memory. Of the runs, each reads pages of its own. A reader whose next message has
// been popped goes on from the oldest.
type Reader struct {
	backlog *Backlog
	segment *segment
	at      int    // of the record after the last one passed
	passed  uint64 // that one's sequence number

	before func(Entry) bool // of Seek, while the start is in a run
	page   []Entry          // each counted in the budget
	peeked Entry            // if it is from ahead of the log
}

// Seek returns a reader at the first message that is not before its start. Those
// that are must all be at the front. runIsBefore says it of a whole run, and is told
// how many messages there are up to that run's end.
func (b *Backlog) Seek(before func(Entry) bool, runIsBefore func(r *Run, end int) bool) *Reader {
	r, l := &Reader{backlog: b, before: before}, &b.lane
	if b.length == 0 {
		return b.End()
	}
	for end := 0; ; {
		e, run := l.aheadOfLog(r.passed)
		if run != nil && runIsBefore(run, end+run.Count) {
			r.passed, end = run.Last, end+run.Count
		} else if e.Message != nil && before(e) {
			r.passed, end = e.Sequence, end+1
		} else if run != nil || e.Message != nil {
			return r
		} else {
			break
		}
	}
	if l.length > 0 {
		for s := l.head.next; s != nil; s = s.next {
			e, next := s.entry(blockHeaderSize)
			if !before(e) {
				break
			}
			r.segment, r.at, r.passed = s, next, e.Sequence
		}
	}
	r.Peek()
	r.before = nil
	return r
}

// aheadOfLog returns the message or the run that follows a sequence number, unless
// that is in the log.
func (l *lane) aheadOfLog(passed uint64) (Entry, *Run) {
	next, ok := l.returnedAfter(passed)
	if run := l.runAfter(passed); run != nil && (!ok || run.First < next.order) {
		return Entry{}, run
	}
	return next.Entry, nil
}

// End returns a reader behind the last message.
func (b *Backlog) End() *Reader {
	w := b.lane.writer
	return &Reader{backlog: b, segment: w.segment, at: int(w.end), passed: b.sequence}
}

// Peek returns the next message, and reports false if there is none in memory.
func (r *Reader) Peek() (Entry, bool) {
	e, ok := r.peek()
	for ; ok && r.before != nil && r.before(e); e, ok = r.peek() {
		r.Skip()
	}
	if ok {
		r.before = nil
	}
	return e, ok
}

func (r *Reader) peek() (Entry, bool) {
	l := &r.backlog.lane
	if l.returned != nil || l.runs != nil || r.page != nil {
		if e, run := r.peekAheadOfLog(); e.Message != nil || run != nil {
			r.peeked = e
			return e, run == nil
		}
	}
	r.peeked.Message = nil
	switch {
	case l.length == 0 || r.passed == r.backlog.sequence:
		return Entry{}, false
	case r.passed < l.front().sequence:
		r.segment, r.at = l.head, l.at
	case r.segment.endsAt(r.at):
		r.segment, r.at = r.segment.next, blockHeaderSize
	}
	e, _ := r.segment.entry(r.at)
	return e, true
}

func (r *Reader) peekAheadOfLog() (Entry, *Run) {
	l := &r.backlog.lane
	for len(r.page) > 0 && (l.empty() || r.page[0].Sequence < l.frontSequence()) {
		r.dropFromPage()
	}
	if len(r.page) > 0 {
		return r.page[0], nil
	}
	return l.aheadOfLog(r.passed)
}

func (r *Reader) dropFromPage() {
	r.backlog.budget.Release(r.page[0].Message)
	r.page[0], r.page = Entry{}, r.page[1:]
	if len(r.page) == 0 {
		r.page = nil
	}
}

// Wanted returns what must be read before the reader can go on, and reports false if
// there is nothing. Only its lane and its range are exact.
func (r *Reader) Wanted() (Run, bool) {
	if r.backlog.onDisk == 0 {
		return Run{}, false
	}
	_, run := r.peekAheadOfLog()
	if run == nil {
		return Run{}, false
	}
	wanted := *run
	wanted.First = max(wanted.First, r.passed+1)
	return wanted, true
}

// Passed returns how many messages are before the run that is Wanted.
func (r *Reader) Passed() (count int) {
	l := &r.backlog.lane
	for run := l.firstRun(); run != nil && run.Last <= r.passed; run = l.runAfter(run.Last) {
		count += run.Count
	}
	for e, ok := l.returnedAfter(0); ok && e.order <= r.passed; e, ok = l.returnedAfter(e.order) {
		count++
	}
	return count
}

// Give hands the reader the start of what it Wanted, unless it has moved on since.
func (r *Reader) Give(wanted Run, page Page) {
	if r.page != nil || r.passed >= wanted.First {
		return
	}
	for _, e := range page.Entries {
		r.backlog.budget.Retain(e.Message)
		r.page = append(r.page, e)
	}
}

// DropPage gives back the reader's memory. It would read the same again.
func (r *Reader) DropPage() {
	for r.page != nil {
		r.dropFromPage()
	}
	r.peeked = Entry{}
}

// Skip passes the message that Peek has just returned.
func (r *Reader) Skip() (e Entry) {
	if r.peeked.Message == nil {
		e, r.at = r.segment.entry(r.at)
	} else {
		e, r.peeked, r.segment = r.peeked, Entry{}, nil
		if r.page != nil {
			r.dropFromPage()
		}
	}
	r.passed = e.Sequence
	return e
}

// Take is Skip for a message that is handed out. It stays counted, even if it is
// popped, until the caller releases it.
func (r *Reader) Take() Entry {
	e := r.Skip()
	if block := (*blockHeader)(e.Message.Block()); block != nil {
		block.users++
	} else {
		r.backlog.budget.Retain(e.Message)
	}
	return e
}

// Release undoes Take.
func (r *Reader) Release(e Entry) {
	if e.Message.Block() != nil {
		r.backlog.Release(e)
	} else {
		r.backlog.budget.Release(e.Message)
	}
}
