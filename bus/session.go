package bus

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/clock"
)

// session is one stretch of a group's consuming. It stops when the connection is
// lost, or when events that it has fetched should go to someone else.
//
// It then waits for the running handlers whose order matters, and gives all that
// is left back to the queue at once, in the order of arrival. A quorum queue would
// not put them in order itself. The next session starts after that.
type session struct {
	group     *group
	ctx       context.Context // ends when it stops
	cancel    context.CancelFunc
	exclusive bool
	readers   sync.WaitGroup

	// The rest is guarded by group.mu.
	aside     []string // the patterns of the Aside queues that it reads
	planned   bool     // aside has been set
	copying   bool     // it may be waiting for a copy of the history
	feeds     []*feed
	consuming bool // all its feeds have started
	arrivals  uint64
	ordered   int // running jobs that it must wait for
	unhandled []*job
	err       error // why it stopped, unless that was on purpose

	stopping, finished bool
}

var errStreamLost = errors.New("the consumer was lost")

func newSession(g *group) *session {
	s := &session{group: g, exclusive: g.exclusive}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// serve returns when the session has finished. After a failure, pause is how long
// to wait first. It calls started once the broker has let it consume.
func (s *session) serve(pause time.Duration, started func()) error {
	g := s.group
	lock, err := s.prepare(pause)
	if lock != nil {
		defer lock.Release()
	}
	if err == nil {
		err = s.awaitHistory(started)
	}
	g.mu.Lock()
	s.copying = false
	g.mu.Unlock()
	if err == nil {
		err = s.startFeeds(lock, started)
	}
	if err != nil {
		s.fail(err)
	}
	s.readers.Wait()

	g.mu.Lock()
	for s.ordered > 0 {
		g.changed.Wait()
	}
	s.finished = true
	unhandled, feeds := s.unhandled, s.feeds
	s.unhandled, err = nil, s.err
	g.mu.Unlock()

	slices.SortFunc(unhandled, func(a, b *job) int { return cmp.Compare(a.arrival, b.arrival) })
	for _, f := range feeds {
		f.finish(unhandled)
	}
	return err
}

// prepare returns the group's lock if it is exclusive.
func (s *session) prepare(pause time.Duration) (lock transport.Lock, err error) {
	g, b := s.group, s.group.bus
	if pause > 0 { // the broker may have lost the queue too
		clock.Sleep(pause, s.ctx.Done())
		err = b.change(s.ctx, func() error {
			g.mu.Lock()
			patterns := g.routes.boundPatterns()
			g.mu.Unlock()
			return b.declare(s.ctx, g.name, g.kind, patterns)
		})
	}
	if err == nil && s.exclusive {
		if lock, err = b.transport.Lock(s.ctx, groupQueue(g.name)); err != nil {
			return nil, err
		}
	}
	if err == nil && g.kind == transport.Group {
		err = s.findAside()
	}
	return lock, err
}

// startFeeds starts with the events that were set aside, since they are the oldest.
func (s *session) startFeeds(lock transport.Lock, started func()) error {
	g := s.group
	for _, pattern := range s.aside {
		f, err := s.startFeed(asideQueue(g.name, pattern), lock)
		if err == nil {
			started()
			err = f.catchUp()
		}
		if err != nil {
			return err
		}
	}
	if _, err := s.startFeed(g.queue(), lock); err != nil {
		return err
	}
	g.mu.Lock()
	s.consuming = true
	g.mu.Unlock()
	started()
	return nil
}

func (s *session) fail(err error) {
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	if !s.stopping {
		s.err = err
		s.stopLocked()
	}
}

// stopLocked ends the streams, and takes from the members all that has not started.
func (s *session) stopLocked() {
	if s.stopping {
		return
	}
	s.stopping = true
	s.cancel()
	for _, f := range s.feeds {
		f.cancelLocked()
	}
	for member := range s.group.members {
		for _, j := range member.removeJobsLocked() {
			s.giveBackLocked(j)
		}
	}
}

// giveBackLocked returns a job's event to its queue.
func (s *session) giveBackLocked(j *job) {
	if !s.finished {
		s.unhandled = append(s.unhandled, j)
		return
	}
	s.group.bus.running.Go(func() {
		j.eraseAttempts()
		_ = j.delivery.Nack() // if it fails, the transport has taken it back
	})
}

func (s *session) resizeLocked() {
	if !s.stopping {
		for _, f := range s.feeds {
			f.resizeLocked()
		}
	}
}
