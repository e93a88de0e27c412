package warren

import (
	"cmp"
	"context"
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/private"
	"github.com/warren/warren/internal/rabbit"
)

// ReplayOptions configure [Queue.Replay]. The zero value gives the defaults.
type ReplayOptions struct {
	// Select chooses the messages to send back. The default is all.
	Select func(Delivery) bool
}

// ReplayResult is what a [Queue.Replay] did with the messages that it selected.
type ReplayResult struct {
	Replayed int
	Left     int
	Reason   error // why the last message that was left could not be replayed
}

// Replay sends the queue's ready dead letters back, each to the queue where it last
// died and to no other, with its history and the routing key that it had there.
// Options may be nil.
//
// A message is left as it was, in its place, if it is no dead letter, or if its
// queue is missing or at its length limit. Messages that arrive meanwhile are not
// looked at. Replays of one queue take turns. If ctx ends, the store fails, or there is
// no memory for more of a backlog that is on the disk, the result says what was done until then.
func (q *Queue) Replay(ctx context.Context, options *ReplayOptions) (ReplayResult, error) {
	return q.sift(ctx, private.Sifting[Delivery]{Select: orZero(options).Select})
}

// sift replays or discards the selected messages, and counts either as Replayed.
func (q *Queue) sift(ctx context.Context, s private.Sifting[Delivery]) (result ReplayResult, err error) {
	if q.stream != nil {
		return result, q.notForStreams("replay")
	}
	q.mu.Lock()
	d := q.deadLettersLocked()
	if d.replayTurn == nil {
		d.replayTurn = make(chan struct{}, 1)
	}
	q.mu.Unlock()
	select {
	case d.replayTurn <- struct{}{}:
		defer func() { <-d.replayTurn }()
	case <-ctx.Done():
		return result, ctx.Err()
	}

	q.lockBothEnds()
	r := replay{queue: q, cursor: q.ready.Cursor(), Sifting: s}
	q.mu.Unlock()
	j := q.vhost.broker.journal
	for more := true; more && err == nil; {
		if err = cmp.Or(q.usable(), ctx.Err(), j.Err()); err == nil {
			more, err = r.step(ctx)
			more = more && (s.Most == 0 || r.Replayed+r.Left < s.Most)
		}
	}
	return r.ReplayResult, cmp.Or(err, j.Flush().Wait())
}

// replayTurnLocked returns nil if the queue has never had a Replay.
func (q *Queue) replayTurnLocked() chan struct{} {
	if q.deadLetters == nil {
		return nil
	}
	return q.deadLetters.replayTurn
}

type replay struct {
	private.Sifting[Delivery]
	ReplayResult
	queue   *Queue
	cursor  *backlog.Cursor
	refused map[string]error // by queue; it gets no later message, which would overtake
}

// step deals with the next message, and reports false if there is none. The message
// is out of the backlog meanwhile, so that no consumer gets it as well.
func (r *replay) step(ctx context.Context) (more bool, err error) {
	q := r.queue
	q.lockBothEnds()
	e, run, ok := r.cursor.Take()
	for ; run != nil; e, run, ok = r.cursor.Take() {
		if b := q.vhost.broker; b.memory.Flooded() {
			q.unlock()
			return true, b.awaitEndOfFlood(ctx)
		}
		if err := q.awaitRunLocked(run); err != nil {
			q.unlock()
			return false, err
		}
	}
	if ok {
		q.deadLetters.tally(e, 1)
	}
	q.unlock()
	if !ok {
		return false, nil
	}
	sent, entered := false, false
	defer func() { // even if Select panics
		r.finish(e, sent)
		if entered {
			q.vhost.broker.moving.leave()
		}
	}()
	if r.Select != nil && !r.Select(readOnly(e)) {
		return true, nil
	}
	if entered = q.vhost.broker.moving.enter(); !entered {
		return true, nil // and the caller finds the broker closed
	}
	if err := r.send(e.Message); err != nil {
		r.Left, r.Reason = r.Left+1, err
	} else {
		r.Replayed, sent = r.Replayed+1, true
	}
	return true, nil
}

// awaitEndOfFlood keeps a Replay from drawing a backlog into memory faster than its
// targets page it out or pass it on. It waits as long as a publisher would.
func (b *Broker) awaitEndOfFlood(ctx context.Context) error {
	ended := make(chan struct{})
	b.afterFlood(func() { close(ended) })
	b.journal.Flush()
	b.pageOut()
	select {
	case <-ended:
		return nil
	case <-b.done:
		return errBrokerClosed
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(b.options.PublishTimeout):
		return b.memoryError()
	}
}

func (r *replay) finish(e backlog.Entry, sent bool) {
	q := r.queue
	q.lockBothEnds()
	defer q.unlock()
	q.deadLetters.tally(e, -1)
	switch {
	case sent && r.Discard:
		q.discardLocked(e, ReasonPurged)
	case sent:
		q.counters.Acked++
		q.retireLocked(e, true)
	case q.gone.err() != nil:
		q.discardLocked(e, q.endReason)
	default:
		r.cursor.PutBack(e)
		q.watchLocked(e.Deadline)
	}
	q.rebalanceLocked()
}

func (r *replay) send(letter *message.Packed) error {
	if r.Discard {
		return nil
	}
	v := r.queue.vhost
	death, ok := lastDeath(letter.Properties())
	if !ok {
		return invalid("the message is not a dead letter")
	}
	if err := r.refused[death.Queue]; err != nil {
		return err
	}
	target, err := v.Queue(death.Queue)
	if err != nil {
		return refusal(rabbit.NotFound, ErrNotFound, "queue '%s' no longer exists", death.Queue)
	}
	p := new(publication)
	defer p.free()
	p.Contents, p.origin = letter.Unpack(), fromReplay
	p.Flags &^= message.Recovered
	if keys := death.RoutingKeys; len(keys) > 0 && max(len(keys[0]), len(death.Exchange)) <= maxName {
		p.Exchange, p.Key, p.OtherKeys = death.Exchange, keys[0], ""
		if len(keys) > 1 {
			p.OtherKeys = field.Texts(keys[1:])
		}
	}
	p.routeTo(target)
	switch answer := p.distribute(); {
	case answer.full != nil:
		err = &QueueFullError{Queues: answer.full}
		insert(&r.refused, death.Queue, err)
	case answer.accepted == 0:
		err = target.gone.err()
	}
	return err
}
