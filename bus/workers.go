package bus

import (
	"iter"
	"time"

	"github.com/warren/warren/bus/internal/transport"
)

const (
	// reviewInterval is how often a subscription that has grown asks whether half
	// as many workers would do.
	reviewInterval = 5 * time.Second
	// overdueAfter is how long past its time limit a handler may run before that is logged.
	overdueAfter = 5 * time.Second
)

// worker is a goroutine that runs a subscription's jobs.
type worker struct {
	job      *job // or nil
	deadline moment
	reported bool // as overdue
}

func (s *Subscription) prefetchLocked() int {
	if s.paused {
		return 0
	}
	return int(min(int64(s.size)*int64(s.options.Prefetch), largestPrefetch))
}

// startWorkerLocked finds a worker for one more runnable job.
func (s *Subscription) startWorkerLocked() {
	switch {
	case s.paused || s.closed:
	case s.idle > 0:
		s.idle--
		s.wake.Signal()
	case len(s.workers) < s.size || s.growLocked():
		w := new(worker)
		s.workers[w] = struct{}{}
		s.group.bus.running.Go(func() { s.work(w) })
	}
}

func (s *Subscription) setSizeLocked(size int) {
	g := s.group
	g.prefetch -= s.prefetchLocked()
	s.size = size
	g.prefetch += s.prefetchLocked()
	g.session.resizeLocked()
}

func (s *Subscription) growLocked() bool {
	if s.size == s.options.MaxWorkers {
		return false
	}
	s.setSizeLocked(min(2*s.size, s.options.MaxWorkers))
	if s.review == nil {
		s.review = time.AfterFunc(reviewInterval, s.shrink)
	}
	return len(s.workers) < s.size
}

func (s *Subscription) shrink() {
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	if s.closed {
		return
	}
	if half := max(s.size/2, s.options.Workers); s.peak <= half {
		s.setSizeLocked(half)
		s.idle = 0
		s.wake.Broadcast()
	}
	s.peak = s.running
	if s.size > s.options.Workers {
		s.review.Reset(reviewInterval)
	} else {
		s.review = nil
	}
}

func (s *Subscription) work(w *worker) {
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	defer s.removeWorkerLocked(w)
	for !s.closed && len(s.workers) <= s.size {
		if s.paused || s.runnable.Len() == 0 || s.pacing.used && s.mustWaitLocked() {
			s.idle++
			s.wake.Wait()
			continue
		}
		j := s.runnable.Pop()
		if s.pacing.used {
			s.startingLocked(j)
		}
		s.runUnlocked(w, j, func() {})
		j.feed.reuseLocked(j)
	}
}

func (s *Subscription) removeWorkerLocked(w *worker) {
	delete(s.workers, w)
	s.workerLeftLocked()
}

// runningLocked yields the workers that have a job.
func (s *Subscription) runningLocked() iter.Seq[*worker] {
	return func(yield func(*worker) bool) {
		if s.reader.job != nil && !yield(&s.reader) {
			return
		}
		for w := range s.workers {
			if w.job != nil && !yield(w) {
				return
			}
		}
	}
}

func (s *Subscription) workerLeftLocked() {
	s.finishIfDoneLocked()
	if s.runnable.Len() > 0 && (s.idle > 0 || len(s.workers) < s.size) {
		s.startWorkerLocked()
	}
}

// runUnlocked runs j, and then more. It keeps the counts right even if the handler ends
// its goroutine, as testing's Fatal does.
func (s *Subscription) runUnlocked(w *worker, j *job, more func()) {
	g, session := s.group, j.feed.session
	ordered := j.lane != nil || session.exclusive
	if ordered {
		session.ordered++
	}
	s.running++
	s.peak = max(s.peak, s.running)
	deadline := g.bus.clock.after(s.options.Timeout)
	w.job, w.deadline, w.reported = j, deadline, false
	s.watchLocked()
	g.mu.Unlock()
	defer func() {
		g.mu.Lock()
		w.job = nil
		s.running--
		s.afterRunLocked(j)
		if ordered {
			session.ordered--
			if session.stopping {
				g.changed.Broadcast()
			}
		}
	}()
	j.run(deadline)
	more()
}

// watchLocked is for when a job starts.
func (s *Subscription) watchLocked() {
	if s.watchdog == nil && s.group.kind != transport.Method {
		s.watchdog = time.AfterFunc(s.options.Timeout+overdueAfter, s.reportOverdue)
	}
}

// reportOverdue logs the handlers that ignore their time limit. They are not
// abandoned, since another attempt would then run beside them.
func (s *Subscription) reportOverdue() {
	var overdue []transport.Delivery
	var next time.Time
	s.group.mu.Lock()
	for w := range s.runningLocked() {
		due := w.deadline.time().Add(overdueAfter)
		switch {
		case w.reported:
		case !due.After(time.Now()):
			w.reported = true
			overdue = append(overdue, w.job.delivery)
		case next.IsZero() || due.Before(next):
			next = due
		}
	}
	if next.IsZero() {
		s.watchdog = nil
	} else {
		s.watchdog.Reset(time.Until(next))
	}
	s.group.mu.Unlock()
	for _, d := range overdue {
		s.group.alert(&s.group.troubles, "bus: a handler is still running past its time limit, and holds up the events behind it",
			"key", keyOf(d), "id", d.Message().ID, "timeout", s.options.Timeout)
	}
}
