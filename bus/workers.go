package bus

import (
	"time"

	"github.com/warren/warren/internal/fifo"
)

// reviewInterval is how often a subscription that has grown asks whether half
// as many workers would do.
const reviewInterval = 5 * time.Second

// addLocked takes a job in.
func (s *Subscription) addLocked(j *job) {
	s.load++
	if j.keyed {
		if waiting := s.behind[j.orderKey]; waiting != nil {
			waiting.Push(j)
			return
		}
		if s.behind == nil {
			s.behind = map[string]*fifo.Queue[*job]{}
		}
		s.behind[j.orderKey] = new(fifo.Queue[*job])
	}
	s.runnable.Push(j)
	s.staffLocked()
}

// staffLocked finds a worker for one more runnable job.
func (s *Subscription) staffLocked() {
	switch {
	case s.paused || s.closed:
	case s.idle > 0:
		s.idle--
		s.wake.Signal()
	case s.workers < s.size || s.growLocked():
		s.workers++
		s.group.bus.running.Go(s.work)
	}
}

func (s *Subscription) growLocked() bool {
	if s.size == s.options.MaxWorkers {
		return false
	}
	s.size = min(2*s.size, s.options.MaxWorkers)
	s.group.restartLocked() // with a larger prefetch
	if s.review == nil {
		s.review = time.AfterFunc(reviewInterval, s.shrink)
	}
	return s.workers < s.size
}

func (s *Subscription) shrink() {
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	if s.closed {
		return
	}
	if half := max(s.size/2, s.options.Workers); s.peak <= half {
		s.size, s.idle = half, 0
		s.wake.Broadcast()
		s.group.restartLocked()
	}
	if s.peak = min(s.load, s.size); s.size > s.options.Workers {
		s.review.Reset(reviewInterval)
	} else {
		s.review = nil
	}
}

func (s *Subscription) work() {
	mu := &s.group.mu
	mu.Lock()
	defer mu.Unlock()
	defer s.retireLocked()
	for !s.closed && s.workers <= s.size {
		if s.paused || s.runnable.Len() == 0 {
			s.idle++
			s.wake.Wait()
			continue
		}
		s.peak = max(s.peak, s.workers-s.idle)
		s.runUnlocked(s.runnable.Pop())
	}
}

// runUnlocked keeps the books even if the handler ends its goroutine, as
// testing's Fatal does.
func (s *Subscription) runUnlocked(j *job) {
	s.group.mu.Unlock()
	defer func() {
		s.group.mu.Lock()
		s.finishLocked(j)
	}()
	j.run()
}

// finishLocked lets the next job of the same key run.
func (s *Subscription) finishLocked(j *job) {
	if s.load--; !j.keyed {
		return
	}
	if waiting := s.behind[j.orderKey]; waiting.Len() > 0 {
		s.runnable.Push(waiting.Pop())
	} else {
		delete(s.behind, j.orderKey)
	}
}

func (s *Subscription) retireLocked() {
	if s.workers--; s.closed && s.workers == 0 {
		close(s.done)
	}
	if s.runnable.Len() > 0 && (s.idle > 0 || s.workers < s.size) {
		s.staffLocked()
	}
}

// surrenderLocked gives up the jobs that have not started.
func (s *Subscription) surrenderLocked(unhandled []Delivery) []Delivery {
	before := len(unhandled)
	var free []string
	for s.runnable.Len() > 0 {
		j := s.runnable.Pop()
		if unhandled = append(unhandled, j.delivery); j.keyed {
			free = append(free, j.orderKey)
		}
	}
	for _, waiting := range s.behind { // second, so that each key's go back in order
		for waiting.Len() > 0 {
			unhandled = append(unhandled, waiting.Pop().delivery)
		}
	}
	for _, key := range free {
		delete(s.behind, key)
	}
	s.load -= len(unhandled) - before
	return unhandled
}

// awaitRetry waits out a back-off and any pause. It reports false if the
// subscription closes first.
func (s *Subscription) awaitRetry(backoff time.Duration) bool {
	sleep(backoff, s.closing)
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	for s.paused && !s.closed {
		s.resumed.Wait()
	}
	return !s.closed
}
