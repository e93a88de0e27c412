package pattern

import (
	"iter"
	"math"
)

// Set holds values with patterns. It files each under text that its pattern
// requires, so a name meets only the patterns that may match it. It is empty when
// zero, and not safe for concurrent use.
type Set[T comparable] struct {
	keys    map[T]Key
	filed   map[string]map[T]struct{}
	lengths map[int]int // how many texts in filed have each length
}

// Key is the texts that a pattern is filed under. Every name that it matches
// contains one of them.
type Key struct{ texts clause }

var anyName = clause{""}

// Add adds a value that is not in the set.
func (s *Set[T]) Add(value T, p Pattern) Key {
	if s.keys == nil {
		s.keys, s.filed, s.lengths = map[T]Key{}, map[string]map[T]struct{}{}, map[int]int{}
	}
	key := Key{s.rarest(p.required)}
	s.keys[value] = key
	for _, text := range key.texts {
		if s.filed[text] == nil {
			s.filed[text] = map[T]struct{}{}
			s.lengths[len(text)]++
		}
		s.filed[text][value] = struct{}{}
	}
	return key
}

// rarest prefers what sets a pattern apart from the others to what they share.
func (s *Set[T]) rarest(clauses []clause) clause {
	best, fewest := anyName, math.MaxInt
	for _, c := range clauses {
		others := 0
		for _, text := range c {
			others += len(s.filed[text])
		}
		if others < fewest || others == fewest && c.strength() > best.strength() {
			best, fewest = c, others
		}
	}
	return best
}

// Remove removes a value, and returns the key that it had.
func (s *Set[T]) Remove(value T) Key {
	key := s.keys[value]
	delete(s.keys, value)
	for _, text := range key.texts {
		values, found := s.filed[text]
		delete(values, value)
		if !found || len(values) > 0 {
			continue
		}
		delete(s.filed, text)
		s.lengths[len(text)]--
		if s.lengths[len(text)] == 0 {
			delete(s.lengths, len(text))
		}
	}
	return key
}

// Candidates yields every value whose pattern matches name, and perhaps others.
// It may yield one twice.
func (s *Set[T]) Candidates(name string) iter.Seq[T] {
	return func(yield func(T) bool) {
		if len(s.keys) == 0 {
			return
		}
		framed := edge + name + edge
		for length := range s.lengths {
			last := len(framed) - length
			if length == 0 {
				last = 0
			}
			for i := 0; i <= last; i++ {
				for value := range s.filed[framed[i:i+length]] {
					if !yield(value) {
						return
					}
				}
			}
		}
	}
}
