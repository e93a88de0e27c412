package warren

import (
	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/rabbit"
	"github.com/warren/warren/internal/store"
)

// Store keeps what survives a restart on a disk, so that it outlives the process
// too. Package boltstore provides one; its methods are not for others to call or
// implement.
type Store = store.Store

// recordID names something in the store. 0 means not stored.
type recordID = journal.ID

func (b *Broker) newJournal(s Store) *journal.Journal {
	return journal.New(journal.Env{
		Store: s, Clock: &b.clock, Logger: b.logger, ErrClosed: errBrokerClosed,
		Retain:  b.memory.Retain,
		Release: b.memory.Release,
		AfterWrite: func() bool {
			b.pageOut()
			return b.checkDisk()
		},
		WriteError: func(err error) error {
			return refusal(rabbit.InternalError, ErrStore, "the store cannot be written: %v", err).and(err)
		},
		UnsavedError: func(err error) error {
			return refusal(rabbit.InternalError, ErrUnconfirmed, "not saved, though it has taken effect: %s", textOf(err)).and(err)
		},
	})
}

// stores reports whether the queue's copy of a message belongs on the disk. The sequence
// number of such a copy is the id of its record.
func (q *Queue) stores(flags message.Flags) bool { return q.storedAs != 0 && q.keeps(flags) }

// store gives e, whose message has those flags, a sequence number that sorts with the
// ids of the records, and a record in that lane if it belongs on the disk.
func (q *Queue) store(e backlog.Entry, flags message.Flags, lane uint16) backlog.Entry {
	j := q.vhost.broker.journal
	if !q.keeps(flags) {
		e.Sequence = j.NextID()
		return e
	}
	e.StoredIn = lane
	e.Sequence = j.Add(q.storedAs, e)
	q.paging.lastStored.Store(e.Sequence)
	return e
}

// storedCopies counts the copies of a message that are to go on the disk.
func (r *route) storedCopies(flags message.Flags) int {
	count := len(r.delayers)
	for _, q := range r.queues {
		if q.stores(flags) {
			count++
		}
	}
	return count
}
