// Package index is a hash table that is read without a lock and without a
// write to shared memory, so readers on different cores never slow each other.
//
// Unlike sync.Map it is small, and lets a caller prepare a name once and look it
// up in many tables: what a trie needs of its edges.
package index

import (
	"iter"
	"math/bits"
	"sync/atomic"
	"unsafe"
)

// Map is empty when zero. Any number of goroutines may read it while one
// writes; the caller keeps writers apart.
//
// A slice cannot be replaced atomically, and a pointer to one would add a cache
// miss to each step through a trie, which costs 14% among 10,000 patterns. So a new
// table's first slot goes in the place that is not in use, and then one store to
// shape makes it current. A reader that finds shape changed under it reads again.
type Map[T any] struct {
	shape      atomic.Uint64 // the number of replacements in the high half, and of slots in the low
	first      [2]atomic.Pointer[slot[T]]
	live, used int32 // used includes deleted slots
}

func (m *Map[T]) slots() []slot[T] {
	for {
		shape := m.shape.Load()
		first := m.first[shape>>32&1].Load()
		if m.shape.Load() == shape {
			return unsafe.Slice(first, uint32(shape))
		}
	}
}

func (m *Map[T]) replace(slots []slot[T]) {
	turn := m.shape.Load()>>32 + 1
	m.first[turn&1].Store(unsafe.SliceData(slots))
	m.shape.Store(turn<<32 | uint64(len(slots)))
	m.first[^turn&1].Store(nil)
}

// A slot gets its key once, and the tail last, which makes it visible. Deleting
// clears only the value, so the probe sequences that pass through it stay whole.
type slot[T any] struct {
	tail  atomic.Uint64
	head  uint64
	value atomic.Pointer[T]
	name  *string // if it is long
}

func (s *slot[T]) holds(tail uint64, key *Key) bool {
	return tail == key.tail && s.head == key.head && (tail != long || *s.name == key.name)
}

// Get returns the value for name, or nil.
func (m *Map[T]) Get(name string) *T { return m.Find(KeyOf(name)) }

// Find is Get for a name that is already a Key.
func (m *Map[T]) Find(key Key) *T {
	slots := m.slots()
	for i := key.head; len(slots) > 0; i++ {
		s := &slots[i&uint64(len(slots)-1)]
		tail := s.tail.Load()
		if tail == 0 {
			break
		}
		if s.holds(tail, &key) {
			return s.value.Load()
		}
	}
	return nil
}

// place returns the slot that key has, or else the one that it would get.
func place[T any](slots []slot[T], key Key) *slot[T] {
	for i := key.head; ; i++ {
		s := &slots[i&uint64(len(slots)-1)]
		tail := s.tail.Load()
		if tail == 0 || s.holds(tail, &key) {
			return s
		}
	}
}

// Empty reports whether the map has no values.
func (m *Map[T]) Empty() bool { return uint32(m.shape.Load()) == 0 }

// Set stores value, which must not be nil, under name.
func (m *Map[T]) Set(name string, value *T) {
	if 2*int(m.used) == len(m.slots()) {
		m.rebuild()
	}
	key := KeyOf(name)
	s := place(m.slots(), key)
	if s.value.Swap(value) == nil {
		m.live++
	}
	if s.tail.Load() == 0 {
		s.head = key.head
		if key.tail == long {
			name := name
			s.name = &name
		}
		s.tail.Store(key.tail)
		m.used++
	}
}

// Delete removes name, if it is there.
func (m *Map[T]) Delete(name string) {
	slots := m.slots()
	if len(slots) == 0 || place(slots, KeyOf(name)).value.Swap(nil) == nil {
		return
	}
	m.live--
	switch {
	case m.live == 0:
		m.used = 0
		m.replace(nil)
	case 16*int(m.live) < len(slots):
		m.rebuild()
	}
}

// rebuild replaces the table with one that is less than a third full. The next
// rebuild comes at half, so its cost is spread over a sixth of the slots, even
// if every name that is set is deleted again.
func (m *Map[T]) rebuild() {
	old, slots := m.slots(), make([]slot[T], 1<<bits.Len(uint(3*m.live|1)))
	for i := range old {
		from := &old[i]
		if value := from.value.Load(); value != nil {
			to := place(slots, Key{head: from.head}) // with no tail, it matches nothing
			to.head, to.name = from.head, from.name
			to.value.Store(value)
			to.tail.Store(from.tail.Load())
		}
	}
	m.used = m.live
	m.replace(slots)
}

// All yields the values in no particular order. A value that is set or deleted
// meanwhile may or may not appear.
func (m *Map[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		slots := m.slots()
		for i := range slots {
			if value := slots[i].value.Load(); value != nil && !yield(value) {
				return
			}
		}
	}
}
