package bus

import (
	"fmt"
	"time"
)

// grace is how long after a member's coming or going an event with no handler is
// held before it is parked. A program that subscribes a group's handlers one by
// one, or closes them so, thus parks none of its backlog.
const grace = time.Second

// orphans are the deliveries that no member has a handler for.
type orphans struct {
	deliveries []Delivery
	tended     bool
}

func (o *orphans) surrender() []Delivery {
	deliveries := o.deliveries
	o.deliveries = nil
	return deliveries
}

func (g *group) adoptLocked(d Delivery) {
	if g.orphans.deliveries = append(g.orphans.deliveries, d); !g.orphans.tended {
		g.orphans.tended = true
		g.bus.running.Go(g.parkOrphans)
	}
}

func (g *group) parkOrphans() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(g.orphans.deliveries) > 0 && !g.ended {
		wait := time.Until(g.changedAt.Add(grace))
		if g.restarted || len(g.bus.changing) > 0 { // its handler may be on the way in, behind its pattern
			wait = max(wait, 10*time.Millisecond)
		}
		if wait > 0 {
			g.mu.Unlock()
			sleep(wait, g.wanted.Done())
		} else {
			d := g.orphans.deliveries[0]
			g.orphans.deliveries = g.orphans.deliveries[1:]
			g.mu.Unlock()
			g.park(d, 0, fmt.Errorf("the group has no handler for %q", keyOf(d)), g.wanted.Done())
		}
		g.mu.Lock()
	}
	g.orphans.tended = false
}
