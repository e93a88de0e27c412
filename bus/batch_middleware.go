package bus

import (
	"cmp"
	"context"
)

// includeThrough reports whether the middleware has let the batch go on with that job.
func (r *batch) includeThrough(ctx context.Context, middleware []Middleware, i int) (reached bool, err error) {
	j := r.jobs[i]
	e := eventOf(j.delivery, j.subscription.group.name, j.attempt)
	step := &batchStep{batch: r, index: i, shown: j.payload().shownAs(&e), turn: make(chan struct{}, 1)}
	err = step.runInside(ctx, middleware, &e)
	return step.reached, cmp.Or(err, step.result) // one event's middleware cannot excuse the others
}

// batchStep is the rest of a batch, as one event's middleware gets it. The middleware may
// call next more than once, from other goroutines, and after it has returned.
type batchStep struct {
	batch *batch
	index int // of the event's job
	shown payload

	turn    chan struct{} // a lock on the fields below, which is held while the handler runs
	reached bool
	result  error
	ended   bool
}

func (s *batchStep) runInside(ctx context.Context, middleware []Middleware, e *Event) (err error) {
	defer s.end()
	defer recoverInto(&err)
	return runThrough(ContextWithEvent(ctx, *e), middleware, e, s.next)
}

func (s *batchStep) next(ctx context.Context, e *Event) (err error) {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	defer recoverInto(&err)
	j, p := s.batch.jobs[s.index], s.shown.passedOnAs(e)
	switch {
	case s.reached: // if each event's middleware tried again, the runs would multiply
		return s.result
	case s.ended: // the batch has gone on without this event
		return j.handler.handle(ContextWithEvent(ctx, *e), p)
	}
	if err := s.batch.include(j, e, p); err != nil {
		return err
	}
	s.reached, s.result = true, errGoexit
	s.result = s.batch.includeFrom(ctx, s.index+1)
	return s.result
}

// end waits for a call of next that is still running, since that decides what becomes of
// the other events too.
func (s *batchStep) end() {
	s.turn <- struct{}{}
	s.ended = true
	<-s.turn
}
