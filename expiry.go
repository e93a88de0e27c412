package warren

import (
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
)

// deadlineLocked returns when p, entering the queue now, will expire. The queue
// or the message has a TTL.
func (q *Queue) deadlineLocked(p *message.Packed) clock.Instant {
	ttl := min(uint64(q.settings.ttl), uint64(expirationOf(p.Properties()))) // as unsigned, never is the longest
	return q.vhost.broker.now().Add(time.Duration(ttl))
}

func (q *Queue) watchLocked(deadline clock.Instant) {
	if !q.expiry.Covers(deadline) {
		q.expiry.Set(&q.vhost.broker.clock, deadline, q.expire)
	}
}

// expire runs when a message's deadline may have come. As in RabbitMQ, only
// those at the head go: one behind a live message waits its turn.
func (q *Queue) expire() {
	q.lock()
	defer q.unlock()
	q.expireLocked()
}

func (q *Queue) expireLocked() {
	q.expiry.Clear()
	if lanes, ok := q.ready.(*priorityLanes); ok {
		q.watchLocked(lanes.expire(q.vhost.broker.now(), func(e backlog.Entry) {
			q.leftLocked(e)
			q.deadLetterLocked(e, ReasonExpired)
		}))
	}
	q.dispatchLocked()
}

func (q *Queue) touch() {
	q.lock()
	defer q.mu.Unlock()
	q.touchLocked()
}

// touchLocked notes a use of the queue, which puts off its own expiry.
func (q *Queue) touchLocked() {
	if q.settings.expires != clock.Never && q.gone.err() == nil {
		q.usedAt = q.vhost.broker.now()
		q.lease.Set(&q.vhost.broker.clock, q.usedAt.Add(q.settings.expires), q.endLease)
	}
}

func (q *Queue) endLease() {
	q.drop(func() bool {
		q.lease.Clear()
		if q.settings.expires == clock.Never || q.consumers > 0 || !q.waiters.empty() || q.gone.err() != nil {
			return false // the next touch starts a new lease
		}
		end := q.usedAt.Add(q.settings.expires)
		if end.Passed(q.vhost.broker.now()) {
			return true
		}
		q.lease.Set(&q.vhost.broker.clock, end, q.endLease)
		return false
	})
}
