package warren

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/memory"
	"github.com/warren/warren/internal/rabbit"
)

const (
	deadLetterBatch = 256
	// Whoever routes a queue's dead letters also takes on so many that others add
	// meanwhile, and leaves any more to a goroutine.
	mostDeadLettersOfOthers = 1024

	// These two are RabbitMQ's, for at-least-once dead-lettering.
	mostHeldDeadLetters = 32
	deadLetterRetry     = 3 * time.Minute
)

// deadLetter is a message that has died, and that its queue still answers for.
type deadLetter struct {
	backlog.Entry
	reason  Reason
	takenBy *destinationSet // in earlier attempts, or nil
}

// deadLetters are a queue's messages on their way to other queues. Routing them
// needs those queues' locks, so it happens after this queue's is released. One
// goroutine does it at a time, which keeps them in order.
//
// A letter first waits. Whoever unlocks the queue claims the routing, and takes the
// letters in batches. A letter that a queue takes is done. One that none takes is
// discarded or, under at-least-once, held and tried again when the alarm rings;
// while too many are held, the others go on waiting. Routing also pauses while the
// broker's memory is flooded.
type deadLetters struct {
	count     int // all of them, those being routed or replayed included
	bodyBytes int64
	budget    *memory.Budget

	waiting  fifo.Queue[deadLetter]
	held     []deadLetter // under at-least-once, those that were not taken
	retry    clock.Alarm
	retryDue bool

	routing       bool          // somebody is
	routed        chan struct{} // closed when that ends
	paused        bool          // for memory, or as the broker is closing
	late          bool          // a fault holds them back
	loggedNoRoute bool
	loggedFull    bool
	replayTurn    chan struct{} // holds a value during a Replay
}

func (d *deadLetters) len() int {
	if d == nil {
		return 0
	}
	return d.count
}

func (d *deadLetters) tally(e backlog.Entry, change int) {
	d.count += change
	d.bodyBytes += int64(change * e.Message.BodySize())
	d.budget.AddInTransit(int64(change) * e.Bytes())
}

// routable returns how many letters could be routed now.
func (d *deadLetters) routable() int {
	switch {
	case d.paused || d.late:
		return 0
	case d.retryDue:
		return len(d.held) + d.waiting.Len()
	case len(d.held) >= mostHeldDeadLetters:
		return 0
	}
	return d.waiting.Len()
}

// take moves the next letters to batch, whose capacity is at least mostHeldDeadLetters.
func (d *deadLetters) take(batch []deadLetter, atLeastOnce bool) []deadLetter {
	if d.retryDue {
		batch, d.held, d.retryDue = append(batch, d.held...), nil, false
	}
	most := cap(batch)
	if atLeastOnce {
		most = mostHeldDeadLetters - len(d.held)
	}
	for len(batch) < most && d.waiting.Len() > 0 {
		batch = append(batch, d.waiting.Pop())
	}
	return batch
}

func (q *Queue) deadLettersLocked() *deadLetters {
	if q.deadLetters == nil {
		q.deadLetters = &deadLetters{budget: q.vhost.broker.memory}
	}
	return q.deadLetters
}

// deadLetterLocked disposes of a message that has died.
func (q *Queue) deadLetterLocked(e backlog.Entry, reason Reason) {
	if q.settings.deadLetterExchange == "" {
		q.discardLocked(e, reason)
		return
	}
	// After a crash, an expired message dies again by itself.
	if j := q.vhost.broker.journal; j != nil && q.settings.atLeastOnce && reason != ReasonExpired && q.stores(e.Message.Flags) {
		j.MarkDead(q.storedAs, e, uint8(reason))
	}
	q.addDeadLetterLocked(e, reason)
}

func (q *Queue) addDeadLetterLocked(e backlog.Entry, reason Reason) {
	d := q.deadLettersLocked()
	if d.paused || len(d.held) >= mostHeldDeadLetters {
		e = q.ready.Detach(e)
	}
	d.waiting.Push(deadLetter{Entry: e, reason: reason})
	d.tally(e, 1)
	q.hasDeferredWork = true
}

// claimDeadLettersLocked makes the caller the one who routes, and returns how many
// letters there are. If somebody else routes, it returns 0 and perhaps a channel to
// wait on, so that a call has had its whole effect when it returns. Nobody waits
// behind a flood, or where a user's Router might be calling back from that routing.
func (q *Queue) claimDeadLettersLocked() (claimed int, routedByOther <-chan struct{}) {
	b, d := q.vhost.broker, q.deadLetters
	switch {
	case d == nil || d.routable() == 0:
	case !d.routing:
		d.routing, claimed = true, d.routable()
		b.workers.Add(1)
	case d.routable() <= mostDeadLettersOfOthers && len(b.options.ExchangeTypes) == 0:
		routedByOther = await(&d.routed)
	}
	return claimed, routedByOther
}

// routeDeadLetters is for the holder of a claim. It returns an error to log.
func (q *Queue) routeDeadLetters(claimed int, later *workList) (unrouted error) {
	b, d := q.vhost.broker, q.deadLetters
	p := new(publication)
	defer p.free()
	var room [mostHeldDeadLetters]deadLetter
	batch := room[:0]
	if claimed > len(room) {
		batch = make([]deadLetter, 0, deadLetterBatch)
	}
	q.mu.Lock()
	allowed := claimed + mostDeadLettersOfOthers
	for allowed > 0 && d.routable() > 0 {
		if !b.moving.enter() {
			q.stopRoutingLocked()
			break
		}
		s := q.settings
		batch = d.take(batch[:0], s.atLeastOnce)
		allowed -= len(batch)
		q.mu.Unlock()

		// Each letter grows by its history, and may go to many queues. So a flood of them
		// pauses above the memory limit, unless that would lose them with their queue.
		var failures [deadLetterBatch]Reason
		var full []string // some queues that refused one
		done := 0
		for ; done < len(batch) && (!b.memory.Flooded() || q.gone.err() != nil); done++ {
			failures[done] = q.forward(p, &batch[done], s, later, &full)
			p.free()
		}

		q.mu.Lock()
		for i, l := range batch[:done] {
			if failures[i] == ReasonNoDeadLetterRoute && !d.loggedNoRoute && unrouted == nil {
				d.loggedNoRoute, unrouted = true, q.noDeadLetterRoute(l, s)
			}
			q.concludeLocked(l, failures[i], s)
		}
		if full != nil && !d.loggedFull && unrouted == nil {
			d.loggedFull, unrouted = true, &QueueFullError{Queues: full}
		}
		if done < len(batch) {
			q.awaitMemoryLocked(batch[done:])
		}
		clear(batch)
		b.moving.leave()
	}
	d.routing, q.hasDeferredWork = false, true
	wake(&d.routed)
	flooded := d.routable() > 0
	q.resumeExpiryLocked()
	q.dispatchLocked()
	if flooded {
		rest := new(workList)
		q.unlockInto(rest)
		go rest.run()
	} else {
		q.unlockInto(later)
	}
	b.workers.Done()
	return unrouted
}

// forward records the death, routes the message, drops the routes that close a
// cycle, and delivers it. If that fails, it returns why. If full queues drop their
// copies, it puts their names in full.
func (q *Queue) forward(p *publication, l *deadLetter, s *settings, later *workList, full *[]string) (failure Reason) {
	v := q.vhost
	name, ok := s.deadLetterExchange.Text()
	if !ok {
		return l.reason // a change of policy has taken the exchange away
	}
	noRoute := func() Reason { return cmp.Or(v.endReason(), ReasonNoDeadLetterRoute) }
	x := v.exchanges.Get(name)
	if x == nil {
		return noRoute()
	}
	p.Contents, p.origin, p.later = l.Message.Unpack(), fromDeadLetter, later
	history := recordDeath(&p.Contents, q.name, l.reason)
	p.Exchange = x.name
	if key, replaced := s.deadLetterKey.Text(); replaced {
		p.Key, p.OtherKeys = key, ""
	}
	if s.atLeastOnce {
		p.origin = fromHeldDeadLetter
		l.takenBy = cmp.Or(l.takenBy, new(destinationSet))
	}
	p.history, p.takenBy = history, l.takenBy
	if p.findRoute(x) != nil {
		return noRoute()
	}
	if p.route.copies() > 0 && v.broker.observers.want(EventDeadLettered) {
		p.observe(v, &Event{Kind: EventDeadLettered, Queue: q.name, Reason: l.reason})
	}
	switch r := p.distribute(); {
	case r.full != nil && s.atLeastOnce:
		return ReasonRefused
	case r.full != nil:
		*full = r.full
		return 0
	case !r.unroutable() || l.takenBy != nil && len(*l.takenBy) > 0:
		return 0
	case p.closesCycle:
		return ReasonCycle
	}
	return noRoute()
}

// concludeLocked ends one attempt to route a letter.
func (q *Queue) concludeLocked(l deadLetter, failure Reason, s *settings) {
	b, d := q.vhost.broker, q.deadLetters
	if failure != 0 && s.atLeastOnce && s.deadLetterExchange != "" && q.gone.err() == nil {
		l.Entry = q.ready.Detach(l.Entry)
		d.held = append(d.held, l)
		d.retry.Set(&b.clock, b.now().Add(deadLetterRetry), q.retryDeadLetters)
		return
	}
	d.tally(l.Entry, -1)
	if failure == 0 {
		q.counters.DeadLettered++
		q.retireLocked(l.Entry, true)
	} else {
		q.discardLocked(l.Entry, failure)
	}
}

func (q *Queue) retryDeadLetters() {
	q.mu.Lock()
	defer q.unlock()
	q.retryDeadLettersLocked()
}

func (q *Queue) retryDeadLettersLocked() {
	if d := q.deadLetters; d != nil {
		d.retry.Clear()
		d.retryDue, q.hasDeferredWork = len(d.held) > 0, true
	}
}

// awaitMemoryLocked puts letters back at the front, until there is memory for them.
func (q *Queue) awaitMemoryLocked(letters []deadLetter) {
	d := q.deadLetters
	var front fifo.Queue[deadLetter]
	for _, l := range letters {
		front.Push(l)
	}
	front.Append(&d.waiting)
	d.waiting, d.paused = front, q.gone.err() == nil
	if d.paused {
		q.vhost.broker.afterFlood(func() {
			q.mu.Lock()
			defer q.unlock()
			d.paused, q.hasDeferredWork = false, true
		})
	}
}

// stopRoutingLocked leaves the letters to the store of a broker that is closing.
func (q *Queue) stopRoutingLocked() {
	q.deadLetters.paused = true
	if q.gone.err() != nil {
		q.discardDeadLettersLocked()
	}
}

// discardDeadLettersLocked is for a queue that has gone. Letters that died before
// it still go their way, unless they are held or their virtual host has gone too.
func (q *Queue) discardDeadLettersLocked() {
	d := q.deadLetters
	if d == nil {
		return
	}
	d.paused = false
	if len(d.held) == 0 && q.vhost.endReason() == 0 {
		return
	}
	d.retry.Clear()
	for _, l := range slices.AppendSeq(d.held, d.waiting.All()) {
		d.tally(l.Entry, -1)
		q.discardLocked(l.Entry, q.endReason)
	}
	d.held, d.waiting, d.retryDue = nil, fifo.Queue[deadLetter]{}, false
}

// checkDeadLetterExchangeLocked returns an error if a rejected message would be
// dropped for want of it.
func (q *Queue) checkDeadLetterExchangeLocked() error {
	name, named := q.settings.deadLetterExchange.Text()
	if !named || q.settings.atLeastOnce || q.gone.err() != nil || q.vhost.exchanges.Get(name) != nil {
		return nil
	}
	return refusal(rabbit.NotFound, ErrNotFound, "cannot reject, and the message stays unacked: %s dead-letters to %s, which does not exist",
		q.resource(), q.vhost.exchangeNamed(name))
}

// canDeadLetter reports whether rejecting d would now do what the settings ask for.
func (q *Queue) canDeadLetter(d Delivery, s *settings) bool {
	name, named := s.deadLetterExchange.Text()
	x := q.vhost.exchanges.Get(name)
	key, replaced := s.deadLetterKey.Text()
	if !replaced {
		key = d.RoutingKey()
	}
	return !named || x != nil && len(x.Route(key, d.Headers())) > 0
}

func (q *Queue) noDeadLetterRoute(l deadLetter, s *settings) error {
	name, _ := s.deadLetterExchange.Text()
	key, replaced := s.deadLetterKey.Text()
	if !replaced {
		key = l.Message.Key()
	}
	fate := "dropped"
	if s.atLeastOnce {
		fate = "kept"
	}
	return fmt.Errorf("it is %s, as %s is missing or routes the key '%s' to no queue", fate, q.vhost.exchangeNamed(name), key)
}

// afterFlood calls resume, on a goroutine of its own, once there is memory for
// messages in transit again.
func (b *Broker) afterFlood(resume func()) {
	b.memory.AfterFlood(func() { go resume() })
	go b.stalledReaders.check()
}
