package bus

import "time"

// pacing holds back a subscription's runnable jobs, for its Rate or for a batch to
// fill. Its workers are idle meanwhile. It is guarded by group.mu.
type pacing struct {
	used  bool      // the subscription has a Rate or a batch handler
	next  time.Time // when the Rate allows another start
	timer *time.Timer
}

// timerSlack is how late a start may be and still be made up for, so that a high
// Rate is reached with timers that are coarser than its interval.
const timerSlack = 10 * time.Millisecond

// mustWaitLocked reports whether the first runnable job cannot start yet. If so, a
// worker will be woken when it can.
func (s *Subscription) mustWaitLocked() bool {
	j, start := *s.runnable.Front(), s.pacing.next
	if j.isLeaving() {
		return false
	}
	if j.canBatch() && !s.group.bus.draining.Load() {
		available := s.behindLocked(j).Len()
		if j.lane != nil {
			available++
		}
		if full := j.received.Add(j.handler.batch.wait); available < j.handler.batch.size && full.After(start) {
			start = full
		}
	}
	wait := time.Until(start)
	switch {
	case wait <= 0:
		return false
	case s.pacing.timer == nil:
		s.pacing.timer = time.AfterFunc(wait, func() {
			s.group.mu.Lock()
			defer s.group.mu.Unlock()
			s.lookAgainLocked()
		})
	default:
		s.pacing.timer.Reset(wait)
	}
	return true
}

// lookAgainLocked has a worker ask whether a job that was held back can start.
func (s *Subscription) lookAgainLocked() {
	if s.pacing.used && s.runnable.Len() > 0 {
		s.startWorkerLocked()
	}
}

// startingLocked is called with a job that has just been taken from the runnable ones.
func (s *Subscription) startingLocked(j *job) {
	defer s.lookAgainLocked()
	if j.isLeaving() {
		return
	}
	if j.canBatch() {
		s.gatherLocked(j)
	}
	if p := &s.pacing; s.options.Rate > 0 {
		if now := time.Now(); now.Sub(p.next) > timerSlack {
			p.next = now
		}
		seconds := min(float64(1+len(j.followers))/s.options.Rate, MaxDelay.Seconds())
		p.next = p.next.Add(time.Duration(seconds * float64(time.Second)))
	}
}

// isLeaving reports whether Shutdown leaves the event to an outbox, which is no attempt.
func (j *job) isLeaving() bool {
	l, _ := j.subscription.group.bus.outbox.rowToLeave(j.delivery)
	return l != nil
}
