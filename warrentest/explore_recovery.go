package warrentest

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
)

// recoveryState tells when a run's faults are over, and the application has had time
// to recover. The run's mutex guards it.
type recoveryState struct {
	lasting     int            // faults that are in force
	lastFault   time.Time      // when one last began or ended
	disruptions int            // faults that have ended connections or consumers
	consumed    map[string]int // for each queue that the application consumes, the disruptions before it last began to
	lookAgain   chan struct{}  // the test has gone on, and may have come to wait for a mutex
}

// last keeps a fault in force for d, and closes the channel when it has ended.
//
// A goroutine that waits for a mutex stops the clock, and the mutex's holder may be
// waiting for this fault to end. Then it ends at once, which RabbitMQ may do too.
// Nothing can wake a bubble from outside, so this must be awake at the very instant at
// which the clock stops. That is mostly one at which the application would have taken a
// step but for the fault. To look at all others is slow, and only a watchful run does so.
func (r *run) last(d time.Duration, ending string, end func()) chan struct{} {
	ended := make(chan struct{})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lasting++
	go func() {
		defer close(ended)
		began := time.Now()
		until := began.Add(d)
		for time.Now().Before(until) && !isClosed(r.over) && !clockWouldStop(*r.bubble.Load()) {
			r.progress.Add(1)
			select {
			case <-time.After(min(time.Until(until), r.untilNextLook(began))):
			case <-r.over:
			case <-r.lookAgain:
			}
		}
		if ending != "" {
			r.note("", ending)
		}
		if end != nil {
			end()
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lasting--
		r.lastFault = time.Now()
	}()
	return ended
}

// untilNextLook is for a fault that began at that time.
func (r *run) untilNextLook(began time.Time) time.Duration {
	const mostUsualLooks = 100
	pause, now := time.Duration(math.MaxInt64), time.Since(r.began)
	first, _ := slices.BinarySearch(r.usualTimes, began.Sub(r.began))
	if next, _ := slices.BinarySearch(r.usualTimes, now+1); next < min(len(r.usualTimes), first+mostUsualLooks) {
		pause = r.usualTimes[next] - now
	}
	if !r.watchful {
		return pause
	}
	lasted, interval := time.Since(began), time.Millisecond // timers mostly fire at round times
	if lasted >= time.Second {
		interval = 10 * time.Millisecond
	}
	return min(pause, interval-lasted%interval)
}

// lastAs is last for a fault that others must be able to look up.
func (r *run) lastAs(fault *chan struct{}, d time.Duration, ending string) {
	ended := r.last(d, ending, nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	*fault = ended
}

// inForce returns what the fault's end closes, or nil if it is not in force.
func (r *run) inForce(fault *chan struct{}) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if isClosed(*fault) {
		return nil
	}
	return *fault
}

func (r *run) faultInForce() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lasting > 0
}

// beginWait is called as the test begins one of the kit's waits. The application is then
// at rest, which is the place for a restart that follows its last method.
func (r *run) beginWait() (end func()) {
	if r == nil {
		return func() {}
	}
	r.waits.Add(1)
	r.server.awaitRest()
	r.mu.Lock()
	busy := r.busy
	r.busy = false
	r.mu.Unlock()
	if busy && r.step(stepWait, Restart) != "" {
		r.restart()
	}
	return func() {
		r.waits.Add(1)
		select {
		case r.lookAgain <- struct{}{}:
		default:
		}
	}
}

// awaitRecovery lets the faults that have fired end, and the application's back-off
// run out. It reports whether that took any time.
func (r *run) awaitRecovery() (waited bool) {
	for r != nil {
		r.mu.Lock()
		left := time.Until(r.lastFault.Add(recoveryTime))
		r.mu.Unlock()
		if left <= 0 {
			break
		}
		time.Sleep(left)
		r.server.awaitRest()
		waited = true
	}
	return waited
}

// followConsumers notes which queues the application means to consume.
func (r *run) followConsumers(m *method) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.busy = true
	for _, queue := range m.queues {
		if m.id == frame.BasicConsume {
			r.consumed[queue] = r.disruptions
		} else if m.stops() && r.consumed[queue] == r.disruptions { // of its own accord
			delete(r.consumed, queue)
		}
	}
}

// abandoned returns a problem if q has messages, and its consumer has not come back after a fault.
func (r *run) abandoned(q *warren.Queue) (problem string) {
	if r == nil {
		return ""
	}
	stats := q.Stats()
	r.mu.Lock()
	defer r.mu.Unlock()
	if since, consumed := r.consumed[q.Name()]; consumed && since < r.disruptions && stats.Ready > 0 {
		return fmt.Sprintf("queue %q has %d ready, and its consumer has not come back after the fault", q.Name(), stats.Ready)
	}
	return ""
}
