// Package index is a hash table that is read without a lock and without a
// write to shared memory, so readers on different cores never slow each other.
//
// Unlike sync.Map it is one word when empty, and lets a caller prepare a name once
// and look it up in many tables: what a trie needs of its edges.
package index

import (
	"iter"
	"math/bits"
	"sync/atomic"
)

// Map is empty when zero. Any number of goroutines may read it while one
// writes; the caller keeps writers apart.
type Map[T any] struct {
	table atomic.Pointer[table[T]]
}

type table[T any] struct {
	slots      []slot[T]
	live, used int // used includes deleted slots
}

// A slot gets its key once, and the tail last, which makes it visible. Deleting
// clears only the value, so the probe sequences that pass through it stay whole.
type slot[T any] struct {
	tail  atomic.Uint64
	head  uint64
	value atomic.Pointer[T]
	name  *string // if it is long
}

func (s *slot[T]) key() Key {
	key := Key{head: s.head, tail: s.tail.Load()}
	if s.name != nil {
		key.name = *s.name
	}
	return key
}

// Get returns the value for name, or nil.
func (m *Map[T]) Get(name string) *T { return m.Find(KeyOf(name)) }

// Find is Get for a name that is already a Key.
func (m *Map[T]) Find(key Key) *T {
	t := m.table.Load()
	if t == nil {
		return nil
	}
	if s, found := t.probe(key); found {
		return s.value.Load()
	}
	return nil
}

// probe returns the slot that key has, or else the one that it would get.
func (t *table[T]) probe(key Key) (s *slot[T], found bool) {
	mask := uint64(len(t.slots) - 1)
	for i := key.hash(); ; i++ {
		s = &t.slots[i&mask]
		tail := s.tail.Load()
		if tail == 0 || tail == key.tail && s.head == key.head && (tail != long || *s.name == key.name) {
			return s, tail != 0
		}
	}
}

// Empty reports whether the map has no values.
func (m *Map[T]) Empty() bool { return m.table.Load() == nil }

// Set stores value, which must not be nil, under name.
func (m *Map[T]) Set(name string, value *T) {
	t := m.table.Load()
	if t == nil || 2*t.used == len(t.slots) {
		t = m.rebuild(t)
	}
	t.set(KeyOf(name), value)
}

func (t *table[T]) set(key Key, value *T) {
	s, found := t.probe(key)
	if s.value.Swap(value) == nil {
		t.live++
	}
	if !found {
		s.head = key.head
		if key.tail == long {
			name := key.name
			s.name = &name
		}
		s.tail.Store(key.tail)
		t.used++
	}
}

// Delete removes name, if it is there.
func (m *Map[T]) Delete(name string) {
	t := m.table.Load()
	if t == nil {
		return
	}
	s, _ := t.probe(KeyOf(name))
	if s.value.Swap(nil) == nil {
		return
	}
	t.live--
	switch {
	case t.live == 0:
		m.table.Store(nil)
	case 16*t.live < len(t.slots):
		m.rebuild(t)
	}
}

// rebuild replaces old with a table that is less than a third full. The next
// rebuild comes at half, so its cost is spread over a sixth of the slots, even
// if every name that is set is deleted again.
func (m *Map[T]) rebuild(old *table[T]) *table[T] {
	if old == nil {
		old = &table[T]{}
	}
	t := &table[T]{slots: make([]slot[T], 1<<bits.Len(uint(3*old.live|1)))}
	for i := range old.slots {
		s := &old.slots[i]
		if value := s.value.Load(); value != nil {
			t.set(s.key(), value)
		}
	}
	m.table.Store(t)
	return t
}

// All yields the values in no particular order. A value that is set or deleted
// meanwhile may or may not appear.
func (m *Map[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		t := m.table.Load()
		if t == nil {
			return
		}
		for i := range t.slots {
			if value := t.slots[i].value.Load(); value != nil && !yield(value) {
				return
			}
		}
	}
}
