package warren

import (
	"cmp"
	"slices"
)

// rotation is whose turn it is among a queue's consumers. One that is found to
// have no room leaves, and joins at the back when it settles something, so full
// consumers cost nothing.
type rotation struct {
	ranks []*rank // highest priority first
}

// rank is the consumers of one priority. Those in the rotation form a ring.
type rank struct {
	priority int64
	members  int
	turn     *Consumer
}

func (r *rotation) first() *Consumer {
	for _, rank := range r.ranks {
		if rank.turn != nil {
			return rank.turn
		}
	}
	return nil
}

func (r *rank) advance() { r.turn = r.turn.after }

func (r *rotation) find(priority int64) (int, bool) {
	return slices.BinarySearchFunc(r.ranks, priority, func(r *rank, priority int64) int {
		return cmp.Compare(priority, r.priority)
	})
}

func (r *rotation) enrol(c *Consumer) {
	i, found := r.find(c.priority)
	if !found {
		r.ranks = slices.Insert(r.ranks, i, &rank{priority: c.priority})
	}
	c.rank = r.ranks[i]
	c.rank.members++
}

func (r *rotation) dismiss(c *Consumer) {
	c.leaveRotation()
	if c.rank.members--; c.rank.members == 0 {
		i, _ := r.find(c.priority)
		r.ranks = slices.Delete(r.ranks, i, i+1)
	}
}

// joinRotation does nothing if c is in it, or is not to be served.
func (c *Consumer) joinRotation() {
	if c.after != nil || !c.served {
		return
	}
	if first := c.rank.turn; first == nil {
		c.before, c.after, c.rank.turn = c, c, c
	} else {
		c.before, c.after = first.before, first
		c.before.after, first.before = c, c
	}
}

func (c *Consumer) leaveRotation() {
	switch {
	case c.after == nil:
		return
	case c.after == c:
		c.rank.turn = nil
	case c.rank.turn == c:
		c.rank.turn = c.after
	}
	c.before.after, c.after.before = c.after, c.before
	c.before, c.after = nil, nil
}
