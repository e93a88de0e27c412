package bus

import (
	"slices"
	"strings"

	"github.com/warren/warren"
)

// candidate is a member with its handler for some key.
type candidate struct {
	*Subscription
	handler *Handler
}

// matcher finds the candidates for a key. Only a group's reader uses it.
type matcher struct {
	members []*Subscription
	// patterns has a queue for each one with a wildcard, and is never published to.
	// So patterns mean here just what they mean to the broker.
	patterns *warren.Exchange
	known    map[string][]candidate
}

const mostKnownKeys = 1024

func newMatcher(members []*Subscription) *matcher {
	m := &matcher{members: slices.Clone(members), known: map[string][]candidate{}}
	var scratch *warren.Broker // it holds no message, so it needs no Close
	for _, s := range members {
		for _, h := range s.handlers {
			if !hasWildcard(h.pattern) {
				continue
			}
			if scratch == nil {
				scratch = warren.New()
				m.patterns, _ = scratch.Exchange("amq.topic")
			}
			if q, err := scratch.DeclareQueue(patternQueue(h.pattern), nil); err == nil {
				_, _ = q.Bind(m.patterns, h.pattern, nil) // the group's own queue has been bound so
			}
		}
	}
	return m
}

func patternQueue(pattern string) string { return "pattern " + pattern }

func (m *matcher) match(key string) []candidate {
	candidates, known := m.known[key]
	if known {
		return candidates
	}
	var matching []*warren.Queue
	if m.patterns != nil {
		matching = m.patterns.Route(key, nil)
	}
	for _, s := range m.members {
		i := slices.IndexFunc(s.handlers, func(h Handler) bool {
			return h.pattern == key || slices.ContainsFunc(matching, func(q *warren.Queue) bool { return q.Name() == patternQueue(h.pattern) })
		})
		if i >= 0 {
			candidates = append(candidates, candidate{s, &s.handlers[i]})
		}
	}
	if len(m.known) == mostKnownKeys {
		clear(m.known)
	}
	m.known[strings.Clone(key)] = candidates // or it would keep the whole message
	return candidates
}
