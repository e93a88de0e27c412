package backlog

// Cursor goes once through the messages that a backlog had when it was made,
// highest priority first, so that some can be taken out and the rest left as they
// were. The backlog may change between its calls.
type Cursor struct {
	backlog      *Backlog
	lane         int
	order        uint64 // of the last message taken from that lane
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
func (c *Cursor) Take() (Entry, bool) {
	for ; c.lane >= 0; c.lane, c.order = c.lane-1, 0 {
		if l := c.backlog.laneAt(c.lane); l != nil {
			if e, ok := c.takeFrom(l); ok {
				return e, true
			}
		}
	}
	return Entry{}, false
}

func (c *Cursor) takeFrom(l *lane) (_ Entry, ok bool) {
	b, last := c.backlog, c.lastSequence
	if b.lanes != nil && c.lane == b.lanes.laneOfRequeued() {
		last = c.lastRequeue
	}
	var next returnedEntry
	if l.returned != nil {
		l.returned.AscendGreaterOrEqual(returnedEntry{order: c.order + 1}, func(r returnedEntry) bool {
			next, ok = r, r.order <= last
			return false
		})
	}
	switch {
	case ok:
		l.remove(next)
		b.leave(c.lane, l, next.Entry)
	case l.length > 0 && l.front().sequence <= last:
		next.Entry = b.popLog(c.lane, l)
		next.order, ok = next.Sequence, true
	}
	c.order = next.order
	return next.Entry, ok
}

// PutBack returns the message that was taken last to its place.
func (c *Cursor) PutBack(e Entry) { c.backlog.insert(c.lane, e, c.order) }
