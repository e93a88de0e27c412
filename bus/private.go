package bus

import (
	"context"
	"fmt"

	"github.com/warren/warren/bus/internal/transport"
)

// A private group fetches all its events as they come, so its backlog can be
// measured here, in the same way on every transport.

// crowdingStep is by how many bytes the private backlogs grow between two
// questions to the transport.
const crowdingStep = 16 << 10

// overheadOf estimates the memory that a delivery takes beyond its body.
func overheadOf(d transport.Delivery) int64 {
	size := 256
	for name, value := range d.Headers() {
		text, _ := value.(string)
		size += len(name) + len(text)
	}
	return int64(size)
}

// limitPrivate is called when the group has taken in that many bytes.
func (g *group) limitPrivate(added int64) {
	b := g.bus
	if s, waiting, _ := g.backlog(); s != nil && s.options.MaxBacklog > 0 && waiting > s.options.MaxBacklog {
		s.dropBacklog(fmt.Errorf("%w: more than %d events were waiting", ErrTooSlow, s.options.MaxBacklog))
	}
	held := b.privateBytes.Load()
	if held/crowdingStep == (held-added)/crowdingStep || b.makingRoom.Swap(true) {
		return
	}
	defer b.makingRoom.Store(false)
	for b.transport.Crowded(b.privateBytes.Load()) {
		s, waiting := b.furthestBehind()
		if s == nil {
			return
		}
		s.dropBacklog(fmt.Errorf("%w: its %d waiting events were taking the room of others", ErrTooSlow, waiting))
	}
}

// backlog returns a private group's member, or nil, and the events that no worker is free for.
func (g *group) backlog() (member *Subscription, waiting int, bytes int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for s := range g.members {
		member, waiting = s, s.load-s.size*max(s.batchSize, 1)
	}
	for _, f := range g.session.feeds {
		bytes += f.heldBytes
	}
	return member, waiting, bytes
}

func (b *Bus) furthestBehind() (worst *Subscription, events int) {
	var most int64
	for _, g := range b.currentGroups() {
		if g.kind != transport.Private {
			continue
		}
		if s, waiting, bytes := g.backlog(); waiting > 0 && bytes > most {
			worst, events, most = s, waiting, bytes
		}
	}
	return worst, events
}

// dropBacklog ends a private subscription, and returns when its memory is free.
func (s *Subscription) dropBacklog(reason error) {
	g := s.group
	g.bus.options.Logger.Warn("bus: ending a private subscription", "group", g.name, "topic", s.handlers[0].pattern, "error", reason)
	s.abort(reason)
	g.deletePrivate()
}

// deletePrivate does not wait for a running handler, which may be stuck. During
// Shutdown it leaves the group to be counted first.
func (g *group) deletePrivate() {
	b := g.bus
	b.mu.Lock()
	stopped := b.stopped && b.known[g.name]
	if stopped {
		b.private = append(b.private, g.name)
	}
	b.mu.Unlock()
	if !stopped {
		ctx, cancel := context.WithTimeout(b.alive, setUpTimeout)
		defer cancel()
		_ = b.deleteGroup(ctx, g.name, transport.Private) // failing that, the transport lets it expire
	}
}

// forgetUnlessStopped keeps Shutdown from counting the events of a group that was
// closed before it.
func (b *Bus) forgetUnlessStopped(group string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.stopped {
		delete(b.known, group)
	}
}
