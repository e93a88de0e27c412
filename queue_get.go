package warren

import (
	"cmp"
	"container/list"
	"context"
	"slices"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/rabbit"
)

// Get takes the next ready message, to be settled as any other, and reports
// false if there is none. It does not wait for one, and does not count as a consumer.
// For a [Stream] it returns [ErrNotImplemented].
//
// If the message is on the disk, and the broker stays well over its memory limit while
// earlier ones are unsettled, it returns [ErrMemoryLimit] after the PublishTimeout.
func (q *Queue) Get() (Delivery, bool, error) {
	q.mu.Lock()
	defer q.unlock()
	if ready, err := q.prepareGetLocked(context.Background()); !ready {
		q.counters.deliveries.emptyGets++
		return Delivery{}, false, err
	}
	return q.getLocked(q.getsLocked()), true, nil
}

// prepareGetLocked reports whether there is a live message to get. If that is on the
// disk, it lets go of the lock while it reads.
func (q *Queue) prepareGetLocked(ctx context.Context) (bool, error) {
	if err := q.usable(); err != nil {
		return false, err
	}
	if q.stream != nil {
		return false, q.notForStreams("basic.get")
	}
	if q.traits.PreemptsActiveConsumer && q.singleActive {
		return false, refusal(rabbit.ResourceLocked, ErrAccessRefused,
			"cannot obtain access to locked %s. basic.get operations are not supported by <<\"quorum\">> queues with single active consumer", q.resource())
	}
	q.touchLocked()
	q.dispatchLocked()
	for run := q.ready.FrontRun(); run != nil; run = q.ready.FrontRun() {
		var err error
		if q.isFloodingLocked(q.unackedLocked()) {
			err = q.awaitMemoryForGetLocked(ctx)
		} else {
			err = q.awaitRunLocked(run)
		}
		if err != nil {
			return false, err
		}
	}
	return q.ready.Len() > 0 && !q.frontAwaitsExpiryLocked(), nil
}

func (q *Queue) getLocked(u *unackedSet) Delivery {
	d := u.addLocked(q.ready.Pop())
	q.counters.deliveries.countGet(u.autoAck)
	q.dispatchLocked()
	return d
}

func (q *Queue) getsLocked() *unackedSet {
	if q.consumers.gets == nil {
		q.consumers.gets = &unackedSet{queue: q}
		q.consumers.unackedSets.add(q.consumers.gets)
	}
	return q.consumers.gets
}

// Peek returns up to n ready messages, the next to leave first, and disturbs
// nothing. They can be read, but not settled.
func (q *Queue) Peek(n int) ([]Delivery, error) { return q.peek(0, n) }

func (q *Queue) peek(skip, n int) (peeked []Delivery, err error) {
	if err := cmp.Or(q.gone.err(), checkNotNegative("n", n)); err != nil {
		return nil, err
	}
	q.mu.Lock()
	q.collectLocked()
	var view backlog.View
	if skip < q.ready.Len() {
		view = q.ready.View(skip + min(n, q.ready.Len()-skip))
	}
	q.mu.Unlock()
	entries, err := view.Entries(skip, q.readWhole)
	peeked = slices.Grow(peeked, len(entries))
	for _, e := range entries {
		peeked = append(peeked, readOnly(e))
	}
	return peeked, err
}

// find peeks at the ready message with that sequence number.
func (q *Queue) find(sequence uint64) (_ Delivery, found bool, _ error) {
	if err := q.gone.err(); err != nil {
		return Delivery{}, false, err
	}
	q.mu.Lock()
	q.collectLocked()
	e, runs := q.ready.Find(sequence)
	q.mu.Unlock()
	for _, run := range runs {
		entries, err := q.readWhole(run)
		if err != nil {
			return Delivery{}, false, err
		}
		if len(entries) > 0 {
			e = entries[0]
		}
	}
	return readOnly(e), e.Message != nil, nil
}

// readOnly shows a ready message, which cannot be settled.
func readOnly(e backlog.Entry) Delivery {
	return Delivery{message: e.Message, generation: e.Sequence, place: place{requeues: e.Requeues}}
}

// Next is Get that waits for a message, or returns the error of ctx. While it
// waits, it comes before the queue's consumers.
func (q *Queue) Next(ctx context.Context) (Delivery, error) {
	q.mu.Lock()
	ready, err := q.prepareGetLocked(ctx)
	if ready {
		defer q.unlock()
		return q.getLocked(q.getsLocked()), nil
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		q.unlock()
		return Delivery{}, err
	}
	w := q.consumers.waiters.add()
	q.unlock()

	select {
	case <-w.done:
	case <-ctx.Done():
		q.mu.Lock()
		if w.place != nil {
			q.consumers.waiters.finish(w, Delivery{}, ctx.Err())
			q.touchLocked()
		}
		q.mu.Unlock()
	}
	return w.delivery, w.err
}

// waiters are the calls of Next that wait, oldest first.
type waiters struct {
	list *list.List // made on first use
}

func (all *waiters) empty() bool { return all.list == nil || all.list.Len() == 0 }

type waiter struct {
	place    *list.Element // nil once it has its answer
	done     chan struct{}
	delivery Delivery
	err      error
}

func (all *waiters) add() *waiter {
	w := &waiter{done: make(chan struct{})}
	if all.list == nil {
		all.list = list.New()
	}
	w.place = all.list.PushBack(w)
	return w
}

func (all *waiters) finish(w *waiter, d Delivery, err error) {
	all.list.Remove(w.place)
	w.place, w.delivery, w.err = nil, d, err
	close(w.done)
}

func (all *waiters) serve(d Delivery) {
	all.finish(all.list.Front().Value.(*waiter), d, nil)
	d.set.queue.touchLocked()
}

func (all *waiters) failAll(cause error) {
	for !all.empty() {
		all.finish(all.list.Front().Value.(*waiter), Delivery{}, cause)
	}
}
