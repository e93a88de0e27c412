package warren

import "time"

// deadlineLocked returns when p, entering the queue now, will expire. The queue
// or the message has a TTL.
func (q *Queue) deadlineLocked(p *parcel) instant {
	ttl := min(uint64(q.settings.ttl), uint64(p.ttl())) // as unsigned, never is the longest
	return q.vhost.broker.now().add(time.Duration(ttl))
}

func (q *Queue) watchLocked(deadline instant) {
	if !q.expiry.covers(deadline) {
		q.expiry.set(q.vhost.broker, deadline, q.expire)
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
	q.expiry.clear()
	if lanes, ok := q.ready.(*priorityLanes); ok {
		q.watchLocked(lanes.expire(q.vhost.broker.now(), func(e entry) {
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
	if q.settings.expires != never && q.gone.err() == nil {
		q.usedAt = q.vhost.broker.now()
		q.lease.set(q.vhost.broker, q.usedAt.add(q.settings.expires), q.endLease)
	}
}

func (q *Queue) endLease() {
	q.drop(func() bool {
		q.lease.clear()
		if q.settings.expires == never || q.consumers > 0 || !q.waiters.empty() || q.gone.err() != nil {
			return false // the next touch starts a new lease
		}
		end := q.usedAt.add(q.settings.expires)
		if end.passed(q.vhost.broker.now()) {
			return true
		}
		q.lease.set(q.vhost.broker, end, q.endLease)
		return false
	})
}
