package warren

import (
	"cmp"
	"time"

	"github.com/google/btree"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
)

// retries are the requeued messages that a delayed retry holds back. They are
// neither ready nor unacked. To the store they are requeued already, so the next
// broker that opens it finds them ready.
type retries struct {
	waiting *btree.BTreeG[retry]
	ever    uint64
	alarm   clock.Alarm
}

type retry struct {
	backlog.Entry
	due    clock.Instant
	serial uint64
}

func (r retry) before(other retry) bool {
	return cmp.Or(cmp.Compare(r.due, other.due), cmp.Compare(r.serial, other.serial)) < 0
}

func (r *retries) len() int {
	if r == nil {
		return 0
	}
	return r.waiting.Len()
}

// delay returns how long a message waits that has failed so often, or 0.
func (r delayedRetry) delay(isFailure bool, failures uint32) time.Duration {
	switch steps := time.Duration(max(failures, 1)); {
	case isFailure && !r.failed, !isFailure && !r.returned:
		return 0
	case steps > r.most/r.least:
		return r.most
	default:
		return steps * r.least
	}
}

func (q *Queue) delayRetryLocked(e backlog.Entry, delay time.Duration) {
	if q.timers.retries == nil {
		const degree = 16
		q.timers.retries = &retries{waiting: btree.NewG(degree, retry.before)}
	}
	r, b := q.timers.retries, q.vhost.broker
	due := b.now().Add(delay)
	r.ever++
	r.waiting.ReplaceOrInsert(retry{q.ready.Detach(e), due, r.ever})
	r.alarm.Set(&b.clock, due, q.retryDue)
}

func (q *Queue) retryDue() {
	q.lockBothEnds()
	defer q.unlock()
	q.releaseRetriesLocked(false)
	q.rebalanceLocked()
}

// releaseRetriesLocked makes those that are due ready, or all. The tail must be closed.
func (q *Queue) releaseRetriesLocked(all bool) {
	r, b := q.timers.retries, q.vhost.broker
	if r == nil {
		return
	}
	r.alarm.Clear()
	for now := b.now(); r.waiting.Len() > 0; r.waiting.DeleteMin() {
		next, _ := r.waiting.Min()
		if !all && !next.due.Passed(now) {
			r.alarm.Set(&b.clock, next.due, q.retryDue)
			return
		}
		q.ready.Requeue(next.Entry)
		q.watchLocked(next.Deadline)
	}
	q.timers.retries = nil
}
