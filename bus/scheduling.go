package bus

import (
	"iter"
	"slices"

	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/fifo"
)

// A member's job is in one of four places: behind another in its lane, runnable,
// with a worker, or waiting for its next attempt. Waiting takes no worker.

// lane holds the jobs that must be handled one at a time, in order: those of one
// key or, with a single worker, all.
type lane struct {
	busy    bool             // its first job is runnable, running or waiting
	waiting bool             // the last of those
	behind  fifo.Queue[*job] // the others
}

func (s *Subscription) laneLocked(j *job) *lane {
	switch {
	case s.options.MaxWorkers == 1 && s.group.kind != transport.Method:
		return &s.onlyLane
	case !j.keyed:
		return nil
	case s.lanes[j.orderKey] == nil:
		s.lanes[j.orderKey] = s.spareLanes.take()
	}
	return s.lanes[j.orderKey]
}

// addJobLocked reports whether j can run now. If not, it is behind another.
func (s *Subscription) addJobLocked(j *job) bool {
	s.load++
	j.feed.countLocked(j, 1)
	j.lane = s.laneLocked(j)
	if s.paused && s.group.kind == transport.Group || j.lane != nil && j.lane.waiting {
		s.blockLocked(1)
	}
	if j.lane != nil {
		if j.lane.busy {
			j.lane.behind.Push(j)
			return false
		}
		j.lane.busy = true
	}
	return true
}

func (s *Subscription) blockLocked(jobs int) {
	s.blocked += jobs
	s.group.blocked += jobs
}

// afterRunLocked puts a job where its outcome says.
func (s *Subscription) afterRunLocked(j *job) {
	session := j.feed.session
	if j.outcome == interrupted {
		session.stopLocked()
	}
	if j.followers != nil {
		s.disbandLocked(j)
	}
	switch {
	case j.outcome == settled:
		s.removeJobLocked(j)
	case session.stopping:
		s.removeJobLocked(j)
		session.giveBackLocked(j)
	case j.outcome == again:
		s.runnable.Push(j)
	default:
		s.waitLocked(j)
	}
}

// removeJobLocked takes the first job of a lane out, and lets the next run.
func (s *Subscription) removeJobLocked(j *job) {
	g := s.group
	s.load--
	j.feed.countLocked(j, -1)
	switch {
	case j.lane == nil:
	case j.lane.behind.Len() > 0:
		s.runnable.Push(j.lane.behind.Pop())
	case j.keyed:
		delete(s.lanes, j.orderKey)
		j.lane.busy = false
		s.spareLanes.keep(j.lane)
	default:
		j.lane.busy = false
	}
	if len(g.members) > mostCompared && s.load < s.size && !s.closed && !g.exclusive {
		g.routes.promote(s)
	}
}

// waitLocked holds j, and so its lane, until it is woken.
func (s *Subscription) waitLocked(j *job) {
	s.waiting[j] = nil
	if j.outcome != held {
		s.waiting[j] = clock.AfterFunc(j.pause, func() {
			s.group.mu.Lock()
			defer s.group.mu.Unlock()
			if s.waiting[j] != nil {
				s.wakeLocked(j)
			}
		})
	}
	s.blockLocked(1)
	if j.lane != nil {
		j.lane.waiting = true
		s.blockLocked(j.lane.behind.Len())
	}
	j.feed.resizeLocked()
}

// wakeLocked makes a waiting job runnable.
func (s *Subscription) wakeLocked(j *job) {
	if timer := s.waiting[j]; timer != nil {
		timer.Stop()
	}
	delete(s.waiting, j)
	s.blockLocked(-1)
	if j.lane != nil {
		j.lane.waiting = false
		s.blockLocked(-j.lane.behind.Len())
	}
	s.runnable.Push(j)
	s.startWorkerLocked()
}

// queuedLocked yields the jobs that are not running.
func (s *Subscription) queuedLocked() iter.Seq[*job] {
	return func(yield func(*job) bool) {
		queues := []*fifo.Queue[*job]{&s.runnable, &s.onlyLane.behind}
		for _, l := range s.lanes {
			queues = append(queues, &l.behind)
		}
		for _, queue := range queues {
			for j := range queue.All() {
				if !yield(j) {
					return
				}
			}
		}
		for j := range s.waiting {
			if !yield(j) {
				return
			}
		}
	}
}

// removeJobsLocked takes out, and returns, the jobs that are not running. No job
// joins a lane until those that are have finished.
func (s *Subscription) removeJobsLocked() []*job {
	if s.load == 0 {
		return nil
	}
	jobs := slices.Collect(s.queuedLocked())
	for _, j := range jobs {
		j.feed.countLocked(j, -1)
		if j.lane != nil {
			*j.lane = lane{}
		}
	}
	for _, timer := range s.waiting {
		if timer != nil {
			timer.Stop()
		}
	}
	clear(s.waiting)
	clear(s.lanes)
	s.runnable = fifo.Queue[*job]{}
	s.load -= len(jobs)
	s.blockLocked(-s.blocked)
	return jobs
}
