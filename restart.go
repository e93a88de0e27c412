package warren

var errRestarted error = refusal(codeConnectionForced, ErrClosed, shutdownText).and(ErrRestarted)

// Restart does to the broker what stopping and starting does to RabbitMQ 4.2.
//
// Connections and consumers end with [ErrRestarted], and what they held is
// requeued and can no longer be settled. Queues that are not durable go, and so
// do messages that are not [Persistent], except in quorum queues. Everything
// else stays, and its handles stay valid.
func (b *Broker) Restart() error {
	if b.closed.Load() {
		return errBrokerClosed
	}
	b.stopping.Add(1)
	defer b.stopping.Add(-1)
	closeConnections(b.Connections(), errRestarted)
	for q := range b.queues {
		q.restart()
	}
	for v := range b.vhosts.All() {
		for x := range v.exchanges.All() {
			if x.delayer != nil {
				x.delayer.discard(ReasonRestart, func(p *parcel) bool { return !x.keeps(p) })
			}
		}
	}
	return nil
}

// keeps decides which messages outlive the broker's process, real or pretended.
func (q *Queue) keeps(p *parcel) bool    { return q.durable && (p.has(persistentFlag) || q.quorum) }
func (x *Exchange) keeps(p *parcel) bool { return p.has(persistentFlag) }

func (q *Queue) restart() {
	q.mu.Lock()
	q.waiters.failAll(errRestarted)
	for h := range q.holders.all {
		if c := h.consumer; c != nil && q.singleActive && c != q.active {
			c.stopLocked(errRestarted, false) // or it would take over from the active one
		}
	}
	for h := range q.holders.all {
		if h.consumer != nil {
			h.consumer.serve(false) // or one's messages would pass to the next
		}
	}
	pending := q.evictLocked(errRestarted)
	q.unlock()
	for _, done := range pending {
		<-done
	}

	q.mu.Lock()
	waiting := make([]entry, q.length)
	for i := range waiting {
		waiting[i] = q.popLocked()
	}
	for _, e := range waiting {
		if q.keeps(e.parcel) {
			q.restoreLocked(e)
		} else {
			q.discardLocked(e, ReasonRestart)
		}
	}
	q.touchLocked()
	q.dispatchLocked()
	q.unlock()
	if !q.durable {
		q.drop(nil)
	}
}

// restoreLocked puts back, in their order, the messages that survive a restart.
func (q *Queue) restoreLocked(e entry) {
	if e.returns > 0 && q.quorum {
		q.ready.requeue(e)
	} else {
		q.ready.push(e)
	}
	q.enteredLocked(e)
}
