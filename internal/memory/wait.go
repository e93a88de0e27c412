package memory

import (
	"container/list"
	"slices"
)

// Waiters are served line by line, and within a line oldest first. Nobody passes
// one who does not fit, or a large message would never get its turn.
const (
	// holdersLine has those who hold memory which they can give back only by going
	// on, as an open transaction does.
	holdersLine = iota
	ordinaryLine
	// oversizedLine has those who need more than the limit. They wait for an empty
	// broker, which may never come, so they hold up nobody.
	oversizedLine
	lines
)

// Waiter is a place in the line.
type Waiter struct {
	// Granted is closed once the cost is reserved.
	Granted chan struct{}

	cost, held int64
	line       *list.List
	place      *list.Element // nil once it has left
}

// Fits reports whether a cost is small, and has room, so that it needs no reservation.
func (b *Budget) Fits(cost int64) bool {
	return cost <= b.small && !b.awaited.Load() && cost <= b.room()
}

// TryReserve takes cost if it fits and nobody is ahead. Anything fits in an empty budget.
func (b *Budget) TryReserve(cost int64) bool {
	if !b.awaited.Load() {
		return b.reserve(cost)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	ahead := b.lines[holdersLine].Len() + b.lines[ordinaryLine].Len()
	return len(b.blocks) == 0 && (ahead == 0 || cost == 0) && b.reserve(cost)
}

func (b *Budget) reserve(cost int64) bool {
	for {
		taken := b.taken.Load()
		used := taken - b.given.Load() // too low only if taken has changed, and then the swap fails
		if cost > 0 && used > 0 && cost > b.limit-used {
			return false
		}
		if b.taken.CompareAndSwap(taken, taken+cost) {
			return true
		}
	}
}

// Join puts a publisher in line, who holds some bytes until it has had its turn.
// It returns nil if such publishers would then wait for each other for ever.
func (b *Budget) Join(cost, held int64) *Waiter {
	b.mu.Lock()
	defer b.mu.Unlock()
	w := &Waiter{Granted: make(chan struct{}), cost: cost, held: held, line: &b.lines[ordinaryLine]}
	switch {
	case held > 0 && held+cost > b.limit-b.heldByWaiters:
		return nil
	case held > 0:
		w.line = &b.lines[holdersLine]
		b.heldByWaiters += held + cost
	case cost > b.limit:
		w.line = &b.lines[oversizedLine]
	}
	w.place = w.line.PushBack(w)
	b.awaited.Store(true) // before the count is read, so that no Give is missed
	b.grantLocked()
	return w
}

// Leave gives up a place. It reports false if the cost has been reserved after all.
func (b *Budget) Leave(w *Waiter) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if w.place == nil {
		return false
	}
	b.removeLocked(w)
	b.grantLocked()
	return true
}

func (b *Budget) removeLocked(w *Waiter) {
	w.line.Remove(w.place)
	w.place = nil
	if w.held > 0 {
		b.heldByWaiters -= w.held + w.cost
	}
}

func (b *Budget) grantLocked() {
	b.notifyLocked()
	if len(b.blocks) == 0 {
		b.serveLocked(oversizedLine)
		if b.serveLocked(holdersLine) {
			b.serveLocked(ordinaryLine)
		}
	}
	b.awaited.Store(b.waitersLocked()+len(b.blocks)+len(b.watchers) > 0)
}

// serveLocked reports whether it has served the whole line.
func (b *Budget) serveLocked(line int) bool {
	for b.lines[line].Len() > 0 {
		w := b.lines[line].Front().Value.(*Waiter)
		if !b.reserve(w.cost) {
			return false
		}
		b.removeLocked(w)
		close(w.Granted)
	}
	return true
}

func (b *Budget) waitersLocked() (count int) {
	for i := range b.lines {
		count += b.lines[i].Len()
	}
	return count
}

// Blocked reports whether publishers wait, or would have to because of a Block.
// It also returns the reason of the oldest such block.
func (b *Budget) Blocked() (blocked bool, reason string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.blocks) > 0 {
		return true, *b.blocks[0]
	}
	return b.waitersLocked() > 0, ""
}

// Block refuses all reservations until unblock or [Budget.UnblockAll] is called.
func (b *Budget) Block(reason string) (unblock func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.blocks = append(b.blocks, &reason)
	b.awaited.Store(true)
	return func() { b.unblock(func(other *string) bool { return other == &reason }) }
}

// UnblockAll lifts every block.
func (b *Budget) UnblockAll() { b.unblock(func(*string) bool { return true }) }

func (b *Budget) unblock(lifted func(*string) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.blocks = slices.DeleteFunc(b.blocks, lifted)
	b.grantLocked()
}

// Awaited reports whether anybody is waiting for memory to be given back.
func (b *Budget) Awaited() bool { return b.awaited.Load() }

// IsShort reports whether giving memory back would help somebody who waits.
func (b *Budget) IsShort() bool {
	if !b.awaited.Load() {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.watchers) > 0 || len(b.blocks) == 0 && b.waitersLocked() > 0
}

// AddInTransit changes the bytes of the messages that the broker has yet to route on
// by itself: dead letters and delayed messages.
func (b *Budget) AddInTransit(bytes int64) {
	b.inTransit.Add(bytes)
	if bytes > 0 {
		b.grant()
	}
}

// Flooded reports whether messages in transit should pause, as what they have
// become is a quarter over the limit. They do not count themselves, so they never
// wait for each other.
func (b *Budget) Flooded() bool { return b.Used()-b.inTransit.Load()-b.limit/4-256<<10 > b.limit }

// AfterFlood calls notify once, as soon as the budget is not flooded. It runs under
// any lock that a caller of Give holds, so it may only start a goroutine.
func (b *Budget) AfterFlood(notify func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watchers = append(b.watchers, notify)
	b.awaited.Store(true)
	b.grantLocked()
}

func (b *Budget) notifyLocked() {
	if len(b.watchers) > 0 && !b.Flooded() {
		for _, notify := range b.watchers {
			notify()
		}
		b.watchers = nil
	}
}
