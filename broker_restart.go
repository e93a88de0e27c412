package warren

import (
	"errors"
	"sync/atomic"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/rabbit"
)

var errRestarted error = refusal(rabbit.ConnectionForced, ErrClosed, shutdownText).and(ErrRestarted)

// Restart does to the broker what stopping and starting does to RabbitMQ 4.2.
//
// Connections and consumers end with [ErrRestarted], and what they held is
// requeued and can no longer be settled. Queues that are not durable go, and so
// do messages that are not persistent (see [Message.DeliveryMode]), except in quorum
// queues, streams and delaying exchanges. Everything else stays, and its handles stay
// valid.
func (b *Broker) Restart() error {
	if b.closed.Load() {
		return errBrokerClosed
	}
	b.restarts.begun.Add(1)
	defer b.restarts.ended.Add(1)
	closeConnections(b.Connections(), errRestarted)
	for q := range b.queues {
		q.evict(errRestarted)
		q.restart()
	}
	return nil
}

// restartCount is for a bus. A restart takes one queue after another, so a consumer that
// starts meanwhile may outlive it, while those that the bus started with it do not.
type restartCount struct{ begun, ended atomic.Uint64 }

// watch returns a test for whether a restart is under way now, or has begun since.
func (c *restartCount) watch() (restarted func() bool) {
	ended := c.ended.Load()
	return func() bool { return c.begun.Load() != ended }
}

// isShutdown reports whether a consumer ended because its server or broker is closing.
func isShutdown(cause error) bool { return cause == errShutdown || cause == errBrokerClosed } //nolint:errorlint // they are never wrapped

// outlastsConsumer reports whether an auto-delete queue stays when its last consumer
// ends for that cause. A restart or a Close deals with the queue itself.
func (q *Queue) outlastsConsumer(cause error) bool {
	stopping := errors.Is(cause, ErrRestarted) || q.vhost.broker.closed.Load()
	return stopping && !q.forReplies || q.survives() && isShutdown(cause)
}

// These decide what outlives the broker's process, real or pretended. Whatever
// they do not name does.
func (q *Queue) survives() bool      { return q.durable }
func (d destination) survives() bool { return d.queue == nil || d.queue.survives() }
func (q *Queue) keeps(flags message.Flags) bool {
	return q.survives() && (flags.Has(message.Persistent) || q.traits.KeepsTransient)
}

// evict ends the queue's consumers, and takes back what plain handles hold.
func (q *Queue) evict(cause error) {
	q.mu.Lock()
	q.consumers.waiters.failAll(cause)
	for u := range q.consumers.unackedSets.all {
		if c := u.consumer; c != nil && q.singleActive && c != q.consumers.active {
			c.stopLocked(cause, false) // or it would take over from the active one
		}
	}
	for u := range q.consumers.unackedSets.all {
		if u.consumer != nil {
			u.consumer.serve(false) // or one's messages would pass to the next
		}
	}
	pending := q.evictLocked(cause)
	q.unlock()
	for _, done := range pending {
		<-done
	}
}

func (q *Queue) restart() {
	q.lockBothEnds()
	if !q.traits.KeepsTransient {
		q.discardTransientLocked()
	}
	q.retryDeadLettersLocked()
	q.touchLocked()
	q.dispatchLocked()
	q.unlock()
	if !q.survives() {
		q.drop(nil)
	}
}

func (q *Queue) discardTransientLocked() {
	cursor := q.ready.Cursor()
	cursor.InMemory = true // what is on the disk is kept
	for e, _, ok := cursor.Take(); ok; e, _, ok = cursor.Take() {
		if q.keeps(e.Message.Flags) {
			cursor.PutBack(e)
		} else {
			q.discardLocked(e, ReasonRestart)
		}
	}
}
