package warren

import (
	"sync"
	"sync/atomic"
)

// bindingSet is bindings that match together. A change costs the same however
// many there are, since the list that routing reads is rebuilt on demand.
type bindingSet struct {
	cached atomic.Pointer[targets]

	mu      sync.Mutex
	members []*Binding
}

func (s *bindingSet) add(b *Binding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b.position = len(s.members)
	s.members = append(s.members, b)
	s.cached.Store(nil)
}

func (s *bindingSet) remove(b *Binding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.members) - 1
	s.members[b.position] = s.members[last]
	s.members[b.position].position = b.position
	s.members[last] = nil
	if s.members = s.members[:last]; last == 0 {
		s.members = nil
	}
	s.cached.Store(nil)
}

// empty is for whoever holds the virtual host's lock.
func (s *bindingSet) empty() bool { return len(s.members) == 0 }

// targets are the distinct destinations of a bindingSet.
type targets struct {
	queues    []*Queue
	exchanges []*Exchange
	first     [1]*Queue // room for the usual case, which saves routing a cache miss
}

var noTargets targets

func (s *bindingSet) targets() *targets {
	if t := s.cached.Load(); t != nil {
		return t
	}
	return s.rebuild()
}

func (s *bindingSet) rebuild() *targets {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &noTargets
	if !s.empty() {
		t = new(targets)
		queues := set[*Queue]{items: t.first[:0]}
		for _, b := range s.members {
			if b.queue != nil {
				queues.add(b.queue)
			} else {
				t.exchanges = append(t.exchanges, b.exchange)
			}
		}
		t.queues = queues.items
	}
	s.cached.Store(t)
	return t
}
