package warren

// enqueueLocked takes a copy of p, and reports false if the queue is full.
// Shared says that others store p too.
func (q *Queue) enqueueLocked(p *parcel, shared bool) bool {
	q.closeInboxLocked()
	s := q.settings
	refused := s.limited && q.refusesLocked(p)
	if refused && s.overflow != RejectPublishDLX {
		q.vhost.discard(p, q.name, ReasonRefused)
		return false
	}
	q.counters.Enqueued++
	q.charge(&q.vhost.broker.memory, p)
	e := entry{parcel: p}
	if s.ttl != never || p.has(expiresFlag) {
		e.deadline = q.deadlineLocked(p)
	}
	if e.sequence = q.nextSequenceLocked(e, shared); refused {
		q.deadLetterLocked(e, ReasonMaxLength)
		return false
	}
	// While messages are ready no consumer has room, so only an empty queue can
	// hand one straight on. A quorum queue counts turns, so it takes no short cut.
	if q.length == 0 && !q.quorum && q.offerLocked(e) {
		return true
	}
	q.ready.push(e)
	q.enteredLocked(e)
	if q.quorum && q.length == 1 && q.offerLocked(e) {
		q.popLocked()
	}
	if s.limited || e.deadline != 0 || q.expiry.at != 0 {
		q.rebalanceLocked()
	}
	q.openInboxLocked()
	return true
}

// nextSequenceLocked gives e the last place in the queue, on the disk too.
func (q *Queue) nextSequenceLocked(e entry, shared bool) uint64 {
	if q.storedAs != 0 {
		return q.storeLocked(e, shared)
	}
	q.sequence++
	return q.sequence
}

// enteredLocked and leftLocked keep the books of the backlog.
func (q *Queue) enteredLocked(e entry) {
	q.length++
	q.bodyBytes += int64(e.parcel.bodySize)
	if e.deadline != 0 {
		q.watchLocked(e.deadline)
	}
}

func (q *Queue) leftLocked(e entry) {
	q.length--
	q.bodyBytes -= int64(e.parcel.bodySize)
}

func (q *Queue) popLocked() entry {
	e := q.ready.pop()
	q.leftLocked(e)
	return e
}

// rebalanceLocked is dispatchLocked for when the backlog may have grown.
func (q *Queue) rebalanceLocked() {
	if q.settings.limited {
		if q.quorum {
			q.dispatchLocked() // it counts only what its consumers have no room for
		}
		q.trimLocked()
	}
	q.dispatchLocked()
}

// dispatchLocked hands ready messages to whoever has room, and expires those
// that come to the head too late. Every change to a queue ends with it.
func (q *Queue) dispatchLocked() {
	var now instant // read only if a TTL applies, and once
	for q.length > 0 || q.refillLocked() {
		e := q.ready.front()
		if e.deadline != 0 {
			if now == 0 {
				now = q.vhost.broker.now()
			}
			if e.deadline.passed(now) {
				q.deadLetterLocked(q.popLocked(), ReasonExpired)
				continue
			}
			q.watchLocked(e.deadline)
		}
		if !q.offerLocked(e) {
			break
		}
		q.popLocked()
	}
	if q.refusing {
		q.relentLocked()
	}
}

// offerLocked assigns e to whoever is next, and reports false if nobody has room.
func (q *Queue) offerLocked(e entry) bool {
	if !q.waiters.empty() {
		q.waiters.serve(q.getterLocked().holdLocked(e))
		return true
	}
	for c := q.rotation.first(); c != nil; c = q.rotation.first() {
		if c.acceptLocked(e) {
			if c.rank.advance(); q.quorum && c.held >= c.prefetch {
				c.leaveRotation() // a classic queue finds out only at its next turn
			}
			return true
		}
		c.leaveRotation()
	}
	return false
}

// retireLocked forgets a message that has left the queue for good. Moved says that
// another has taken it.
func (q *Queue) retireLocked(e entry, moved bool) {
	q.refund(&q.vhost.broker.memory, e.parcel)
	if q.stores(e.parcel) {
		q.vhost.broker.journal.remove(e, q.quorum, moved)
	}
}

func (q *Queue) discardLocked(e entry, reason Reason) {
	q.retireLocked(e, false)
	q.counters.Discarded++
	if reason != ReasonBrokerClosed || !q.stores(e.parcel) {
		q.vhost.discard(e.parcel, q.name, reason)
	}
}
