package bus

import (
	"slices"
	"strings"

	"github.com/warren/warren/internal/match"
)

// candidate is a member with its handler for some key.
type candidate struct {
	*Subscription
	handler *Handler
}

// matcher finds the candidates for a key. Only a group's reader uses it.
type matcher struct {
	members []*Subscription
	known   map[string]*keyMatch
	last    *keyMatch // or nil
}

type keyMatch struct {
	key        string
	candidates []candidate
}

const mostKnownKeys = 1024

func newMatcher(members []*Subscription) *matcher {
	return &matcher{members: slices.Clone(members), known: map[string]*keyMatch{}}
}

func (m *matcher) match(key string) []candidate {
	if m.last == nil || m.last.key != key {
		m.last = m.known[key]
		if m.last == nil {
			m.last = m.search(strings.Clone(key)) // or it would keep the whole message
		}
	}
	return m.last.candidates
}

func (m *matcher) search(key string) *keyMatch {
	var candidates []candidate
	for _, s := range m.members {
		if i := slices.IndexFunc(s.handlers, func(h Handler) bool { return match.Topic(h.pattern, key) }); i >= 0 {
			candidates = append(candidates, candidate{s, &s.handlers[i]})
		}
	}
	if len(m.known) == mostKnownKeys {
		clear(m.known)
	}
	m.known[key] = &keyMatch{key, candidates}
	return m.known[key]
}

func hasWildcard(name string) bool { return match.HasWildcard(name) }
