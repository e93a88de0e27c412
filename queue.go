package warren

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/backoff"
	"github.com/warren/warren/internal/clock"
)

// Queue holds messages until they are consumed and settled. It is safe for
// concurrent use. Once it is deleted, its methods give [ErrNotFound].
//
// A queue has no goroutine: whoever publishes or settles does the dispatch.
type Queue struct {
	mu        backoff.Mutex
	chores    bool // unlock has more to do than unlock
	settings  *settings
	ready     readyList
	length    int   // of ready
	bodyBytes int64 // in ready
	sequence  uint64
	storedAs  recordID // never changes
	rotation  rotation
	waiters   waiters
	unacked   int
	tab
	counters    Counters
	firstCopies uint64 // publishes of which this queue was the first to take a copy

	holders       holderList
	getter        *holder // of the deliveries from Get and Next
	consumers     int
	everConsumers uint64
	exclusive     *Consumer // the only one allowed
	active        *Consumer // the only one served, with singleActive
	orphaned      bool      // an auto-delete queue has lost its last consumer
	refusing      bool      // a quorum queue is over its limit
	endReason     Reason
	dead          []deadLetter
	dying         int // dead letters that are not yet in their next queues
	drained       chan struct{}
	expiry        clock.Alarm
	lease         clock.Alarm
	usedAt        clock.Instant
	absorbed      Counters // the part that is in the broker's totals

	burying sync.Mutex // keeps dead letters in order; taken before mu
	gone    tombstone
	inbox   atomic.Pointer[inbox] // nil while it is closed; set under mu

	vhost *VirtualHost
	name  string
	queueSpec

	// Guarded by vhost.mu.
	incoming               bindings
	policy, operatorPolicy *policy
}

func (v *VirtualHost) addQueueLocked(name string, spec queueSpec) (*Queue, error) {
	q := &Queue{vhost: v, name: name, queueSpec: spec, ready: newBacklog(spec)}
	if err := spec.owner.adopt(q); err != nil {
		return nil, err
	}
	if q.survives() {
		v.broker.save(&q.storedAs, q)
	}
	q.choosePoliciesLocked()
	v.broker.memory.countQueues(1)
	v.queues.Set(name, q)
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

// Purge discards the ready messages, and returns how many there were. Unacked
// ones are not affected.
func (q *Queue) Purge() (int, error) {
	count, err := q.purge()
	if err == nil && q.storedAs != 0 {
		err = q.vhost.broker.journal.Flush().Wait()
	}
	return count, err
}

func (q *Queue) purge() (int, error) {
	q.lock()
	defer q.unlock()
	if err := q.gone.err(); err != nil {
		return 0, err
	}
	count := q.discardReadyLocked(ReasonPurged)
	q.ready = newBacklog(q.queueSpec) // a quorum queue starts counting its turns afresh
	return count, nil
}

func (q *Queue) discardReadyLocked(reason Reason) int {
	count := q.length
	for q.length > 0 {
		q.discardLocked(q.popLocked(), reason)
	}
	q.expiry.Clear()
	q.relentLocked()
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
		case o.IfEmpty && q.length > 0:
			return conflict("%s not empty", q.resource())
		case o.IfUnused && q.consumers > 0:
			return conflict("%s in use", q.resource())
		}
		return nil
	})
}

// deleteIf deletes the queue unless check, which runs under its lock, objects.
func (q *Queue) deleteIf(check func() error) (int, error) {
	v := q.vhost
	v.mu.Lock()
	defer v.mu.Unlock()
	q.lock()
	if err := cmp.Or(q.gone.err(), check()); err != nil {
		q.mu.Unlock()
		return 0, err
	}
	v.broker.journal.DeleteDefinition(q.storedAs)
	count := q.shutLocked(notFound(q.resource()), ReasonQueueDeleted)
	q.unlock()
	v.queues.Delete(q.name)
	q.incoming.removeAllLocked()
	q.owner.disown(q)
	q.announce("queue deleted")
	return count, nil
}

// drop is the broker's own delete, which is content if the queue is gone or if
// unwanted, which runs under its lock, finds that it is wanted after all.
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
	spareHolders := q.autoDelete && q.everConsumers > 0 && q.consumers == 0 && reason == ReasonQueueDeleted
	q.gone.set(cause)
	q.endReason, q.chores = reason, true
	count := q.discardReadyLocked(reason)
	q.lease.Clear()
	q.waiters.failAll(cause)
	if !spareHolders {
		q.evictLocked(cause)
	}
	q.vhost.broker.memory.countQueues(-1)
	return count
}

// evictLocked ends the consumers and takes back what plain handles hold. What a
// channel holds comes back when the channel settles it.
func (q *Queue) evictLocked(cause error) (pending []<-chan struct{}) {
	for h := range q.holders.all {
		switch {
		case h.consumer != nil:
			if done := h.consumer.stopLocked(cause, h.channel == nil); done != nil {
				pending = append(pending, done)
			}
		case h.channel == nil:
			h.ended, h.revoked, q.getter = true, cause, nil
			h.releaseLocked(nil)
			q.rebalanceLocked()
		}
	}
	return pending
}

// unlock releases the queue's lock, and then does what the work under it left
// to be done without it.
func (q *Queue) unlock() {
	if !q.chores {
		q.mu.Unlock()
		return
	}
	q.unlockAndTidy()
}

func (q *Queue) unlockAndTidy() {
	orphaned := q.orphaned
	q.orphaned = false
	if q.unlockLeavingDead() {
		q.buryAll()
	}
	if orphaned {
		q.drop(func() bool { return q.consumers == 0 })
	}
}

// unlockLeavingDead is unlock for a caller that will itself bury the queue's
// dead letters, if it reports that there are any.
func (q *Queue) unlockLeavingDead() bool {
	if q.drained != nil && !q.busyLocked() {
		wake(&q.drained)
	}
	gone := q.gone.err() != nil
	if gone {
		q.release(&q.vhost.broker.memory, 0)
		q.vhost.broker.totals.absorbLocked(q)
	}
	q.chores = gone || q.drained != nil
	// The end of a queue waits for those that a timer is still burying.
	hasDead := len(q.dead) > 0 || gone && q.dying > 0
	q.mu.Unlock()
	return hasDead
}

// configure puts new settings in force. Messages keep the deadlines they have.
func (q *Queue) configure(s *settings) {
	q.lock()
	defer q.unlock()
	q.settings = s
	q.touchLocked()
	q.rebalanceLocked()
}
