package warren

import "slices"

// set is a list without repeats that searches while it is short, and keeps a
// map once it is not.
type set[T comparable] struct {
	items []T
	known map[T]struct{} // a prefix of items
}

func (s *set[T]) add(item T) bool {
	const longestSearch = 16
	if len(s.items) <= longestSearch {
		if slices.Contains(s.items, item) {
			return false
		}
	} else {
		for _, other := range s.items[len(s.known):] {
			insert(&s.known, other, struct{}{})
		}
		if _, found := s.known[item]; found {
			return false
		}
	}
	s.items = append(s.items, item)
	return true
}

// reset costs what was added, not what the set has ever held.
func (s *set[T]) reset() {
	if s.known != nil {
		for _, item := range s.items[:len(s.known)] {
			delete(s.known, item)
		}
	}
	var zero T
	for i := len(s.items) - 1; i >= 0; i-- { // for the usual one or two, quicker than clear
		s.items[i] = zero
	}
	s.items = s.items[:0]
}

// insert adds to a map that is made on first use.
func insert[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}
