package warren

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/queuetype"
)

// Queue holds messages until they are consumed and settled. It is safe for
// concurrent use. Once it is deleted, its methods give [ErrNotFound].
//
// A queue has no goroutine: whoever publishes or settles does the dispatch.
type Queue struct {
	// mu is the lock of the queue's head, and guards all that has no other comment.
	// While messages are waiting, publishers append at the tail without it: see
	// queue_dispatch.go. There are two ways to take it:
	//
	//   - mu.Lock is enough to settle, dispatch and change the consumers.
	//   - lockBothEnds also closes the tail, so that the backlog is all there is
	//     and the settings may change.
	//
	// A change can leave work that needs other locks. So there are three ways to let go:
	//
	//   - unlock then does that work.
	//   - unlockInto adds it to a list, for a caller that has more to do first.
	//   - mu.Unlock is for a caller that has changed nothing.
	mu              sync.Mutex
	hasDeferredWork bool
	autoDeleteDue   bool   // an auto-delete queue has lost its last consumer
	refusing        bool   // a queue with a soft limit has gone over it
	mayHaveMarks    bool   // see consumer_take.go
	endReason       Reason // for the messages of a queue that is gone
	maxPriority     uint8  // 0 unless it is a classic queue with priorities; never changes
	ready           backlog.Backlog
	consumers       consumerSet
	counters        queueCounters
	deadLetters     *deadLetters // made on first use
	timers          queueTimers
	drained         chan struct{} // closed to wake Drain

	// Publishers read the rest, so it is apart from what each ack writes.
	stream   *stream                      // nil for any other type
	tail     atomic.Pointer[backlog.Tail] // nil or closed unless messages are waiting
	settings *settings                    // changes only under lockBothEnds
	gone     tombstone
	storedAs recordID     // never changes, and neither do the next five
	paging   *queuePaging // nil unless it is stored
	alone    [1]*Queue    // the route that has only this queue
	vhost    *VirtualHost
	name     string
	queueSpec

	// Guarded by vhost.mu.
	incoming               bindings
	policy, operatorPolicy *policy
}

func newQueue(v *VirtualHost, name string, spec queueSpec) *Queue {
	q := &Queue{vhost: v, name: name, queueSpec: spec, settings: &defaultSettings}
	q.alone[0] = q
	if v.broker.options.Store != nil && q.survives() {
		q.paging = new(queuePaging)
	}
	if spec.traits.Retains {
		q.stream = new(stream)
	}
	order := backlog.Order{TwoPriorities: spec.traits.TwoPriorities}
	if order.TwoPriorities && v.broker.release.StrictPriorities {
		order = backlog.Strict
	}
	if highest, ok := spec.args.Get(queuetype.MaxPriority.Name).Int(); ok {
		q.maxPriority = uint8(max(highest, 1)) // RabbitMQ reads 0 as 1
		order.MaxPriority = q.maxPriority
	}
	q.ready.Init(v.broker.memory, order)
	return q
}

func (v *VirtualHost) addQueueLocked(name string, spec queueSpec) (*Queue, error) {
	q := newQueue(v, name, spec)
	if err := spec.owner.adopt(q); err != nil {
		return nil, err
	}
	if q.survives() {
		v.broker.save(&q.storedAs, q)
	}
	q.choosePoliciesLocked()
	v.broker.memory.AddAccounts(1)
	v.queues.Set(name, q)
	v.broker.totals.traffic.queuesCreated.Add(1)
	q.announce("queue declared")
	return q, nil
}

// Name returns the queue's name.
func (q *Queue) Name() string { return q.name }

func (q *Queue) resource() resource { return q.vhost.queueNamed(q.name) }

func (q *Queue) announce(change string) {
	if !q.forReplies {
		q.vhost.announce(Event{Change: change, Queue: q.name})
	}
}

// usable refuses to hand out messages from the moment that the broker begins to
// close, as its store may not hear of their acks.
func (q *Queue) usable() error {
	if err := q.gone.err(); err != nil || !q.vhost.broker.closed.Load() {
		return err
	}
	return errBrokerClosed
}

// configure puts new settings in force. Messages keep the deadlines they have. The
// caller holds the virtual host's lock, and afterwards calls its runDeferredWork.
func (q *Queue) configure(s *settings) {
	q.lockBothEnds()
	defer q.unlockInto(&q.vhost.deferred)
	q.settings = s
	q.touchLocked()
	q.retryDeadLettersLocked()
	if q.stream != nil {
		q.retainLocked()
	}
	q.rebalanceLocked()
}

// Purge discards the ready messages, and returns how many there were. Unacked
// ones are not affected. For a [Stream] it returns [ErrNotImplemented].
func (q *Queue) Purge() (int, error) {
	count, err := q.purge()
	if err == nil && q.storedAs != 0 {
		err = q.vhost.broker.journal.Flush().Wait()
	}
	return count, err
}

func (q *Queue) purge() (int, error) {
	q.lockBothEnds()
	defer q.unlock()
	if err := q.gone.err(); err != nil {
		return 0, err
	}
	if q.stream != nil {
		return 0, q.notForStreams("queue.purge")
	}
	defer q.ready.ResetTurns()
	return q.discardReadyLocked(ReasonPurged), nil
}

func (q *Queue) discardReadyLocked(reason Reason) int {
	q.releaseRetriesLocked(true)
	count := q.ready.Len()
	// A Replay may have a message from between two runs in hand.
	join := len(q.replayTurnLocked()) == 0
	q.ready.DropRuns(join, func(run backlog.Run) {
		if join && !run.IsSingle() { // all the rest of the lane goes too, so the store need not read its end
			run.Last = q.vhost.broker.journal.NextID()
		}
		q.discardRunLocked(run, reason)
	})
	for range q.ready.Len() {
		q.discardLocked(q.ready.Pop(), reason)
	}
	q.timers.messageExpiry.Clear()
	q.resumeBelowLowWaterLocked()
	return count
}

// Delete removes the queue with its bindings and messages, ends its consumers,
// and returns how many messages were ready. Options may be nil.
func (q *Queue) Delete(options *DeleteOptions) (ready int, err error) {
	if q.survives() {
		defer q.vhost.broker.journal.AwaitDefinitions(&err)
	}
	o := orZero(options)
	return q.deleteIf(func() error {
		switch {
		case q.traits.NoConditionalDelete && o.IfUnused:
			return q.noConditionalDelete("if-unused")
		case q.traits.NoConditionalDelete && o.IfEmpty:
			return q.noConditionalDelete("if-empty")
		case o.IfEmpty && q.ready.Len() > 0:
			return conflict("%s not empty", q.resource())
		case o.IfUnused && q.consumers.count > 0:
			return conflict("%s in use", q.resource())
		}
		return nil
	})
}

func (q *Queue) noConditionalDelete(flag string) error {
	return notImplemented("cannot delete %s. queue.delete operations with %s flag set are not supported by quorum queues", q.resource(), flag)
}

// deleteIf deletes the queue unless check, which runs under its lock, returns an error.
func (q *Queue) deleteIf(check func() error) (int, error) {
	v := q.vhost
	var later workList
	defer later.run()
	v.mu.Lock()
	defer v.mu.Unlock()
	q.lockBothEnds()
	if err := cmp.Or(q.gone.err(), check()); err != nil {
		q.mu.Unlock()
		return 0, err
	}
	v.broker.journal.DeleteDefinition(q.storedAs)
	count := q.shutLocked(notFound(q.resource()), ReasonQueueDeleted)
	q.unlockInto(&later)
	v.queues.Delete(q.name)
	v.broker.totals.traffic.queuesDeleted.Add(1)
	q.incoming.removeAllLocked()
	q.owner.disown(q)
	q.announce("queue deleted")
	return count, nil
}

// drop is the broker's own delete. It does nothing if the queue is gone, or if
// unwanted, which may be nil and runs under the queue's lock, returns false.
func (q *Queue) drop(unwanted func() bool) {
	_, _ = q.deleteIf(func() error {
		if unwanted != nil && !unwanted() {
			return ErrConflict
		}
		return nil
	})
}

// shutLocked ends the queue, and returns how many messages were ready.
func (q *Queue) shutLocked(cause error, reason Reason) int {
	// Cancel promises that what was delivered can still be settled, even if it
	// takes an auto-delete queue with it.
	spareUnacked := q.autoDelete && q.consumers.ever > 0 && q.consumers.count == 0 && reason == ReasonQueueDeleted
	q.gone.set(cause)
	q.endReason, q.hasDeferredWork = reason, true
	count := q.discardReadyLocked(reason)
	q.discardDeadLettersLocked()
	if q.stream != nil {
		q.shutStreamLocked()
	}
	q.timers.queueExpiry.Clear()
	if q.paging != nil {
		q.paging.retry.Clear()
	}
	q.consumers.waiters.failAll(cause)
	if !spareUnacked {
		q.evictLocked(cause)
	}
	q.vhost.broker.memory.AddAccounts(-1)
	return count
}

// evictLocked ends the consumers and takes back what plain handles hold. What a
// channel holds comes back when the channel settles it.
func (q *Queue) evictLocked(cause error) (pending []<-chan struct{}) {
	for u := range q.consumers.unackedSets.all {
		switch {
		case u.consumer != nil:
			if done := u.consumer.stopLocked(cause, u.channel == nil); done != nil {
				pending = append(pending, done)
			}
		case u.channel == nil:
			u.ended, q.consumers.gets = true, nil
			u.revoked.set(cause)
			u.requeueAllLocked(nil)
			q.rebalanceLocked()
		}
	}
	return pending
}

func (q *Queue) lockBothEnds() {
	q.mu.Lock()
	q.closeTailLocked()
}

func (q *Queue) unlock() {
	if !q.hasDeferredWork {
		q.mu.Unlock()
		return
	}
	q.unlockAndWork()
}

func (q *Queue) unlockAndWork() {
	var later workList
	q.unlockInto(&later)
	later.run()
}

func (q *Queue) unlockInto(later *workList) {
	defer q.mu.Unlock()
	if !q.hasDeferredWork {
		return
	}
	if q.drained != nil && !q.busyLocked() {
		wake(&q.drained)
	}
	gone := q.gone.err() != nil
	if gone {
		q.vhost.addToTotals(&q.counters)
	}
	work := deferredWork{queue: q, autoDelete: q.autoDeleteDue}
	if s := q.stream; s != nil {
		work.warnOfGrowth, s.toWarn = s.toWarn, false
	}
	work.deadLetters, work.routedByOther = q.claimDeadLettersLocked()
	if work != (deferredWork{queue: q}) {
		*later = append(*later, work)
	}
	q.hasDeferredWork, q.autoDeleteDue = gone || q.drained != nil, false
}
