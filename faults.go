package warren

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/rabbit"
)

// Faults makes a broker misbehave, on purpose, in ways that RabbitMQ may. It is
// for tests, and is safe for concurrent use.
type Faults struct {
	broker   *Broker
	armed    atomic.Bool // there is something to do to a publish
	injector atomic.Pointer[injector]

	mu           sync.Mutex
	refusals     int
	withholdings []*withholding
}

// withholding withholds the outcomes of some publishes until it is released.
type withholding struct {
	remaining int
	released  chan struct{}
}

// Faults returns the means to make the broker misbehave in a test.
func (b *Broker) Faults() *Faults { return &b.faults }

// Block stops all publishers as if memory had run out, until unblock is called.
func (f *Faults) Block(reason string) (unblock func()) {
	return f.broker.memory.Block(cmp.Or(reason, "blocked on purpose"))
}

// NackNext makes the next n publishes whose outcome is reported fail with
// [ErrRefused], which is a nack over AMQP. No queue gets them.
func (f *Faults) NackNext(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refusals += max(n, 0)
	f.armLocked()
}

// WithholdConfirms lets the next n publishes whose outcome is reported reach their
// queues, but holds back their outcomes, and all later ones of the same
// channels, until release is called.
func (f *Faults) WithholdConfirms(n int) (release func()) {
	h := &withholding{remaining: n, released: make(chan struct{})}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.withholdings = append(f.withholdings, h)
	f.armLocked()
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.releaseLocked(h)
	}
}

func (f *Faults) releaseLocked(h *withholding) {
	if i := slices.Index(f.withholdings, h); i >= 0 {
		f.withholdings = slices.Delete(f.withholdings, i, i+1)
		close(h.released)
	}
	f.armLocked()
}

// Clear lifts all that Block, NackNext and WithholdConfirms have set.
func (f *Faults) Clear() {
	f.broker.memory.UnblockAll()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refusals = 0
	for len(f.withholdings) > 0 {
		f.releaseLocked(f.withholdings[0])
	}
	f.armLocked()
}

func (f *Faults) armLocked() {
	f.armed.Store(f.refusals > 0 || len(f.withholdings) > 0 || f.injector.Load() != nil)
}

var errRefusedOnPurpose error = refusal(rabbit.InternalError, ErrRefused, "the publish was refused on purpose")

// apply returns what the faults do to one publish.
func (f *Faults) apply(p *publication, from *Connection, confirmed bool) outcome {
	if o := f.injectInto(p, from, confirmed); o != (outcome{}) || !confirmed {
		return o
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refusals > 0 {
		f.refusals--
		f.armLocked()
		return outcome{err: errRefusedOnPurpose}
	}
	for _, h := range f.withholdings {
		if h.remaining > 0 {
			h.remaining--
			return outcome{withheld: h.released}
		}
	}
	return outcome{}
}

// Redeliver requeues the unacked messages of q without telling its consumers, as a
// change of leader does, and returns how many. On a channel, settling the old deliveries
// then has no effect.
func (f *Faults) Redeliver(q *Queue) int {
	if q == nil {
		return 0
	}
	q.mu.Lock()
	defer q.unlock()
	q.ackAllMarkedLocked()
	count := q.consumers.unacked
	for u := range q.consumers.unackedSets.all {
		if !u.autoAck {
			u.requeueAllLocked(nil)
		}
	}
	q.rebalanceLocked()
	return count
}

// CancelConsumer ends the consumers of q that have the tag, or all of them if it
// is empty, as the loss of a queue's node does. It returns how many.
func (f *Faults) CancelConsumer(q *Queue, tag string) int {
	if q == nil {
		return 0
	}
	return q.cancelOnPurpose(func(c *Consumer) bool { return cmp.Or(tag, c.tag) == c.tag })
}

func (q *Queue) cancelOnPurpose(wanted func(*Consumer) bool) int {
	var chosen []*Consumer
	q.mu.Lock()
	for u := range q.consumers.unackedSets.all {
		if c := u.consumer; c != nil && !c.stopping && wanted(c) {
			chosen = append(chosen, c)
		}
	}
	q.mu.Unlock()
	for _, c := range chosen {
		c.stop(refusal(rabbit.InternalError, ErrClosed, "the broker cancelled consumer '%s' of %s on purpose", c.tag, q.resource()), false)
	}
	return len(chosen)
}
