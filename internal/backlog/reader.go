package backlog

// Reader is a place in a backlog that is used as a stream: one that has no
// priorities, no open tail and no requeues, and is popped only to forget its oldest
// messages. Reading removes nothing, and all readers share the same bytes. A reader
// whose next message has been popped goes on from the oldest.
type Reader struct {
	backlog *Backlog
	segment *segment
	at      int    // of the record after the last one passed
	passed  uint64 // that one's sequence number
}

// Seek returns a reader at the first message that is not before its start. Those
// that are must all be at the front.
func (b *Backlog) Seek(before func(Entry) bool) *Reader {
	r := &Reader{backlog: b}
	if b.length == 0 {
		r.passed = b.sequence
		return r
	}
	for s := b.lane.head.next; s != nil; s = s.next {
		e, next := s.entry(blockHeaderSize)
		if !before(e) {
			break
		}
		r.segment, r.at, r.passed = s, next, e.Sequence
	}
	for e, ok := r.Peek(); ok && before(e); e, ok = r.Peek() {
		r.Skip()
	}
	return r
}

// End returns a reader behind the last message.
func (b *Backlog) End() *Reader {
	w := b.lane.writer
	return &Reader{backlog: b, segment: w.segment, at: int(w.end), passed: b.sequence}
}

// Peek returns the next message, and reports false if there is none.
func (r *Reader) Peek() (Entry, bool) {
	l := &r.backlog.lane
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

// Skip passes the message that Peek has just returned.
func (r *Reader) Skip() Entry {
	var e Entry
	e, r.at = r.segment.entry(r.at)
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
