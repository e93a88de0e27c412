package bus

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/warren/warren"
)

// read shares out deliveries until the last member has gone, or another
// goroutine has taken over.
func (g *group) read(consumer Consumer) {
	for consumer != nil {
		g.mu.Lock()
		matcher := g.matcher
		g.mu.Unlock()
		for d, ok := consumer.Next(); ok; d, ok = consumer.Next() {
			key, attempt := g.name, 1
			if g.lifetime != WhileConsumed {
				key, attempt = labelOf(d)
			}
			if !g.assign(d, attempt, matcher.match(key)) {
				return
			}
		}
		consumer = g.reopen(g.finish(consumer))
	}
	g.leave()
}

// assign gives d to a candidate, and reports whether the caller is still the reader.
func (g *group) assign(d Delivery, attempt int, candidates []candidate) (reading bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(candidates) == 0 {
		g.adoptLocked(d)
		return true
	}
	c := g.freestLocked(candidates)
	j := &job{Context: g.bus.handling, subscription: c.Subscription, delivery: d, handler: c.handler, attempt: attempt}
	switch alone := c.options.MaxWorkers == 1; {
	case alone && c.load == 0 && len(g.members) == 1 && !g.restarted:
		return g.runHereLocked(j)
	case !alone && j.handler.orderBy != nil:
		g.mu.Unlock() // the key function is the user's
		j.findOrderKey(g.bus)
		g.mu.Lock()
	}
	c.addLocked(j)
	return true
}

// runHereLocked makes the reader the group's only worker for one job, which saves
// a hand-over. If the consumer is restarted meanwhile, a new reader takes over.
func (g *group) runHereLocked(j *job) (reading bool) {
	s, returned := j.subscription, false
	g.readerJob = j
	s.load++
	s.workers++
	defer func() {
		if reading = g.readerJob == j; reading && !returned { // the handler has ended this goroutine
			g.relieveLocked()
		} else if reading {
			g.readerJob = nil
		}
		s.retireLocked()
	}()
	s.runUnlocked(j)
	returned = true
	return reading
}

// relieveLocked starts another reader, in place of the one that runs a job.
func (g *group) relieveLocked() {
	consumer := g.consumer
	g.readerJob = nil
	g.bus.running.Go(func() { g.read(consumer) })
}

func (g *group) freestLocked(candidates []candidate) candidate {
	if len(candidates) == 1 {
		return candidates[0]
	}
	g.turn = (g.turn + 1) % len(candidates) // equals take turns
	best := candidates[g.turn]
	for _, c := range candidates {
		if c.freerThan(best.Subscription) {
			best = c
		}
	}
	return best
}

func (s *Subscription) freerThan(other *Subscription) bool {
	if s.paused != other.paused {
		return other.paused
	}
	return s.load*other.size < other.load*s.size
}

// finish gives back what was not started, and reports whether the consumer was lost.
func (g *group) finish(consumer Consumer) (lost bool) {
	g.mu.Lock()
	unhandled := g.orphans.surrender()
	for _, s := range g.members {
		unhandled = s.surrenderLocked(unhandled)
	}
	lost, g.consumer = !g.restarted, nil
	g.mu.Unlock()
	if g.lifetime == WhileConsumed && !lost {
		unhandled = g.turnAway(unhandled)
	}
	consumer.Finish(unhandled)
	return lost
}

// reopen returns the next consumer, or nil if the group has ended. After a loss
// it declares again, as the broker may have lost the queue too.
func (g *group) reopen(lost bool) Consumer {
	for pause := 10 * time.Millisecond; g.wanted.Err() == nil; {
		var consumer Consumer
		var err error
		if lost {
			sleep(pause, g.wanted.Done())
			pause = min(2*pause, 5*time.Second)
			g.mu.Lock()
			members := slices.Clone(g.members)
			g.mu.Unlock()
			err = g.bus.change(g.wanted, func() error { return g.declare(g.wanted, members) })
		}
		if err == nil {
			consumer, err = g.consume(g.wanted)
		}
		switch lost = err != nil; {
		case consumer != nil:
			return consumer
		case err == nil: // all are paused
			<-g.changed
		case errors.Is(err, ErrClosed):
			g.closeAll()
		case errors.Is(err, warren.ErrClosed):
			g.bus.options.Logger.Warn("bus: the broker has closed; ending the subscriptions", "group", g.name)
			g.closeAll()
		case !errors.Is(err, context.Canceled):
			g.bus.options.Logger.Warn("bus: cannot consume; trying again", "group", g.name, "error", err)
		}
	}
	return nil
}
