package warren

import (
	"cmp"
	"container/heap"
	"container/list"

	"github.com/google/btree"
)

const btreeDegree = 16

// consumerSet is all who take messages from one queue.
type consumerSet struct {
	rotation rotation
	waiters  waiters
	unacked  int // but for what auto-ack consumers hold

	count       int
	ever        uint64
	active      *Consumer // the only one served, in a queue with a single active consumer
	unackedSets unackedList
	gets        *unackedSet // the deliveries from Get and Next
}

func (s *consumerSet) addLocked(c *Consumer, exclusive bool) {
	c.exclusive = exclusive
	if lone := s.rotation.first(); s.count == 1 && lone != nil && lone.passedOver {
		lone.leaveRotation()
	}
	s.count++
	s.ever++
	c.serial = s.ever
	s.unackedSets.add(&c.unackedSet)
	s.rotation.add(c)
	s.noteOnlyLocked()
	if c.queue.singleActive {
		s.electLocked()
	} else {
		c.serve(true)
	}
}

func (s *consumerSet) removeLocked(c *Consumer) {
	s.count--
	s.rotation.remove(c)
	s.noteOnlyLocked()
	if s.active == c {
		s.active = nil
	}
	if c.queue.singleActive {
		s.electLocked()
	}
}

func (s *consumerSet) noteOnlyLocked() {
	s.rotation.only = nil
	if s.count == 1 {
		s.rotation.only = s.seniorLocked()
	}
}

// seniorLocked returns the oldest consumer of the highest priority. There must be one.
func (s *consumerSet) seniorLocked() *Consumer {
	highest, _ := s.rotation.groups.Max()
	return highest.members.Front().Value.(*Consumer)
}

// exclusive returns the consumer that allows no other, or nil.
func (s *consumerSet) exclusive() *Consumer {
	if c := s.rotation.only; c != nil && c.exclusive {
		return c
	}
	return nil
}

// electLocked chooses the single active consumer: the oldest of the highest
// priority. A classic queue then keeps it. A quorum queue prefers a larger prefetch to
// age, and changes to a higher priority once the present one has settled what it holds.
func (s *consumerSet) electLocked() {
	if s.count == 0 {
		return
	}
	senior := s.seniorLocked()
	if c := s.active; c != nil {
		stays := !c.queue.traits.PreemptsActiveConsumer || c.group == senior.group
		c.serve(stays)
		if stays || c.count > 0 {
			return
		}
	}
	s.active = senior
	if s.active.queue.traits.PreemptsActiveConsumer {
		for e := senior.membership; e != nil; e = e.Next() {
			if c := e.Value.(*Consumer); c.credit() > s.active.credit() {
				s.active = c
			}
		}
	}
	s.active.serve(true)
}

// credit is c's prefetch as a quorum queue of RabbitMQ's counts it, which is also for
// an auto-ack consumer.
func (c *Consumer) credit() int {
	prefetch := cmp.Or(c.ignoredPrefetch, c.prefetch)
	if prefetch == Unlimited {
		return 2000
	}
	return prefetch
}

// serve lets c have messages, or stops that.
func (c *Consumer) serve(served bool) {
	c.served = served && !c.stopping
	if c.served {
		c.joinRotation()
	} else {
		c.leaveRotation()
	}
}

// rotation is whose turn it is among a queue's consumers. One that is found to
// have no room leaves, and joins at the back when it settles something, so full
// consumers cost nothing.
type rotation struct {
	only   *Consumer                     // if the queue has just one, which spares two cache misses
	ready  groupHeap                     // has every group with a turn, and perhaps others
	groups *btree.BTreeG[*priorityGroup] // nil while there are none
}

// priorityGroup is the consumers of one priority. Those in the rotation form a ring.
type priorityGroup struct {
	turn     *Consumer
	index    int // in ready, or -1
	priority int64
	members  list.List // oldest first
}

func (r *rotation) first() *Consumer {
	if r.only != nil {
		return r.only.after // itself, or nil if it has left
	}
	for len(r.ready) > 1 && r.ready[0].turn == nil {
		heap.Pop(&r.ready)
	}
	if len(r.ready) == 0 {
		return nil
	}
	return r.ready[0].turn
}

func (r *rotation) add(c *Consumer) {
	if r.groups == nil {
		lower := func(a, b *priorityGroup) bool { return a.priority < b.priority }
		r.groups = btree.NewWithFreeListG(btreeDegree, lower, btree.NewFreeListG[*priorityGroup](1))
	}
	c.group = &priorityGroup{priority: c.priority, index: -1}
	if existing, ok := r.groups.Get(c.group); ok {
		c.group = existing
	} else {
		r.groups.ReplaceOrInsert(c.group)
	}
	c.membership = c.group.members.PushBack(c)
}

func (r *rotation) remove(c *Consumer) {
	c.leaveRotation()
	g := c.group
	g.members.Remove(c.membership)
	if g.members.Len() > 0 {
		return
	}
	if g.index >= 0 {
		heap.Remove(&r.ready, g.index)
	}
	r.groups.Delete(g)
	if r.groups.Len() == 0 {
		*r = rotation{}
	}
}

// joinRotation does nothing if c is in it, or is not to be served.
func (c *Consumer) joinRotation() {
	c.passedOver = false
	if c.after == nil && c.served {
		c.enterRing()
	}
}

func (c *Consumer) enterRing() {
	g := c.group
	if first := g.turn; first != nil {
		c.before, c.after = first.before, first
		c.before.after, first.before = c, c
		return
	}
	c.before, c.after, g.turn = c, c, c
	if g.index < 0 {
		heap.Push(&c.queue.consumers.rotation.ready, g)
	}
}

// endTurn follows a delivery to the first in the rotation.
func (c *Consumer) endTurn() {
	if c.after != c {
		c.group.turn = c.after
	}
	if c.count >= c.prefetch && c.queue.traits.DropsFullConsumers {
		c.leaveRotation()
	}
}

func (c *Consumer) leaveRotation() {
	switch {
	case c.after == nil:
		return
	case c.after == c:
		c.group.turn = nil
	case c.group.turn == c:
		c.group.turn = c.after
	}
	c.before.after, c.after.before = c.after, c.before
	c.before, c.after = nil, nil
}

// groupHeap has the highest priority first.
type groupHeap []*priorityGroup

func (h groupHeap) Len() int           { return len(h) }
func (h groupHeap) Less(i, j int) bool { return h[i].priority > h[j].priority }

func (h groupHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *groupHeap) Push(item any) {
	g := item.(*priorityGroup)
	g.index = len(*h)
	*h = append(*h, g)
}

func (h *groupHeap) Pop() any {
	last := len(*h) - 1
	g := (*h)[last]
	g.index, (*h)[last], *h = -1, nil, (*h)[:last]
	return g
}
