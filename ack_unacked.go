package warren

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/rabbit"
)

// unackedSet is the unacked messages that one consumer, or gets, took from a
// queue. The queue's lock guards it.
//
// Each message is in a slot, which its Delivery names together with the generation
// that was issued for it. So settling costs the same in any order, and a stale
// Delivery finds another generation there.
type unackedSet struct {
	queue    *Queue
	consumer *Consumer // or nil
	channel  *Channel  // or nil
	autoAck  bool
	ended    bool // it will get no more messages

	free        int32           // one more than the first free slot's index, or 0
	stragglers  map[int32]*slot // those in use beyond the end of slots, which has shrunk
	slots       []slot
	count       int
	generations uint64

	revoked    tombstone     // why its deliveries were taken back
	ackTimeout time.Duration // or 0
	alarm      clock.Alarm

	older, newer *unackedSet
}

type slot struct {
	backlog.Entry
	generation uint64        // 0 if the slot is free
	since      clock.Instant // set only with an ackTimeout
	next       int32         // as unackedSet.free
}

func (u *unackedSet) addLocked(e backlog.Entry) Delivery {
	i := u.free - 1
	if i >= 0 {
		u.free = u.slots[i].next
	} else {
		i = u.growLocked()
	}
	u.count++
	u.generations++
	s := &u.slots[i]
	s.Entry, s.generation = e, u.generations
	if u.ackTimeout != 0 {
		u.startClockLocked(s)
	}
	if e.StoredIn != 0 {
		u.countStoredLocked(e.Bytes())
	}
	q := u.queue
	if u.autoAck {
		q.counters.deliveries.autoAckDeliveries++
	} else {
		q.consumers.unacked++
	}
	q.counters.Delivered++
	if e.Requeues > 0 {
		q.counters.Redelivered++
	}
	if q.vhost.broker.observers.want(EventDelivered) {
		u.observe(EventDelivered, e)
	}
	return Delivery{e.Message, u, u.generations, place{i, e.Requeues}}
}

// slotRef names a delivery without a pointer, so that lists of them cost the
// garbage collector nothing.
type slotRef struct {
	slot       int32
	generation uint64
}

func (d Delivery) ref() slotRef { return slotRef{d.slot, d.generation} }

func (u *unackedSet) holds(r slotRef) bool {
	s := u.slot(r.slot)
	return s != nil && s.generation == r.generation
}

// slot returns nil for one that is gone.
func (u *unackedSet) slot(i int32) *slot {
	if int(i) < len(u.slots) {
		return &u.slots[i]
	}
	return u.stragglers[i]
}

// inUse yields the slots that have a message, in no order.
func (u *unackedSet) inUse(yield func(int32, *slot) bool) {
	for i := range u.slots {
		if s := &u.slots[i]; s.generation != 0 && !yield(int32(i), s) {
			return
		}
	}
	maps.All(u.stragglers)(yield)
}

// growLocked returns a new slot.
func (u *unackedSet) growLocked() int32 {
	for {
		i := int32(len(u.slots))
		s := u.stragglers[i]
		u.slots = append(u.slots, orZero(s))
		if s == nil {
			return i
		}
		delete(u.stragglers, i)
	}
}

// shrinkLocked lets go of the slots of a burst, though a few are still in use.
func (u *unackedSet) shrinkLocked() {
	stragglers := make(map[int32]*slot, u.count)
	for i, s := range u.inUse {
		own := *s
		stragglers[i] = &own
	}
	u.slots, u.free, u.stragglers = nil, 0, stragglers
}

// deliveryIn needs a slot that is in use.
func (u *unackedSet) deliveryIn(i int32) Delivery {
	s := u.slot(i)
	return Delivery{s.Message, u, s.generation, place{i, s.Requeues}}
}

// takeLocked empties a slot that is in use.
func (u *unackedSet) takeLocked(i int32) backlog.Entry {
	s := u.slot(i)
	e := s.Entry
	if int(i) < len(u.slots) {
		s.Message, s.generation, s.next = nil, 0, u.free
		u.free = i + 1
	} else {
		delete(u.stragglers, i)
	}
	if !u.autoAck {
		u.queue.consumers.unacked--
	}
	if e.StoredIn != 0 {
		u.countStoredLocked(-e.Bytes())
	}
	u.count--
	if u.count == 0 {
		u.emptiedLocked()
	} else if len(u.slots) > 4*defaultPrefetch && u.count < len(u.slots)/64 {
		u.shrinkLocked()
	}
	return e
}

func (u *unackedSet) emptiedLocked() {
	if u.ended || len(u.slots) > defaultPrefetch || u.stragglers != nil {
		u.slots, u.free, u.stragglers = nil, 0, nil
	}
	if u.ended {
		u.alarm.Clear()
		if u.consumer != nil {
			u.consumer.setStalledLocked(false)
		}
		u.queue.consumers.unackedSets.remove(u)
	}
}

// requeueAllLocked requeues all that u holds, oldest first. The slots in unseen
// never reached the application, so they are not marked as redelivered.
func (u *unackedSet) requeueAllLocked(unseen map[int32]bool) {
	used := make([]int32, 0, u.count)
	for i := range u.inUse {
		used = append(used, i)
	}
	slices.SortFunc(used, func(a, b int32) int { return cmp.Compare(u.slot(a).generation, u.slot(b).generation) })
	how := requeue
	if u.channel != nil { // whose deliveries only a timeout takes back this way
		how = giveBack
	}
	for _, i := range used {
		if unseen[i] {
			u.settleLocked(i, putBack)
		} else {
			u.settleLocked(i, how)
		}
	}
	u.emptiedLocked()
}

// unackedList is a queue's unacked sets, oldest first.
type unackedList struct {
	oldest, newest *unackedSet
}

func (l *unackedList) add(u *unackedSet) {
	u.older = l.newest
	if u.older == nil {
		l.oldest = u
	} else {
		u.older.newer = u
	}
	l.newest = u
}

// remove does nothing if u has been removed.
func (l *unackedList) remove(u *unackedSet) {
	if u.older == nil && l.oldest != u {
		return
	}
	if u.older == nil {
		l.oldest = u.newer
	} else {
		u.older.newer = u.newer
	}
	if u.newer == nil {
		l.newest = u.older
	} else {
		u.newer.older = u.older
	}
	u.older, u.newer = nil, nil
}

// all allows the set in hand to be removed.
func (l *unackedList) all(yield func(*unackedSet) bool) {
	for u := l.oldest; u != nil; {
		next := u.newer
		if !yield(u) {
			return
		}
		u = next
	}
}

// ackTimeoutLocked chooses the timeout for a new set: its own, else the
// queue's, else its connection's. Zero is none.
func (q *Queue) ackTimeoutLocked(own time.Duration, ch *Channel) time.Duration {
	if q.vhost.broker.release.TimeoutCancelsConsumer && !q.traits.CountsDeliveries {
		return own
	}
	if q.settings.ackTimeout != clock.Never {
		return cmp.Or(own, max(q.settings.ackTimeout, 1))
	}
	if ch != nil {
		return cmp.Or(own, ch.connection.options.AckTimeout)
	}
	return own
}

func (u *unackedSet) startClockLocked(s *slot) {
	b := u.queue.vhost.broker
	s.since = b.now()
	if !u.alarm.IsSet() {
		u.alarm.Set(&b.clock, s.since.Add(u.ackTimeout), u.checkTimeout)
	}
}

// checkTimeout closes the consumer or its channel if it has held a delivery too long.
func (u *unackedSet) checkTimeout() {
	if !u.overdue() {
		return
	}
	const advice = "timed out. Timeout value used: %d ms. This timeout value can be configured, see consumers doc guide to learn more"
	b, limit := u.queue.vhost.broker, u.ackTimeout.Milliseconds()
	b.logger().Warn("warren: consumer closed for holding a delivery too long", "queue", u.queue.name, "timeout", u.ackTimeout)
	if u.channel == nil {
		u.consumer.stop(refusal(rabbit.PreconditionFailed, ErrAckTimeout, "delivery acknowledgement from %s timed out after %v", u.queue.resource(), u.ackTimeout), true)
		return
	}
	cause := refusal(rabbit.PreconditionFailed, ErrAckTimeout, "delivery acknowledgement on channel %d "+advice, u.channel.number, limit)
	switch q := u.queue; {
	case !b.release.TimeoutCancelsConsumer || !q.traits.CountsDeliveries:
		u.channel.close(cause)
	case u.consumer != nil:
		u.consumer.stop(cause, true) // its tags stay outstanding, and settling them does nothing
	default:
		q.mu.Lock()
		defer q.unlock()
		u.requeueAllLocked(nil)
		q.rebalanceLocked()
	}
}

func (u *unackedSet) overdue() bool {
	b := u.queue.vhost.broker
	u.queue.mu.Lock()
	defer u.queue.unlock()
	u.queue.ackAllMarkedLocked()
	u.alarm.Clear()
	var deadline clock.Instant
	for _, s := range u.inUse {
		deadline = clock.Earlier(deadline, s.since.Add(u.ackTimeout))
	}
	if deadline.Passed(b.now()) {
		return true
	}
	u.alarm.Set(&b.clock, deadline, u.checkTimeout)
	return false
}
