package warren

import (
	"encoding/binary"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// stores reports whether the queue's copy of p belongs on the disk. The sequence
// number of such a copy is the id of its record.
func (q *Queue) stores(p *message.Packed) bool { return q.storedAs != 0 && q.keeps(p) }

// storeLocked returns a sequence number that sorts with the ids of the records.
func (q *Queue) storeLocked(e backlog.Entry, shared bool) uint64 {
	j := q.vhost.broker.journal
	if q.keeps(e.Message) {
		return j.add(q.storedAs, e, shared)
	}
	return j.last.Add(1)
}

// storedCopies counts the copies of p that are to go on the disk.
func (r *route) storedCopies(p *message.Packed) int {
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
	deadline clock.Instant
	Message  *message.Packed // or nil if it has gone before it was written
}

type sharedBody struct {
	id     recordID
	copies int
	moved  bool // some copy has, and needs the body on disk until that is written
}

// add notes that owner has taken a message, and returns the record's id.
func (j *journal) add(owner recordID, e backlog.Entry, shared bool) recordID {
	j.mu.Lock()
	defer j.mu.Unlock()
	a := addition{owner: owner, deadline: e.Deadline, Message: e.Message}
	if j.closed {
		return j.last.Add(1)
	}
	if body, known := j.bodies[e.Message]; known || shared {
		if body.copies++; !known {
			body.id = j.last.Add(1)
			j.pending.adds = append(j.pending.adds, addition{id: body.id, Message: e.Message})
		}
		insert(&j.bodies, e.Message, body)
		a.body = body.id
	}
	a.id = j.last.Add(1)
	j.pending.adds = append(j.pending.adds, a)
	j.scheduleLocked()
	return a.id
}

// remove notes that a message has gone. Counted says that it may have a record
// of its returns, and moved that a new record takes its place.
func (j *journal) remove(e backlog.Entry, counted, moved bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	early := !moved && j.failing() != nil
	j.pending.delete(store.Messages, e.Sequence, early)
	if counted && e.Requeues > 0 {
		j.pending.delete(store.Returns, e.Sequence, early)
	}
	if body, known := j.bodies[e.Message]; known {
		body.moved = body.moved || moved
		if body.copies--; body.copies > 0 {
			j.bodies[e.Message] = body
		} else {
			delete(j.bodies, e.Message)
			j.pending.delete(store.Bodies, body.id, early && !body.moved)
		}
	}
	j.scheduleLocked()
}

// returned notes that a quorum queue has taken a message back. If that gave it
// another sequence number it is at the back, and otherwise at the front, behind
// those that came back before it.
func (j *journal) returned(before, e backlog.Entry) {
	var turn uint64
	if e.Sequence == before.Sequence {
		turn = j.last.Add(1)
	} else {
		defer j.remove(before, true, true)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	value := binary.AppendUvarint(binary.AppendUvarint(nil, uint64(e.Requeues)), turn)
	j.pending.others = append(j.pending.others, store.Change{Table: store.Returns, Key: e.Sequence, Head: value})
	j.scheduleLocked()
}
