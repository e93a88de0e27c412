package warren

import (
	"math/bits"
	"slices"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
)

// priorityLanes is the backlog of a queue with a maximum priority.
type priorityLanes struct {
	lanes    []*lane   // by priority; each is made on first use
	occupied [4]uint64 // a bit for each lane that is not empty
}

func (p *priorityLanes) enter(e backlog.Entry) *lane {
	i := min(int(e.Message.Priority()), len(p.lanes)-1)
	if p.lanes[i] == nil {
		p.lanes[i] = new(lane)
	}
	p.occupied[i/64] |= 1 << (i % 64)
	return p.lanes[i]
}

func (p *priorityLanes) highest() int {
	word := len(p.occupied) - 1
	for p.occupied[word] == 0 {
		word--
	}
	return 64*word + bits.Len64(p.occupied[word]) - 1
}

func (p *priorityLanes) push(e backlog.Entry)    { p.enter(e).push(e) }
func (p *priorityLanes) requeue(e backlog.Entry) { p.enter(e).requeue(e) }
func (p *priorityLanes) front() backlog.Entry    { return p.lanes[p.highest()].front() }
func (p *priorityLanes) pop() backlog.Entry      { return p.popFrom(p.highest()) }

func (p *priorityLanes) popFrom(i int) backlog.Entry {
	e := p.lanes[i].pop()
	if p.lanes[i].empty() {
		p.occupied[i/64] &^= 1 << (i % 64)
	}
	return e
}

func (p *priorityLanes) first(n int) (entries []backlog.Entry) {
	for _, l := range slices.Backward(p.lanes) {
		if l != nil {
			entries = append(entries, l.first(n-len(entries))...)
		}
	}
	return entries
}

// expire removes the expired messages at the head of every lane, not only the
// highest, and returns the next deadline there.
func (p *priorityLanes) expire(now clock.Instant, expired func(backlog.Entry)) (next clock.Instant) {
	for i, l := range slices.Backward(p.lanes) {
		for l != nil && !l.empty() {
			if deadline := l.front().Deadline; !deadline.Passed(now) {
				next = clock.Earlier(next, deadline)
				break
			}
			expired(p.popFrom(i))
		}
	}
	return next
}
