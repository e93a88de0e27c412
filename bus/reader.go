package bus

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/warren/warren"
)

// read shares out deliveries until the last member has gone.
func (g *group) read(consumer Consumer) {
	defer close(g.done)
	for consumer != nil {
		g.mu.Lock()
		matcher := g.matcher
		g.mu.Unlock()
		for d, ok := consumer.Next(); ok; d, ok = consumer.Next() {
			g.assign(d, matcher.match(keyOf(d)))
		}
		consumer = g.reopen(g.finish(consumer))
	}
}

// assign gives d to the candidate with the least to do.
func (g *group) assign(d Delivery, candidates []candidate) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(candidates) == 0 {
		g.adoptLocked(d)
		return
	}
	best := candidates[0]
	if len(candidates) > 1 {
		g.turn = (g.turn + 1) % len(candidates) // equals take turns
		best = candidates[g.turn]
		for _, c := range candidates {
			if c.freerThan(best.Subscription) {
				best = c
			}
		}
	}
	j := &job{
		Context: g.bus.handling, subscription: best.Subscription, delivery: d, handler: best.handler,
		attempt: int(max(header[int64](d, attemptHeader), 1)),
	}
	if j.handler.orderBy != nil {
		g.mu.Unlock() // the key function is the user's
		j.findOrderKey(g.bus)
		g.mu.Lock()
	}
	best.addLocked(j)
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
		case errors.Is(err, warren.ErrClosed) || errors.Is(err, ErrClosed):
			g.closeAll()
		case !errors.Is(err, context.Canceled):
			g.bus.options.Logger.Warn("bus: cannot consume; trying again", "group", g.name, "error", err)
		}
	}
	return nil
}
