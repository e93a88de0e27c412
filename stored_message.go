package warren

import (
	"encoding/binary"
	"time"

	"github.com/warren/warren/internal/store"
)

// stores reports whether the queue's copy of p belongs on the disk. The sequence
// number of such a copy is the id of its record.
func (q *Queue) stores(p *parcel) bool { return q.storedAs != 0 && q.keeps(p) }

// storeLocked returns a sequence number that sorts with the ids of the records.
func (q *Queue) storeLocked(e entry, shared bool) uint64 {
	j := q.vhost.broker.journal
	if q.keeps(e.parcel) {
		return j.add(q.storedAs, e, shared)
	}
	return j.last.Add(1)
}

// storedCopies counts the copies of p that are to go on the disk.
func (r *route) storedCopies(p *parcel) int {
	count := len(r.delayers)
	for _, q := range r.queues {
		if q.stores(p) {
			count++
		}
	}
	return count
}

// addition is a new record: a message, or the body that several share.
type addition struct {
	id       recordID
	owner    recordID // a queue or a delaying exchange, or 0 for a body
	body     recordID // or 0 if the record holds its own
	deadline instant
	parcel   *parcel // or nil if it has gone before it was written
}

type sharedBody struct {
	id     recordID
	copies int
}

// add notes that owner has taken a message, and returns the record's id.
func (j *journal) add(owner recordID, e entry, shared bool) recordID {
	j.mu.Lock()
	defer j.mu.Unlock()
	a := addition{owner: owner, deadline: e.deadline, parcel: e.parcel}
	if j.closed {
		return j.last.Add(1)
	}
	if body, known := j.bodies[e.parcel]; known || shared {
		if body.copies++; !known {
			body.id = j.last.Add(1)
			j.pending.adds = append(j.pending.adds, addition{id: body.id, parcel: e.parcel})
		}
		insert(&j.bodies, e.parcel, body)
		a.body = body.id
	}
	a.id = j.last.Add(1)
	j.pending.adds = append(j.pending.adds, a)
	j.scheduleLocked()
	return a.id
}

// remove notes that a message has gone. Counted says that it may have a record
// of its returns.
func (j *journal) remove(e entry, counted bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	j.pending.delete(store.Messages, e.sequence)
	if counted && e.returns > 0 {
		j.pending.delete(store.Returns, e.sequence)
	}
	if body, known := j.bodies[e.parcel]; known {
		if body.copies--; body.copies > 0 {
			j.bodies[e.parcel] = body
		} else {
			delete(j.bodies, e.parcel)
			j.pending.delete(store.Bodies, body.id)
		}
	}
	j.scheduleLocked()
}

// returned notes that a quorum queue has taken a message back. If that gave it
// another sequence number it is at the back, and otherwise at the front, behind
// those that came back before it.
func (j *journal) returned(before, e entry) {
	var turn uint64
	if e.sequence == before.sequence {
		turn = j.last.Add(1)
	} else {
		defer j.remove(before, true)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	value := binary.AppendUvarint(binary.AppendUvarint(nil, uint64(e.returns)), turn)
	j.pending.others = append(j.pending.others, store.Change{Table: store.Returns, Key: e.sequence, Head: value})
	j.scheduleLocked()
}

// encoder turns additions into changes, off the publishers' path.
type encoder struct {
	changes []store.Change
	heads   []byte
	bytes   int
	clock   wallClock
}

func (e *encoder) reset(b *Broker) {
	clear(e.changes)
	*e = encoder{changes: e.changes[:0], heads: e.heads[:0], clock: b.wallClock()}
}

func (e *encoder) add(a *addition) {
	if a.parcel == nil {
		return
	}
	c, start := store.Change{Table: store.Bodies, Key: a.id}, len(e.heads)
	if a.owner != 0 {
		c.Table = store.Messages
		for _, n := range [...]uint64{a.owner, e.clock.unix(a.deadline), a.body} {
			e.heads = binary.AppendUvarint(e.heads, n)
		}
	}
	if a.body == 0 {
		e.heads, c.Tail = a.parcel.marshal(e.heads)
	}
	c.Head = e.heads[start:]
	e.changes, e.bytes = append(e.changes, c), e.bytes+len(c.Tail)
}

// uvarints fills numbers from the start of a value, and returns the rest.
func uvarints(value []byte, numbers ...*uint64) (rest []byte, ok bool) {
	for _, n := range numbers {
		var size int
		if *n, size = binary.Uvarint(value); size <= 0 {
			return nil, false
		}
		value = value[size:]
	}
	return value, true
}

// wallClock is what to add to an instant to get Unix nanoseconds, which mean the
// same to the next process. 0 is never in both.
type wallClock int64

func (b *Broker) wallClock() wallClock { return wallClock(time.Now().UnixNano() - int64(b.now())) }

func (c wallClock) unix(t instant) uint64 {
	if t == 0 {
		return 0
	}
	return uint64(int64(t) + int64(c))
}

func (c wallClock) instant(unix uint64) instant {
	t := instant(int64(unix) - int64(c))
	switch {
	case unix == 0:
		return 0
	case t == 0:
		return 1
	}
	return t
}
