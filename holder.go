package warren

import (
	"cmp"
	"slices"
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
)

// holder has unacked messages of one queue: it is a consumer, or stands for
// gets. The queue's lock guards it.
//
// Each message is in a slot, which its Delivery names together with the ticket
// that was issued for it. So settling costs the same in any order, and a stale
// Delivery finds another ticket there.
type holder struct {
	queue    *Queue
	consumer *Consumer // or nil
	channel  *Channel  // or nil
	autoAck  bool
	ended    bool // it will get no more messages

	free    int32 // one more than the first free slot's index, or 0
	slots   []slot
	held    int
	tickets uint64

	revoked    error         // why its deliveries were taken back
	ackTimeout time.Duration // or 0
	alarm      clock.Alarm

	older, newer *holder
}

type slot struct {
	backlog.Entry
	ticket uint64        // 0 if the slot is free
	since  clock.Instant // set only with an ackTimeout
	next   int32         // as holder.free
}

func (h *holder) holdLocked(e backlog.Entry) Delivery {
	i := h.free - 1
	if i >= 0 {
		h.free = h.slots[i].next
	} else {
		i = int32(len(h.slots))
		h.slots = append(h.slots, slot{})
	}
	h.held++
	h.tickets++
	s := &h.slots[i]
	s.Entry, s.ticket = e, h.tickets
	if h.ackTimeout != 0 {
		h.startClockLocked(s)
	}
	q := h.queue
	if !h.autoAck {
		q.unacked++
	}
	if q.counters.Delivered++; e.Requeues > 0 {
		q.counters.Redelivered++
	}
	if q.vhost.broker.observers.want(EventDelivered) {
		h.observe(EventDelivered, e)
	}
	return Delivery{e.Message, h, h.tickets, place{i, e.Requeues}}
}

func (h *holder) holds(d Delivery) bool {
	return int(d.slot) < len(h.slots) && h.slots[d.slot].ticket == d.ticket
}

// takeLocked empties a slot that is in use.
func (h *holder) takeLocked(i int32) backlog.Entry {
	s := &h.slots[i]
	e := s.Entry
	s.Message, s.ticket, s.next = nil, 0, h.free
	h.free = i + 1
	if !h.autoAck {
		h.queue.unacked--
	}
	if h.held--; h.held == 0 {
		h.emptiedLocked()
	}
	return e
}

func (h *holder) emptiedLocked() {
	if h.ended || len(h.slots) > defaultPrefetch {
		h.slots, h.free = nil, 0
	}
	if h.ended {
		h.alarm.Clear()
		h.queue.holders.remove(h)
	}
}

// releaseLocked requeues all that h holds, oldest first. The slots in unseen
// never reached the application, so they are not marked as redelivered.
func (h *holder) releaseLocked(unseen map[int32]bool) {
	used := make([]int32, 0, h.held)
	for i, s := range h.slots {
		if s.ticket != 0 {
			used = append(used, int32(i))
		}
	}
	slices.SortFunc(used, func(a, b int32) int { return cmp.Compare(h.slots[a].ticket, h.slots[b].ticket) })
	for _, i := range used {
		if unseen[i] {
			h.settleLocked(i, putBack)
		} else {
			h.settleLocked(i, requeue)
		}
	}
	h.emptiedLocked()
}

// holderList is a queue's holders, oldest first.
type holderList struct {
	oldest, newest *holder
}

func (l *holderList) add(h *holder) {
	if h.older = l.newest; h.older == nil {
		l.oldest = h
	} else {
		h.older.newer = h
	}
	l.newest = h
}

// remove does nothing if h has been removed.
func (l *holderList) remove(h *holder) {
	if h.older == nil && l.oldest != h {
		return
	}
	if h.older == nil {
		l.oldest = h.newer
	} else {
		h.older.newer = h.newer
	}
	if h.newer == nil {
		l.newest = h.older
	} else {
		h.newer.older = h.older
	}
	h.older, h.newer = nil, nil
}

// all allows the holder in hand to be removed.
func (l *holderList) all(yield func(*holder) bool) {
	for h := l.oldest; h != nil; {
		next := h.newer
		if !yield(h) {
			return
		}
		h = next
	}
}
