package bus

import (
	"context"
	"fmt"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// job is one delivery, from its arrival until it is settled or given back. While
// it runs, its fields are its worker's; otherwise group.mu guards them.
type job struct {
	feed         *feed
	subscription *Subscription
	delivery     transport.Delivery
	handler      *Handler
	topic        *topicSettings
	arrival      uint64
	size         int64
	lane         *lane // or nil, if its order does not matter
	orderKey     string
	keyed        bool

	attempt int
	outcome outcome
	pause   time.Duration // before the next run
	failure *failure      // once it has been given up on

	// See batch.go.
	received  time.Time
	followers []*job // set and cleared under group.mu
	alone     bool

	// See crashes.go.
	suspect, recorded bool
	crashes           int
}

// outcome is what a job's last run has left to do. Settling can fail only if the
// transport has lost the delivery, and then it delivers it again.
type outcome uint8

const (
	settled     outcome = iota
	retrying            // run the handler again after the pause
	again               // it was in a batch, and is to run without a pause
	parkLater           // try to park it again after the pause
	held                // it is parked in its place
	discarding          // ack it
	interrupted         // give it back
)

type failure struct {
	err  error
	time time.Time
}

// run takes the job's next step, and sets its outcome.
func (j *job) run(deadline moment) {
	switch {
	case j.subscription.group.kind == transport.Method:
		j.answer()
	case len(j.followers) > 0:
		j.runBatch(deadline)
	case j.outcome == discarding:
		j.subscription.group.bus.outbox.done(j.delivery)
		j.ack()
	case j.subscription.group.bus.outbox.leaves(j.delivery):
		j.ack()
	case j.outcome == parkLater:
		j.park()
	case j.suspect:
		j.trySuspect()
	default:
		j.try(deadline)
	}
}

// try makes one attempt.
func (j *job) try(deadline moment) {
	ctx := j.newContext(deadline)
	err := errGoexit
	defer func() {
		ctx.release()
		j.conclude(err)
	}()
	err = j.call(ctx, ctx)
}

// call runs the handler inside its middleware. ctx is c, or derived from it.
func (j *job) call(ctx context.Context, c *handlerContext) (err error) {
	defer recoverInto(&err)
	middleware := j.subscription.middlewareFor(j.topic)
	if len(middleware) == 0 {
		return j.handler.handle(ctx, j.payload())
	}
	e := c.event()
	handler, shown := j.handler, j.payload().shownAs(&e) // middleware may outlast the job
	return runThrough(ctx, middleware, &e, func(ctx context.Context, e *Event) (err error) {
		defer recoverInto(&err) // so that middleware sees a panic as the failure that it is
		return handler.handle(ContextWithEvent(ctx, *e), shown.passedOnAs(e))
	})
}

func (j *job) payload() payload { return payloadOf(j.delivery, j.subscription.coderFor(j.topic)) }

// conclude acts on the result of an attempt.
func (j *job) conclude(err error) {
	s, b := j.subscription, j.subscription.group.bus
	if err == nil {
		b.handled.Add(1)
		b.outbox.done(j.delivery)
		j.ack()
		return
	}
	_, isPermanent := find[permanent](err)
	later, isPostponed := find[postponed](err)
	switch {
	case s.handling.Err() != nil: // which is no fault of the event
		j.outcome = interrupted
	case isPermanent || b.lastAttempts.Load() || !isPostponed && j.attempt >= s.options.Attempts:
		j.giveUp(err)
	case isPostponed:
		j.retry(err, j.attempt, later.wait)
	default:
		j.retry(err, j.attempt+1, s.options.backoff(j.attempt))
	}
}

func (j *job) ack() {
	j.outcome = settled
	_ = j.delivery.Ack()
	j.eraseAttempts()
}

// retry keeps an event in its place if its order matters. Otherwise a delayed
// copy replaces it, which leaves room to fetch another.
func (j *job) retry(cause error, attempt int, wait time.Duration) {
	s, g, b := j.subscription, j.subscription.group, j.subscription.group.bus
	g.noteFailure(j.delivery, cause)
	if left, ok := g.failures.allow(); ok {
		b.options.Logger.Warn("bus: handler failed; the event will be tried again", g.attributes(left,
			"key", keyOf(j.delivery), "id", j.delivery.Message().ID, "attempt", j.attempt, "wait", wait, "error", errorText(cause))...)
	}
	j.outcome, j.attempt, j.pause = retrying, attempt, wait
	defer g.countRetry() // last, so that Shutdown sees either the delayed copy or this change
	if j.lane != nil && !s.options.LetPass {
		return
	}
	m := copyOf(j.delivery, warren.Table{attemptHeader: int64(attempt)})
	m.Delay = wait
	if err := b.transport.Send(b.alive, groupQueue(g.name), m); err != nil {
		g.warn(&g.troubles, "bus: cannot delay a failed event; keeping it until its retry", "key", keyOf(j.delivery), "error", err)
		return
	}
	j.ack()
}

func (g *group) countRetry() {
	b := g.bus
	b.retried.Add(1)
	if g.kind == transport.Group {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.retries[g.name]++
	}
}

// noteFailure keeps the error for Shutdown to report.
func (g *group) noteFailure(d transport.Delivery, cause error) {
	err := fmt.Errorf("the last failure in group %q, of %q: %w", g.name, keyOf(d), cause)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lastFailure = err
}

// findOrderKey reports a panic through a handler that has nothing else to say.
func (j *job) findOrderKey() {
	err := func() (err error) {
		defer recoverInto(&err)
		j.orderKey = j.handler.orderBy(j.payload())
		return nil
	}()
	j.keyed = err == nil
	if err != nil {
		j.handler = &Handler{handle: func(context.Context, payload) error { return Permanent(err) }}
	}
}
