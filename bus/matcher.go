package bus

import (
	"slices"
	"strings"
)

// candidate is a member with its handler for some key.
type candidate struct {
	*Subscription
	handler *Handler
}

// matcher finds the candidates for a key. Only a group's reader uses it.
type matcher struct {
	members []*Subscription
	known   map[string]*match
	last    *match // or nil
}

type match struct {
	key        string
	candidates []candidate
}

const mostKnownKeys = 1024

func newMatcher(members []*Subscription) *matcher {
	return &matcher{members: slices.Clone(members), known: map[string]*match{}}
}

func (m *matcher) match(key string) []candidate {
	if m.last == nil || m.last.key != key {
		if m.last = m.known[key]; m.last == nil {
			m.last = m.search(strings.Clone(key)) // or it would keep the whole message
		}
	}
	return m.last.candidates
}

func (m *matcher) search(key string) *match {
	var candidates []candidate
	for _, s := range m.members {
		if i := slices.IndexFunc(s.handlers, func(h Handler) bool { return matches(h.pattern, key) }); i >= 0 {
			candidates = append(candidates, candidate{s, &s.handlers[i]})
		}
	}
	if len(m.known) == mostKnownKeys {
		clear(m.known)
	}
	m.known[key] = &match{key, candidates}
	return m.known[key]
}

// matches is a topic exchange's rule, for one pattern.
func matches(pattern, key string) bool {
	want, have := strings.Split(pattern, "."), strings.Split(key, ".")
	afterHash, taken := -1, 0 // where to go on if the last # is to take another word
	for w, h := 0, 0; w < len(want) || h < len(have); {
		switch {
		case w < len(want) && want[w] == "#":
			w++
			afterHash, taken = w, h
		case w < len(want) && h < len(have) && (want[w] == "*" || want[w] == have[h]):
			w, h = w+1, h+1
		case afterHash >= 0 && taken < len(have):
			taken++
			w, h = afterHash, taken
		default:
			return false
		}
	}
	return true
}

func hasWildcard(name string) bool {
	if strings.IndexByte(name, '*') < 0 && strings.IndexByte(name, '#') < 0 {
		return false
	}
	for word := range strings.SplitSeq(name, ".") {
		if word == "*" || word == "#" {
			return true
		}
	}
	return false
}
