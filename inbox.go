package warren

import (
	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/backoff"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/message"
)

// inbox is the far end of a backlog. While consumers are behind, a publish has
// nothing to dispatch, so it only adds to the inbox, and shares no lock with their
// acks. They collect all of it at once, when they have caught up with the rest.
//
// Only settling and dispatch go on beside an open inbox. All else takes
// [Queue.lock], which closes it.
type inbox struct {
	mu          backoff.Mutex // taken after the queue's
	closed      bool
	sequence    uint64
	entries     fifo.Queue[backlog.Entry]
	bodyBytes   int64
	firstCopies uint64
	tab
	_ [64]byte // keeps two inboxes off one cache line
}

// shortestInboxBacklog spares a queue that is only a little behind the cost of an inbox.
const shortestInboxBacklog = 16

// lock takes the queue's lock, with all its messages in its books.
func (q *Queue) lock() {
	q.mu.Lock()
	q.closeInboxLocked()
}

// openInboxLocked does so if an arrival would only go to the back of the backlog.
func (q *Queue) openInboxLocked() {
	if q.length < shortestInboxBacklog || q.consumers == 0 {
		return
	}
	_, inOrder := q.ready.(*lane)
	if inOrder && q.storedAs == 0 && !q.settings.limited && q.settings.ttl == clock.Never && !q.expiry.IsSet() {
		q.inbox.Store(&inbox{sequence: q.sequence})
	}
}

// post puts p in the inbox, and reports false if it must be enqueued instead.
func (q *Queue) post(p *message.Packed, firstCopy bool) bool {
	in := q.inbox.Load()
	if in == nil || p.Has(message.Expires) {
		return false
	}
	in.mu.Lock()
	open := !in.closed
	if open {
		in.sequence++
		in.entries.Push(backlog.Entry{Message: p, Sequence: in.sequence})
		in.bodyBytes += int64(p.BodySize())
		if in.charge(&q.vhost.broker.memory, p); firstCopy {
			in.firstCopies++
		}
	}
	in.mu.Unlock()
	return open
}

func (q *Queue) closeInboxLocked() {
	if in := q.inbox.Load(); in != nil {
		q.collectLocked(in, true)
	}
}

// refillLocked is for a backlog that has run out. It reports whether there is more.
func (q *Queue) refillLocked() bool {
	if in := q.inbox.Load(); in != nil {
		q.collectLocked(in, false)
	}
	return q.length > 0
}

// collectLocked empties the inbox into the backlog. It closes one that was empty,
// since the next arrival may then find a consumer with room.
func (q *Queue) collectLocked(in *inbox, closing bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	count := in.entries.Len()
	q.ready.(*lane).fresh.Append(&in.entries)
	q.sequence = in.sequence
	q.length += count
	q.counters.Enqueued += uint64(count)
	q.bodyBytes += in.bodyBytes
	q.bytes += in.bytes
	q.firstCopies += in.firstCopies
	in.bodyBytes, in.bytes, in.firstCopies = 0, 0, 0
	if in.closed = closing || count == 0; in.closed {
		in.release(&q.vhost.broker.memory, 0)
		q.inbox.Store(nil)
	}
}
