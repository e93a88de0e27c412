package bus

import (
	"context"
	"time"

	"github.com/warren/warren/bus/internal/relay"
	"github.com/warren/warren/internal/fifo"
)

// A batch is a job that has taken the jobs behind it along, as its followers. It keeps
// its own place in its lane, and the followers that are not settled go back behind it.
// Only single jobs are retried, parked or suspected of a crash.

// largestBatch leaves room in the prefetch for the next batch.
const largestBatch = largestPrefetch / 2

// BatchHandler is [Topic.Handler] for a function that takes up to size events at a
// time, in order. A batch that is not full is handled once its first event has
// waited that long. [EventsFrom] gives the function the events' details.
//
// If it returns nil, all the events are done. After an error or a panic, each is tried
// again in a batch of its own, so only those that then fail are retried and parked.
// That first failure counts as no attempt. After [RetryAfter] they all wait.
//
// Middleware runs for each event, and that of a later event runs inside that of an
// earlier one. So middleware that holds a lock while it calls next would deadlock.
func (t Topic[T]) BatchHandler(size int, wait time.Duration, handle func(context.Context, []T) error) Handler {
	if handle == nil {
		return Handler{}
	}
	h := t.Handler(func(ctx context.Context, value T) error { return handle(ctx, []T{value}) })
	h.batch = &batching{size, wait, func(capacity int) collector { return &values[T]{make([]T, 0, capacity), handle} }}
	return h
}

type batching struct {
	size         int
	wait         time.Duration
	newCollector func(capacity int) collector
}

// largestBatchOf returns 0 if none of the handlers takes batches.
func largestBatchOf(handlers []Handler) (size int, err error) {
	for _, h := range handlers {
		switch b := h.batch; {
		case b == nil:
		case b.size < 1 || b.size > largestBatch:
			return 0, invalid("a batch of %q must have 1 to %d events, not %d", h.pattern, largestBatch, b.size)
		case b.wait < 0 || b.wait > MaxDelay:
			return 0, invalid("a batch of %q may wait 0 to %v, not %v", h.pattern, MaxDelay, b.wait)
		default:
			size = max(size, b.size)
		}
	}
	return size, nil
}

// collector gathers the values of one batch, and gives them to the handler.
type collector interface {
	add(payload) error
	handle(context.Context) error
}

type values[T any] struct {
	all     []T
	handler func(context.Context, []T) error
}

func (v *values[T]) add(p payload) error {
	value, err := decode[T](p)
	if err == nil {
		v.all = append(v.all, value)
	}
	return err
}

func (v *values[T]) handle(ctx context.Context) error { return v.handler(ctx, v.all) }

type batchKey = relay.BatchKey

// EventsFrom returns the events that a batch handler's context is for, in the order
// of its values. For any other handler it returns the one that [EventFrom] does.
func EventsFrom(ctx context.Context) []Event {
	if events, ok := ctx.Value(batchKey{}).(func() []Event); ok {
		return events()
	}
	if e, ok := EventFrom(ctx); ok {
		return []Event{e}
	}
	return nil
}

func (j *job) canBatch() bool {
	return j.handler.batch != nil && !j.alone && !j.suspect && j.attempt == 1 && j.failure == nil
}

// behindLocked returns the queue of the jobs that come after j.
func (s *Subscription) behindLocked(j *job) *fifo.Queue[*job] {
	if j.lane != nil {
		return &j.lane.behind
	}
	return &s.runnable
}

// gatherLocked takes the followers of a job that is about to run.
func (s *Subscription) gatherLocked(j *job) {
	behind := s.behindLocked(j)
	for len(j.followers)+1 < j.handler.batch.size && behind.Len() > 0 {
		if next := *behind.Front(); next.handler != j.handler || !next.canBatch() {
			break
		}
		j.followers = append(j.followers, behind.Pop())
	}
}

// disbandLocked puts the followers of a job that has run where their outcomes say.
func (s *Subscription) disbandLocked(j *job) {
	var unsettled fifo.Queue[*job]
	for _, f := range j.followers {
		if f.outcome != settled && !f.feed.session.stopping {
			unsettled.Push(f)
			continue
		}
		s.load--
		f.feed.countLocked(f, -1)
		if f.outcome != settled {
			f.feed.session.giveBackLocked(f)
		}
	}
	j.followers = nil
	if behind := s.behindLocked(j); unsettled.Len() > 0 {
		unsettled.Append(behind)
		*behind = unsettled
	}
}

// batch is one run of a job with its followers.
type batch struct {
	collector
	ctx      *handlerContext
	jobs     []*job
	included []batchEntry // those that have been decoded
	end      int          // the jobs from here on have not been reached
}

type batchEntry struct {
	job   *job
	event *Event // as middleware has passed it on, or nil
}

func (j *job) runBatch(deadline moment) {
	r := batch{collector: j.handler.batch.newCollector(1 + len(j.followers)), ctx: j.newContext(deadline)}
	for _, member := range append([]*job{j}, j.followers...) {
		member.outcome = again
		if j.subscription.group.bus.outbox.leaves(member.delivery) {
			member.ack()
		} else {
			r.jobs = append(r.jobs, member)
		}
	}
	err := errGoexit
	defer func() {
		r.ctx.release()
		r.conclude(j, err)
	}()
	err = r.includeFrom(r.ctx, 0)
}

// includeFrom decodes the jobs from that index on, and then calls the handler. It
// stops short at the first job that cannot be included, which later ones must not pass.
func (r *batch) includeFrom(ctx context.Context, i int) (err error) {
	defer recoverInto(&err)
	for ; i < len(r.jobs); i++ {
		j := r.jobs[i]
		r.end = i + 1
		if middleware := j.subscription.middlewareFor(j.topic); len(middleware) > 0 {
			reached, err := r.includeThrough(ctx, middleware, i)
			if reached {
				return err
			}
			if err == nil {
				continue // the middleware is done with it
			}
		} else if r.include(j, nil, j.payload()) == nil {
			continue
		}
		j.alone, r.end = true, i
		break
	}
	if len(r.included) == 0 {
		return nil
	}
	if first := r.included[0].event; first != nil {
		ctx = ContextWithEvent(ctx, *first)
	}
	return r.handle(context.WithValue(ctx, batchKey{}, r.events))
}

func (r *batch) include(j *job, e *Event, p payload) (err error) {
	defer recoverInto(&err)
	if err = r.add(p); err == nil {
		r.included = append(r.included, batchEntry{j, e})
	}
	return err
}

func (r *batch) events() (events []Event) {
	for _, entry := range r.included {
		if j := entry.job; entry.event == nil {
			events = append(events, eventOf(j.delivery, j.subscription.group.name, 1))
		} else {
			events = append(events, *entry.event)
		}
	}
	return events
}

func (r *batch) conclude(first *job, err error) {
	s := first.subscription
	_, isPostponed := find[postponed](err)
	switch {
	case err == nil:
		for _, j := range r.jobs[:r.end] {
			j.conclude(nil)
		}
	case first.outcome == settled: // it was left to the outbox, as the others will be
	case isPostponed && (first.lane == nil || s.options.LetPass): // nothing would hold the others back
		for _, j := range r.jobs[:r.end] {
			j.conclude(err)
		}
	case isPostponed || s.handling.Err() != nil:
		first.conclude(err)
	default:
		s.group.warn(&s.group.failures, "bus: a batch failed; its events will be tried one at a time", "events", r.end, "error", errorText(err))
		for _, j := range r.jobs[:r.end] {
			j.alone = true
		}
	}
}
