package warren

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Drain waits until every queue that has a consumer is empty and all its
// messages are settled, including what handlers publish meanwhile, and until the
// consumers of streams have caught up. If ctx ends first,
// the error wraps that of ctx and says what remains.
func (b *Broker) Drain(ctx context.Context) error {
	// A message may hop to a queue that has been looked at, so it takes a pass
	// that finds every queue at rest and no arrivals since the pass before.
	b.draining.Add(1)
	defer b.draining.Add(-1)
	var before uint64
	for first := true; !b.closed.Load(); first = false {
		arrivals, busy := b.findBusy()
		if busy == nil && !first && arrivals == before {
			return nil
		}
		before = arrivals
		if busy == nil && (first || ctx.Err() == nil) {
			continue
		}
		select {
		case <-busy:
		case <-b.done:
		case <-ctx.Done():
			return b.drainError(ctx.Err())
		}
	}
	return errBrokerClosed
}

func (q *Queue) busyLocked() bool {
	if q.stream != nil {
		return q.consumers.count > 0 && (q.consumers.unacked > 0 || q.paging.isReading())
	}
	d := q.deadLetters
	return q.paging.isReading() || d != nil && (d.routing || d.routable() > 0) || q.consumers.count > 0 && q.counters.unsettled() > 0
}

// findBusy returns how many messages have ever entered the queues, and a channel
// that is closed when the last busy one comes to rest, if there is any.
func (b *Broker) findBusy() (arrivals uint64, busy <-chan struct{}) {
	for q := range b.queues {
		q.mu.Lock()
		q.ackAllReceivedLocked()
		arrivals += q.counters.Enqueued
		if q.busyLocked() {
			busy, q.hasDeferredWork = await(&q.drained), true
		}
		q.unlock()
	}
	return arrivals, busy
}

// unackedLocked includes what auto-ack consumers have not received, and dead letters.
func (q *Queue) unackedLocked() int {
	if q.stream != nil {
		return q.consumers.unacked
	}
	return q.counters.unsettled() - q.ready.Len()
}

func (b *Broker) drainError(cause error) error {
	const mostNamed = 10
	var remains []string
	for q := range b.queues {
		q.lockBothEnds()
		if q.busyLocked() {
			remains = append(remains, fmt.Sprintf("%s has %d ready and %d unacked", q.resource(), q.ready.Len(), q.unackedLocked()))
		}
		q.mu.Unlock()
	}
	if len(remains) == 0 {
		return nil
	}
	if slices.Sort(remains); len(remains) > mostNamed {
		remains = append(remains[:mostNamed], fmt.Sprintf("and %d more queues", len(remains)-mostNamed))
	}
	return fmt.Errorf("warren: not drained (%w): %s", cause, strings.Join(remains, "; "))
}
