package bus

import (
	"time"

	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/clock"
)

// feed is a session's consumer of one queue, with a goroutine that reads it.
type feed struct {
	session  *session
	queue    transport.Queue
	consumer transport.Consumer
	spare    *job // or nil; the reader's, for its next event

	// The rest is guarded by group.mu.
	spares    spares[job]
	streaming bool // and not cancelled
	prefetch  int
	held      int // its jobs
	heldBytes int64
	readerJob *job          // or nil; see feed_direct.go
	inARow    int           // redeliveries, up to the latest
	drained   chan struct{} // or nil; to be closed at the end of the stream
}

// mostHeldBytes is where a feed stops fetching more to get past blocked events.
const mostHeldBytes = 64 << 20

func (s *session) startFeed(queue transport.Queue, lock transport.Lock) (*feed, error) {
	g := s.group
	consumer, err := g.bus.transport.Consume(s.ctx, queue)
	if err != nil {
		return nil, err
	}
	f := &feed{session: s, queue: queue, consumer: consumer}
	g.mu.Lock()
	s.feeds = append(s.feeds, f)
	g.mu.Unlock()
	if lock != nil && !lock.Held() { // so the consumer is on a later connection
		return nil, errStreamLost
	}
	if err := f.start(); err != nil {
		return nil, err
	}
	s.readers.Go(f.read)
	return f, nil
}

// start starts a stream with the prefetch that is wanted now.
func (f *feed) start() error {
	g := f.session.group
	g.mu.Lock()
	prefetch := max(f.wantedLocked(), 1)
	f.prefetch = prefetch
	g.mu.Unlock()
	release := g.bus.holdWithdrawals()
	err := f.consumer.Start(f.session.ctx, prefetch)
	release()
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	f.streaming = true
	if f.session.stopping || f.drained != nil {
		f.cancelLocked()
	}
	f.resizeLocked()
	return nil
}

func (f *feed) cancelLocked() {
	if f.streaming {
		f.streaming = false
		f.consumer.Cancel()
	}
}

// read shares out deliveries until the session stops.
func (f *feed) read() {
	s := f.session
	for {
		for d, ok := f.consumer.Next(); ok; d, ok = f.consumer.Next() {
			if !f.receive(d) {
				return
			}
		}
		s.group.mu.Lock()
		lost, stopping := f.streaming, s.stopping
		f.streaming = false
		if f.drained != nil && !lost {
			close(f.drained)
			f.drained = nil
		}
		s.group.mu.Unlock()
		if stopping {
			return
		}
		err := errStreamLost
		if !lost {
			err = f.start()
		}
		if err != nil {
			s.fail(err)
			return
		}
	}
}

// receive makes a job of d, and gives it to a member. It reports whether the caller
// is still the feed's reader.
func (f *feed) receive(d transport.Delivery) (reading bool) {
	s, g := f.session, f.session.group
	j := f.spare
	f.spare = nil
	if j == nil {
		j = new(job)
	}
	j.feed, j.delivery, j.attempt, j.size = f, d, 1, int64(d.BodySize())
	key, redelivered := g.name, d.Redelivered()
	if g.kind != transport.Method {
		key, j.attempt = labelOf(d)
	}
	j.topic = g.bus.topics.forKey(key)
	if g.kind == transport.Private {
		j.size += overheadOf(d)
		defer g.limitPrivate(j.size)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if len(f.spares) > 0 {
		f.spare = f.spares.take()
	}
	s.arrivals++
	j.arrival = s.arrivals
	j.suspect = f.suspectsLocked(redelivered) || g.bus.outbox.suspects(d)
	if !s.stopping {
		j.subscription = g.routes.choose(key, !g.exclusive)
	}
	member := j.subscription
	if member == nil {
		if s.stopping || !s.setAsideUnlocked(d, key) {
			s.giveBackLocked(j)
		}
		return true
	}
	j.handler = member.handlerFor(key)
	if member.options.MaxWorkers > 1 && j.handler.orderBy != nil {
		member.load++ // so that the session stops if the member pauses or closes
		g.mu.Unlock() // the key function is the user's
		j.findOrderKey()
		g.mu.Lock()
		member.load--
	}
	if s.stopping {
		s.giveBackLocked(j)
		return true
	}
	if j.handler.batch != nil {
		j.received = time.Now()
	}
	if !member.addJobLocked(j) {
		member.lookAgainLocked()
		f.resizeLocked()
		return true
	}
	if g.maxWorkers == 1 && g.kind == transport.Group && g.bus.inProcess && member.load == 1 && !member.paused && !member.pacing.used {
		return f.runInReaderLocked(j, key)
	}
	member.runnable.Push(j)
	member.startWorkerLocked()
	f.resizeLocked()
	return true
}

// reuseLocked keeps a job that has run for another event, unless something may still
// refer to it: the context of a batch, or a Replay or Discard that has found it held.
func (f *feed) reuseLocked(j *job) {
	if j.outcome == settled && j.handler.batch == nil && j.failure == nil {
		*j = job{}
		f.spares.keep(j)
	}
}

// countLocked adds a job to those that the feed holds, or with -1 takes it off.
func (f *feed) countLocked(j *job, sign int) {
	f.held += sign
	f.heldBytes += int64(sign) * j.size
	if g := f.session.group; g.kind == transport.Private {
		g.bus.privateBytes.Add(int64(sign) * j.size)
	}
}

// wantedLocked returns the prefetch that suits the members. Events that are
// blocked do not count towards it, so that other keys and topics can get by.
func (f *feed) wantedLocked() int {
	g := f.session.group
	if g.kind == transport.Private {
		return transport.Unlimited
	}
	needed := g.prefetch
	if g.maxWorkers > 1 {
		needed += g.blocked
	}
	wanted := max(g.prefetch, 1)
	for wanted < needed {
		wanted *= 2
	}
	if f.heldBytes > mostHeldBytes {
		wanted = min(wanted, max(f.prefetch, g.prefetch))
	}
	return min(wanted, largestPrefetch)
}

// resizeLocked has the stream started again if its prefetch is far from what is
// wanted, or is in the way. Small steps are put off, so that they do not add up.
func (f *feed) resizeLocked() {
	g := f.session.group
	if !f.streaming || g.kind != transport.Group {
		return
	}
	wanted := f.wantedLocked()
	tooSmall := wanted > f.prefetch && (f.held >= f.prefetch || g.blocked == 0 && wanted > f.prefetch+f.prefetch/4)
	tooLarge := wanted <= f.prefetch/4 || g.blocked == 0 && wanted <= f.prefetch/2
	if tooSmall || tooLarge {
		f.cancelLocked()
	}
}

// catchUp returns once all that was in the queue has been given to members, here
// or elsewhere. What is on its way when a stream ends may come only in the next, so
// it sees two streams out.
func (f *feed) catchUp() error {
	s, g := f.session, f.session.group
	for range 2 {
		if err := f.awaitEmpty(); err != nil {
			return err
		}
		drained := make(chan struct{})
		g.mu.Lock()
		f.drained = drained
		f.cancelLocked()
		g.mu.Unlock()
		awaitClosed(drained, s.ctx.Done())
	}
	return s.ctx.Err()
}

func (f *feed) awaitEmpty() error {
	s := f.session
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		state, err := s.group.bus.transport.Inspect(s.ctx, f.queue.Name)
		if err != nil || state.Ready == 0 {
			return err
		}
		if !clock.Sleep(pause, s.ctx.Done()) {
			return s.ctx.Err()
		}
	}
}

// finish gives back those of the jobs that are the feed's.
func (f *feed) finish(jobs []*job) {
	var unhandled []transport.Delivery
	for _, j := range jobs {
		switch {
		case j.feed != f:
		case f.queue.Kind == transport.Method:
			f.session.passOn(j.delivery)
		default:
			j.eraseAttempts()
			unhandled = append(unhandled, j.delivery)
		}
	}
	f.consumer.Finish(unhandled)
}
