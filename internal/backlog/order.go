package backlog

import (
	"math/bits"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/property"
)

// Order is the rule by which messages leave. The zero Order is first in, first
// out, and a requeued message goes back to its place.
type Order struct {
	// MaxPriority, if it is not 0, serves higher priorities first.
	MaxPriority uint8
	// TwoPriorities is a quorum queue's order. Requeued messages go first, as they
	// came back. Then those of priority 5 and more do, except that every third turn
	// goes to the oldest message of either class.
	TwoPriorities bool

	strict bool
}

// Strict is a quorum queue's order since RabbitMQ 4.3. Requeued messages go first,
// as they came back, and then the highest of 32 priorities.
var Strict = Order{MaxPriority: 31, strict: true}

// strictDefault is the priority, in [Strict], of a message that has none.
const strictDefault = 4

// laneOfRequeued returns the index of the lane that takes every requeued message,
// or -1 if each goes back to its place.
func (o Order) laneOfRequeued() int {
	switch {
	case o.TwoPriorities:
		return requeuedLane
	case o.strict:
		return int(o.MaxPriority) + 1
	}
	return -1
}

// The lanes of TwoPriorities.
const (
	normalLane = iota
	highLane
	requeuedLane

	lowestHighPriority = 5
)

// lanes is what a backlog with priorities has beside its first lane.
type lanes struct {
	Order
	all      []*lane   // each is made on first use
	occupied [4]uint64 // a bit for each lane that is not empty
	turn     int
	requeues uint64
}

func newLanes(o Order, first *lane) *lanes {
	l := &lanes{Order: o, all: make([]*lane, max(int(o.MaxPriority), o.laneOfRequeued())+1)}
	l.all[0] = first
	return l
}

// laneFor returns the index of the lane that takes a priority.
func (o Order) laneFor(priority uint8) int {
	if o.TwoPriorities && priority >= lowestHighPriority {
		return highLane
	}
	return int(min(priority, o.MaxPriority))
}

// laneOf is laneFor that tells a priority of 0 from none.
func (o Order) laneOf(priority uint8, properties property.List) int {
	if o.strict && priority == 0 {
		if _, given := properties.Get(property.Priority); !given {
			return strictDefault
		}
	}
	return o.laneFor(priority)
}

// These two let Backlog.laneFor and laneOf be inlined, so that a backlog with one
// lane pays nothing for them.
func (l *lanes) laneOfContents(c *message.Contents) int { return l.laneOf(c.Priority, c.Properties) }
func (l *lanes) laneOfPacked(p *message.Packed) int     { return l.laneOf(p.Priority(), p.Properties()) }

func (l *lanes) occupy(i int) *lane {
	if l.all[i] == nil {
		l.all[i] = new(lane)
	}
	l.occupied[i/64] |= 1 << (i % 64)
	return l.all[i]
}

func (l *lanes) vacate(i int) { l.occupied[i/64] &^= 1 << (i % 64) }

// next returns the index of the lane whose front leaves next.
func (l *lanes) next() int {
	word := (len(l.all) - 1) / 64
	for l.occupied[word] == 0 {
		word--
	}
	i := 64*word + bits.Len64(l.occupied[word]) - 1
	if normal := l.all[normalLane]; l.TwoPriorities && i == highLane && !normal.empty() {
		return chooseClass(l.turn, normal.frontSequence(), l.all[highLane].frontSequence())
	}
	return i
}

// chooseClass is the choice of TwoPriorities while both classes have a message.
func chooseClass(turn int, normal, high uint64) int {
	if turn%3 == 2 && normal < high {
		return normalLane
	}
	return highLane
}
