package warren

import (
	"math"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

// restoreDelayed sees to it that a system clock which has been set back lengthens no
// delay, even that of a record of format 1.
func (r *recovery) restoreDelayed(d *delayer, s journal.Stored) {
	s.Deadline = min(s.Deadline, r.startedAt.Add(delayOf(s.Message.Properties())))
	d.addLocked(s.Entry)
}

func (r *recovery) ownerFor(q *Queue) journal.Owner {
	return journal.Owner{
		Restore:    func(s journal.Stored) { r.restoreQueued(q, s) },
		RestoreRun: func(run backlog.Run) { r.restoreRun(q, run) },
		HasLane:    q.ready.HasStoredLane,
		Sort: func(e backlog.Entry, atBack bool) (uint16, clock.Instant) {
			contents := e.Message.Unpack()
			lane := q.ready.StoredLane(&contents)
			if atBack {
				lane = q.ready.StoredLane(nil)
			}
			return lane, r.latestDeadline(q, e.Message)
		},
	}
}

func (r *recovery) restoreQueued(q *Queue, s journal.Stored) {
	e := s.Entry
	q.counters.Enqueued++
	q.paging.lastStored.Store(max(q.paging.lastStored.Load(), e.Sequence))
	switch {
	case s.DeadReason != 0:
		q.ready.Adopt(e)
		q.addDeadLetterLocked(e, Reason(s.DeadReason))
	case s.Turn != 0:
		q.ready.Adopt(e)
		insert(&r.requeues, s.Turn, requeued{q, e})
	default:
		q.ready.Restore(e, s.Pinned)
	}
	if q.stream != nil {
		q.stream.next = offsetOf(e.Message) + 1
		q.stream.grow(1, int64(e.Message.Size()), e.Deadline, q.segmentSizeLocked())
	}
}

func (r *recovery) restoreRun(q *Queue, run backlog.Run) {
	q.counters.Enqueued += uint64(run.Count)
	q.paging.lastStored.Store(max(q.paging.lastStored.Load(), run.Last))
	if q.stream != nil {
		run.LastDeadline = min(run.LastDeadline, r.startedAt+1) // nothing arrived in the future
		q.stream.grow(run.Count, run.Bytes, run.LastDeadline, q.segmentSizeLocked())
		insert(&r.lastRuns, q, run)
	}
	q.ready.RestoreRun(run)
}

// findOffsets reads the end of each stream, for the offset of its next message.
func (r *recovery) findOffsets(j *journal.Journal) error {
	for q, run := range r.lastRuns {
		page, err := j.Read(q.storedAs, run, math.MaxInt64)
		if err != nil {
			return err
		}
		if len(page.Entries) == 0 {
			return errRunMissing
		}
		q.stream.next = offsetOf(page.Entries[len(page.Entries)-1].Message) + 1
	}
	return nil
}

// latestDeadline is for a record of format 1, which does not say how long it had
// left. It goes by the TTLs that cannot have changed since, so not by a policy's.
func (r *recovery) latestDeadline(q *Queue, p *message.Packed) (latest clock.Instant) {
	if ttl, ok := q.args.Get("x-message-ttl").Int(); ok {
		latest = r.startedAt.Add(clock.Duration(ttl))
	}
	if ttl := expirationOf(p.Properties()); ttl != clock.Never {
		latest = clock.Earlier(latest, r.startedAt.Add(ttl))
	}
	return latest
}
