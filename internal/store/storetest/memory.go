// Package storetest has a store in memory, for tests.
package storetest

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/warren/warren/internal/store"
)

// Memory is safe for concurrent use, and its zero value is empty.
type Memory struct {
	mu     sync.Mutex
	tables map[place][]store.Change // puts, in order of key
}

type place struct {
	table store.Table
	lane  store.Lane
}

func search(records []store.Change, key uint64) int {
	i, _ := slices.BinarySearchFunc(records, key, func(c store.Change, key uint64) int { return cmp.Compare(c.Key, key) })
	return i
}

// Write implements [store.Store].
func (m *Memory) Write(changes []store.Change) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.tables == nil {
		m.tables = map[place][]store.Change{}
	}
	for _, c := range changes {
		at := place{c.Table, c.Lane}
		records := m.tables[at]
		from, to := search(records, cmp.Or(c.From, c.Key)), search(records, c.Key+1)
		switch {
		case c.Head != nil:
			c.Head = slices.Clone(c.Head)
			m.tables[at] = slices.Replace(records, from, to, c)
		case from == 0:
			m.tables[at] = records[to:]
		default:
			m.tables[at] = slices.Delete(records, from, to)
		}
	}
	return nil
}

// Records returns the puts that made a table as it is, lane by lane.
func (m *Memory) Records(table store.Table) (all []store.Change) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, at := range slices.SortedFunc(maps.Keys(m.tables), func(a, b place) int {
		return cmp.Or(cmp.Compare(a.lane.Owner, b.lane.Owner), cmp.Compare(a.lane.Number, b.lane.Number))
	}) {
		if at.table == table {
			all = append(all, m.tables[at]...)
		}
	}
	return all
}

// Load implements [store.Store].
func (m *Memory) Load(table store.Table, visit func(key uint64, value []byte) error) error {
	for _, c := range m.Records(table) {
		if err := visit(c.Key, append(slices.Clone(c.Head), c.Tail...)); err != nil {
			return err
		}
	}
	return nil
}

// Extents implements [store.Store]. They are short, so that a small test has many.
func (m *Memory) Extents() (all []store.Extent) {
	const longest = 16
	for _, c := range m.Records(store.Messages) {
		if len(all) == 0 || all[len(all)-1].Lane != c.Lane || all[len(all)-1].Count == longest {
			all = append(all, store.Extent{Lane: c.Lane, First: c.Key})
		}
		e := &all[len(all)-1]
		e.Last, e.Count, e.Deadline = c.Key, e.Count+1, max(e.Deadline, c.Deadline)
		e.Bytes, e.BodyBytes = e.Bytes+int64(c.Size), e.BodyBytes+int64(c.BodySize)
	}
	return all
}

// Read implements [store.Store].
func (m *Memory) Read(lane store.Lane, first, last uint64, visit func(key uint64, head []byte, tail string) error) error {
	m.mu.Lock()
	records := m.tables[place{store.Messages, lane}]
	records = slices.Clone(records[search(records, first):search(records, last+1)])
	m.mu.Unlock()
	for _, c := range records {
		if err := visit(c.Key, c.Head, c.Tail); err != nil {
			return err
		}
	}
	return nil
}

// Reclaim has nothing to do.
func (*Memory) Reclaim(bool) (bool, error) { return false, nil }

// Free knows no limit.
func (*Memory) Free() int64 { return math.MaxInt64 }

// Backup is not supported.
func (*Memory) Backup(string) error { return errors.ErrUnsupported }

// Close has nothing to do.
func (*Memory) Close() error { return nil }
