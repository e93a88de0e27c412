package journal

import (
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// mostReads bounds the files that are open, and the buffers that are not yet counted.
const mostReads = 4

// Written returns an id up to which every message has been written, or has gone.
func (j *Journal) Written() ID { return j.written.Load() }

// Read brings back the start of a run: one message, and more until they fill that many
// bytes. The caller holds no lock. It returns the store's error, or a [*RecordError].
func (j *Journal) Read(owner ID, run backlog.Run, bytes int64) (page backlog.Page, err error) {
	j.reads <- struct{}{}
	defer func() { <-j.reads }()
	err = j.env.Store.Read(store.Lane{Owner: owner, Number: run.StoredIn}, run.First, run.Last, func(id ID, value []byte, tail string) error {
		page.Found++
		if page.Next.Sequence != 0 {
			return nil
		}
		head, contents, err := decodeMessage(id, value, tail)
		if err != nil {
			return err
		}
		e := backlog.Entry{Sequence: id, Deadline: j.deadlineOf(id, head)}
		e.Requeues, e.StoredIn = uint32(head.requeues), run.StoredIn
		if bytes <= 0 && page.Found > 1 {
			page.Next = e
			return nil
		}
		if id <= j.lastLoaded {
			contents.Flags |= message.Recovered
		}
		e.Message = contents.Pack()
		page.Entries, bytes = append(page.Entries, e), bytes-e.Bytes()
		return nil
	})
	return page, err
}

// deadlineOf sees to it that a system clock which has been set back makes no message
// wait longer than it was meant to in all.
func (j *Journal) deadlineOf(id ID, h messageHead) clock.Instant {
	if id > j.lastLoaded {
		return h.instant
	}
	deadline := j.openedAt.fromUnix(h.deadline)
	if h.timeLeft == 0 {
		return deadline
	}
	return clock.Earlier(deadline, j.openedAt.now.Add(time.Duration(h.timeLeft)))
}
