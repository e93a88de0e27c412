package bus

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/warren/warren/bus/internal/transport"
)

// An event that kills the process cannot count its own attempts, and a broker's
// count of deliveries includes the events that were only fetched with it. So before
// the handler gets an event that has been delivered before, the attempt is recorded
// as a message in a queue for that event alone. The message is taken back if the
// attempt fails, and the queue is deleted when the job ends in any orderly way. So it
// holds one message for each crash during the handler but the first.

const (
	// mostCrashes applies if Attempts is larger, as a crash costs more than a retry.
	mostCrashes = 5
	// recordTimeout bounds the wait for the broker. The event is then handled unrecorded.
	recordTimeout = 2 * time.Second
)

// suspectsLocked reports whether the next delivery may have killed a process. A
// store marks its whole backlog as redelivered, and only the front of it can have.
func (f *feed) suspectsLocked(redelivered bool) bool {
	if !redelivered {
		f.inARow = 0
		return false
	}
	f.inARow++
	g := f.session.group
	return g.kind == transport.Group && f.inARow <= 2*f.prefetch && g.bus.transport.Durable()
}

func (j *job) attemptsQueue() transport.Queue {
	m := j.delivery.Message() // with its body, since what is not from a bus may have no ID
	sum := sha256.Sum256(fmt.Appendf(m.Body, "%q %q %q", j.feed.session.group.name, keyOf(j.delivery), m.ID))
	return transport.Queue{Name: fmt.Sprintf("bus.attempts.%x", sum[:16]), Kind: transport.Attempts}
}

// trySuspect is try for an event that may have killed a process. Those that were
// running in a crash take turns, so that the next crash counts only against its cause.
func (j *job) trySuspect() {
	s, b := j.subscription, j.subscription.group.bus
	if !j.recorded {
		j.countCrashes()
	}
	if j.crashes >= mostCrashes || j.attempt > s.options.Attempts && j.crashes > 0 {
		j.attempt--
		j.giveUp(fmt.Errorf("the process died %d times while it was handling the event", j.crashes))
		return
	}
	if j.crashes > 0 {
		select {
		case b.alone <- struct{}{}:
			defer func() { <-b.alone }()
		case <-j.feed.session.ctx.Done():
			j.outcome = interrupted
			return
		}
	}
	j.recordAttempt()
	j.try(b.clock.after(s.options.Timeout))
	if j.outcome != settled && j.outcome != interrupted {
		j.withdrawAttempt()
	}
}

// withdrawAttempt takes one record back, since a crash while the event waits is not its fault.
func (j *job) withdrawAttempt() {
	b := j.subscription.group.bus
	ctx, cancel := context.WithTimeout(b.alive, recordTimeout)
	defer cancel()
	if j.recordInRow(ctx, max(j.crashes-1, 0)) {
		return
	}
	_ = b.transport.Browse(ctx, j.attemptsQueue().Name, func(d transport.Delivery) bool {
		_ = d.Ack() // if either fails, one crash too many may be counted
		return false
	})
}

func (j *job) countCrashes() {
	b := j.subscription.group.bus
	ctx, cancel := context.WithTimeout(b.alive, recordTimeout)
	defer cancel()
	if j.countCrashesInRow(ctx) {
		return
	}
	queue := j.attemptsQueue()
	if b.transport.Declare(ctx, queue) != nil {
		return // recordAttempt will say so
	}
	if state, _ := b.transport.Inspect(ctx, queue.Name); state.Ready > 0 {
		j.crashes = state.Ready + 1
		j.attempt += j.crashes
	}
}

func (j *job) recordAttempt() {
	g := j.subscription.group
	ctx, cancel := context.WithTimeout(g.bus.alive, recordTimeout)
	defer cancel()
	j.recorded = true
	if j.recordInRow(ctx, max(j.crashes, 1)) {
		return
	}
	if err := g.bus.transport.Send(ctx, j.attemptsQueue().Name, transport.Message{Origin: transport.Replacement}); err != nil {
		g.warn(&g.troubles, "bus: cannot record an attempt, so a crash would not count against the event", "error", err)
	}
}

// eraseAttempts keeps the record of an event that goes back to its queue untried.
func (j *job) eraseAttempts() {
	if j.recorded || j.suspect && j.outcome == settled && j.failure != nil {
		b := j.feed.session.group.bus
		ctx, cancel := context.WithTimeout(b.alive, recordTimeout)
		defer cancel()
		if !j.recordInRow(ctx, 0) {
			_ = b.transport.Delete(ctx, j.attemptsQueue()) // failing that, it expires
		}
	}
}
