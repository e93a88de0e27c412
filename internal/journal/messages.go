package journal

import (
	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// sharedBody is the one record of a message's contents that several owners refer to.
type sharedBody struct {
	id     ID
	copies int
	moved  bool // a copy has moved, and needs this body on disk until its new record is
}

// Add notes that owner, a queue or a delaying exchange, has taken a message. It
// returns the record's id, which is the entry's Sequence in later calls.
//
// shared is true if several owners store the same e.Message, so that its contents
// are written once. Each must pass that pointer to Remove too.
func (j *Journal) Add(owner ID, e backlog.Entry, shared bool) ID {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return j.NextID()
	}
	a := addition{owner: owner, deadline: e.Deadline}
	body, known := j.bodies[e.Message]
	switch {
	case known:
	case shared:
		body.id = j.NextID()
		j.pending.add(addition{id: body.id, message: j.retain(e.Message)})
	default:
		a.message = j.retain(e.Message)
	}
	if body.id != 0 {
		body.copies++
		j.bodies[e.Message] = body
	}
	a.id, a.body = j.NextID(), body.id
	j.pending.add(a)
	j.scheduleLocked()
	return a.id
}

func (j *Journal) retain(p *message.Packed) *message.Packed {
	j.env.Retain(p)
	return p
}

func (j *Journal) release(adds []addition) {
	for i := range adds {
		if p := adds[i].message; p != nil {
			j.env.Release(p)
		}
	}
}

// Remove notes that a message has gone. moved is true if a record that was added
// before takes its place, and so has to be written first.
func (j *Journal) Remove(e backlog.Entry, moved bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	early := !moved && j.Err() != nil
	j.pending.delete(j.change(store.Messages, e.Sequence, nil), early, j.env.Release)
	j.deleteReturnsLocked(e.Sequence)
	if body, known := j.bodies[e.Message]; known {
		body.moved = body.moved || moved
		body.copies--
		if body.copies > 0 {
			j.bodies[e.Message] = body
		} else {
			delete(j.bodies, e.Message)
			j.pending.delete(j.change(store.Bodies, body.id, nil), early && !body.moved, j.env.Release)
		}
	}
	j.scheduleLocked()
}

// Requeued notes that a queue which counts deliveries has taken a message back.
// If that gave it another Sequence it is at the back, and otherwise at the front,
// behind those that came back before it.
func (j *Journal) Requeued(before, e backlog.Entry) {
	if e.Sequence == before.Sequence {
		j.setReturns(e.Sequence, returns{count: uint64(e.Requeues), turn: j.NextID()})
		return
	}
	j.setReturns(e.Sequence, returns{count: uint64(e.Requeues)})
	j.Remove(before, true)
}

// MarkDead notes that a stored message has died, and is held until its
// dead-letter target takes it. [Journal.Load] gives the reason back. The reason 0
// clears the mark, and so do Requeued and Remove.
func (j *Journal) MarkDead(e backlog.Entry, reason uint8) {
	r := returns{count: uint64(e.Requeues), deadReason: uint64(reason)}
	if r.count > 0 {
		r.turn = j.NextID()
	}
	j.setReturns(e.Sequence, r)
}

func (j *Journal) setReturns(id ID, r returns) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	if r == (returns{}) {
		j.deleteReturnsLocked(id)
	} else {
		j.hasReturns[id] = struct{}{}
		j.pending.changeReturns(j.change(store.Returns, id, r.encode()))
	}
	j.scheduleLocked()
}

func (j *Journal) deleteReturnsLocked(id ID) {
	if _, has := j.hasReturns[id]; has {
		delete(j.hasReturns, id)
		j.pending.changeReturns(j.change(store.Returns, id, nil))
	}
}
