package bus

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/clock"
)

// inbox is a bus's own queue, for replies and for notices from other buses. It is
// there from when it is first needed.
type inbox struct {
	mu      sync.Mutex
	ready   chan struct{} // closed while the queue is there
	isReady bool
	done    chan struct{}
	err     error                  // why it is done
	waiting map[string]pendingCall // by correlation ID
	spare   chan answer            // or nil; from a call that has ended
	// One timer serves all the calls whose contexts have no deadline.
	timer *time.Timer // nil unless it is set
	due   time.Time
}

// pendingCall gets one answer, from whoever takes it out of the inbox.
type pendingCall struct {
	answers  chan answer
	deadline time.Time // zero if its context has one
}

// answer is a reply, or the reason why there is none.
type answer struct {
	reply transport.Delivery
	err   error
}

func (b *Bus) inboxQueue() transport.Queue {
	return transport.Queue{Name: b.inboxName, Kind: transport.Inbox}
}

func (in *inbox) startLocked(b *Bus) {
	if in.ready == nil {
		in.ready, in.done, in.waiting = make(chan struct{}), make(chan struct{}), map[string]pendingCall{}
		go in.listen(b)
	}
}

// await returns once the queue is there.
func (in *inbox) await(ctx context.Context, b *Bus) error {
	in.mu.Lock()
	in.startLocked(b)
	ready := in.ready
	in.mu.Unlock()
	select {
	case <-ready:
		return nil
	case <-in.done:
		return in.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// expect returns the channel for a call's answer, or nil if the queue is not there.
// Unless the deadline is zero, an answer comes by then.
func (in *inbox) expect(id string, deadline time.Time) chan answer {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.isReady {
		return nil
	}
	answers := in.spare
	in.spare = nil
	if answers == nil {
		answers = make(chan answer, 1)
	}
	in.waiting[id] = pendingCall{answers, deadline}
	if !deadline.IsZero() && (in.timer == nil || deadline.Before(in.due)) {
		in.setTimerLocked(deadline)
	}
	return answers
}

// forget ends a call, answered or not.
func (in *inbox) forget(id string, answers chan answer) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.waiting, id)
	if len(answers) == 0 {
		in.spare = answers
	}
}

func (in *inbox) answerLocked(id string, a answer) {
	if call, ok := in.waiting[id]; ok {
		delete(in.waiting, id)
		call.answers <- a // which has room
	}
}

func (in *inbox) endOverdue() {
	in.mu.Lock()
	defer in.mu.Unlock()
	var next time.Time
	now := time.Now()
	for id, call := range in.waiting {
		switch {
		case call.deadline.IsZero():
		case !call.deadline.After(now):
			in.answerLocked(id, answer{err: context.DeadlineExceeded})
		case next.IsZero() || call.deadline.Before(next):
			next = call.deadline
		}
	}
	in.stopTimerLocked()
	if !next.IsZero() {
		shortestPause := 10 * time.Since(now) // since it looks at every call
		in.setTimerLocked(now.Add(max(next.Sub(now), shortestPause)))
	}
}

func (in *inbox) setTimerLocked(due time.Time) {
	in.stopTimerLocked()
	in.timer, in.due = clock.AfterFunc(time.Until(due), in.endOverdue), due
}

func (in *inbox) stopTimerLocked() {
	if in.timer != nil {
		in.timer.Stop()
		in.timer = nil
	}
}

// listen runs until the bus has shut down, or its broker has closed.
func (in *inbox) listen(b *Bus) {
	in.err = ErrClosed
	defer close(in.done)
	for pause := time.Duration(0); b.alive.Err() == nil && clock.Sleep(pause, b.alive.Done()); {
		switch err := in.consume(b); {
		case err == nil || b.alive.Err() != nil || errors.Is(err, warren.ErrRestarted):
			pause = 10 * time.Millisecond
		case errors.Is(err, warren.ErrClosed):
			in.err = err
			return
		default:
			b.options.Logger.Warn("bus: cannot consume replies and notices; trying again", "error", err)
			pause = time.Second
		}
	}
}

func (in *inbox) consume(b *Bus) error {
	if err := b.transport.Declare(b.alive, b.inboxQueue()); err != nil {
		return err
	}
	consumer, err := b.transport.Consume(b.alive, b.inboxQueue())
	if err != nil {
		return err
	}
	defer consumer.Finish(nil)
	if err := consumer.Start(b.alive, 256); err != nil {
		return err
	}
	defer context.AfterFunc(b.alive, consumer.Cancel)()
	in.open()
	defer in.interruptAll()
	for d, ok := consumer.Next(); ok; d, ok = consumer.Next() {
		_ = d.Ack() // if it fails, d comes again, which does no harm
		in.receive(b, d)
	}
	return nil
}

func (in *inbox) open() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.isReady = true
	close(in.ready)
}

// interruptAll is for when the queue has been lost, with any replies.
func (in *inbox) interruptAll() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.isReady, in.ready = false, make(chan struct{})
	for id := range in.waiting {
		in.answerLocked(id, answer{err: ErrInterrupted})
	}
	in.stopTimerLocked()
}

func (in *inbox) receive(b *Bus, d transport.Delivery) {
	a, e := answer{reply: d}, transport.EnvelopeOf(d)
	switch e.Type {
	case asideNotice:
		m := d.Message()
		if g := b.group(m.ID); g != nil {
			g.noteAside(string(m.Body))
		}
		return
	case noServerReply:
		a.err = ErrNoServer
	case interruptedReply:
		a.err = ErrInterrupted
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.answerLocked(e.CorrelationID, a)
}

func (in *inbox) stop(ctx context.Context, b *Bus) {
	in.mu.Lock()
	done := in.done
	in.mu.Unlock()
	if done != nil && awaitClosed(done, ctx.Done()) {
		_ = b.transport.Delete(ctx, b.inboxQueue()) // failing that, the transport lets it expire
	}
}
