package warren

import (
	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/message"
)

var errRestarted error = refusal(codeConnectionForced, ErrClosed, shutdownText).and(ErrRestarted)

// Restart does to the broker what stopping and starting does to RabbitMQ 4.2.
//
// Connections and consumers end with [ErrRestarted], and what they held is
// requeued and can no longer be settled. Queues that are not durable go, and so
// do messages that are not [Persistent], except in quorum queues and delaying
// exchanges. Everything else stays, and its handles stay valid.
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
	return nil
}

// These decide what outlives the broker's process, real or pretended. Whatever
// they do not name does.
func (q *Queue) survives() bool      { return q.durable }
func (d destination) survives() bool { return d.queue == nil || d.queue.survives() }
func (q *Queue) keeps(p *message.Packed) bool {
	return q.survives() && (p.Has(message.Persistent) || q.traits.KeepsTransient)
}

// evict ends the queue's consumers, and takes back what plain handles hold.
func (q *Queue) evict(cause error) {
	q.lock()
	q.waiters.failAll(cause)
	for h := range q.holders.all {
		if c := h.consumer; c != nil && q.singleActive && c != q.active {
			c.stopLocked(cause, false) // or it would take over from the active one
		}
	}
	for h := range q.holders.all {
		if h.consumer != nil {
			h.consumer.serve(false) // or one's messages would pass to the next
		}
	}
	pending := q.evictLocked(cause)
	q.unlock()
	for _, done := range pending {
		<-done
	}
}

func (q *Queue) restart() {
	q.evict(errRestarted)
	q.lock()
	if !q.traits.KeepsTransient { // which keeps them all
		q.sieveLocked()
	}
	q.touchLocked()
	q.dispatchLocked()
	q.unlock()
	if !q.survives() {
		q.drop(nil)
	}
}

func (q *Queue) sieveLocked() {
	waiting := make([]backlog.Entry, q.length)
	for i := range waiting {
		waiting[i] = q.popLocked()
	}
	for _, e := range waiting {
		if q.keeps(e.Message) {
			q.ready.push(e)
			q.enteredLocked(e)
		} else {
			q.discardLocked(e, ReasonRestart)
		}
	}
}
