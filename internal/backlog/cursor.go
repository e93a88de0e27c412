package backlog

// Cursor goes once through the messages that a backlog had when it was made,
// highest priority first, so that some can be taken out and the rest left as they
// were. The backlog may change between its calls.
type Cursor struct {
	// InMemory makes it pass over the runs.
	InMemory bool

	backlog      *Backlog
	lane         int
	order        uint64 // of the last message taken from that lane
	previous     uint64 // and that one's, as in returnedEntry
	lastSequence uint64
	lastRequeue  uint64
}

// Cursor returns a cursor before the first message. The tail must be closed.
func (b *Backlog) Cursor() *Cursor {
	c := &Cursor{backlog: b, lastSequence: b.sequence}
	if b.lanes != nil {
		c.lane, c.lastRequeue = len(b.lanes.all)-1, b.lanes.requeues
	}
	return c
}

// Take pops the next message, wherever it stands, and reports false if there is none.
// If that message is in a run it returns the run instead, which must be paged in.
func (c *Cursor) Take() (_ Entry, _ *Run, ok bool) {
	for ; c.lane >= 0; c.lane, c.order = c.lane-1, 0 {
		if l := c.backlog.laneAt(c.lane); l != nil {
			if e, run, ok := c.takeFrom(l); ok {
				return e, run, true
			}
		}
	}
	return Entry{}, nil, false
}

func (c *Cursor) takeFrom(l *lane) (Entry, *Run, bool) {
	b, last := c.backlog, c.lastSequence
	if b.lanes != nil && c.lane == b.lanes.laneOfRequeued() {
		last = c.lastRequeue
	}
	next, ok := l.returnedAfter(c.order)
	switch run := l.runAfter(c.order); {
	case run != nil && !c.InMemory && run.First <= last && (!ok || run.First < next.order):
		return Entry{}, run, true
	case ok && next.order <= last:
		l.remove(next)
	case l.length > 0 && l.front().sequence <= last:
		next = b.leaveLog(l)
	default:
		return Entry{}, nil, false
	}
	b.leave(c.lane, l, next.Entry)
	c.order, c.previous = next.order, next.previous
	return next.Entry, nil, true
}

// PutBack returns the message that was taken last to its place.
func (c *Cursor) PutBack(e Entry) {
	r := returnedEntry{e, c.order, c.previous}
	if c.backlog.laneAt(c.lane).lastPopped > e.Sequence {
		r.previous = 0 // no run but a single may come before a message that is out, or a purge would span it
	}
	c.backlog.insert(c.lane, r)
}
