package journal

import (
	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/store"
)

// Add notes that owner, a queue or a delaying exchange, has taken a message into the
// lane e.StoredIn. It returns the record's id, which is the entry's Sequence in later calls.
func (j *Journal) Add(owner ID, e backlog.Entry) ID {
	j.mu.Lock()
	defer j.mu.Unlock()
	e.Sequence = j.NextID()
	if !j.closed {
		j.env.Retain(e.Message)
		j.pending.add(addition{e, owner})
		j.scheduleLocked()
	}
	return e.Sequence
}

func (j *Journal) release(adds []addition) {
	for i := range adds {
		if p := adds[i].Message; p != nil {
			j.env.Release(p)
		}
	}
}

// Remove notes that a message has gone. moved is true if a record that was added
// before takes its place, and so has to be written first.
func (j *Journal) Remove(owner ID, e backlog.Entry, moved bool) {
	j.remove(messageChange(owner, e), moved)
}

// RemoveRun notes that all the messages of a run have gone. moved is true if it may
// span one that has moved.
func (j *Journal) RemoveRun(owner ID, r backlog.Run, moved bool) {
	j.remove(rangeDelete(owner, r), moved)
}

// Removal returns a function that does as Remove for a message that has moved, and
// does not keep the message alive until then.
func (j *Journal) Removal(owner ID, e backlog.Entry) func() {
	c := messageChange(owner, e)
	return func() { j.remove(c, true) }
}

func (j *Journal) remove(c store.Change, moved bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	j.pending.delete(j.noted(c), !moved && j.Err() != nil, j.env.Release)
	j.deleteReturnsLocked(c.Key)
	j.scheduleLocked()
}

// Requeued notes that a queue which counts deliveries has taken a message back.
// If that gave it another Sequence it is at the back, and otherwise at the front,
// behind those that came back before it.
func (j *Journal) Requeued(owner ID, before, e backlog.Entry) {
	if e.Sequence == before.Sequence {
		j.setReturns(owner, e, returns{count: uint64(e.Requeues), turn: j.NextID()})
	} else {
		j.Remove(owner, before, true) // the new record has the count
	}
}

// MarkDead notes that a stored message has died, and is held until its
// dead-letter target takes it. [Journal.Load] gives the reason back. The reason 0
// clears the mark, and so do Requeued and Remove.
func (j *Journal) MarkDead(owner ID, e backlog.Entry, reason uint8) {
	r := returns{count: uint64(e.Requeues), deadReason: uint64(reason)}
	if r.count > 0 {
		r.turn = j.NextID()
	}
	j.setReturns(owner, e, r)
}

func (j *Journal) setReturns(owner ID, e backlog.Entry, r returns) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	if r == (returns{}) {
		j.deleteReturnsLocked(e.Sequence)
	} else {
		r.lane = store.Lane{Owner: owner, Number: e.StoredIn}
		j.hasReturns[e.Sequence] = struct{}{}
		j.pending.changeReturns(j.noted(store.Change{Table: store.Returns, Key: e.Sequence, Head: r.encode()}))
	}
	j.scheduleLocked()
}

func (j *Journal) deleteReturnsLocked(id ID) {
	if _, has := j.hasReturns[id]; has {
		delete(j.hasReturns, id)
		j.pending.changeReturns(j.noted(store.Change{Table: store.Returns, Key: id}))
	}
}
