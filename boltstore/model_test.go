package boltstore_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/boltstore"
	"github.com/warren/warren/internal/store"
)

// model gives a store changes as the journal does: those that fail come again, in other
// parts, and space is reclaimed in between.
type model struct {
	t             *testing.T
	random        *rand.Rand
	store         store.Store
	lastID        uint64
	puts, deletes []store.Change // not yet written
	kept          []store.Change // written, and not deleted
}

const modelLanes = 2

func (m *model) put() {
	m.lastID++
	m.puts = append(m.puts, store.Change{
		Table: store.Messages, Key: m.lastID, Lane: store.Lane{Owner: m.random.Uint64N(modelLanes)},
		Head: []byte("head"), Tail: strings.Repeat("x", 400), Size: 400, BodySize: 400,
	})
}

// delete takes one message or, at times, all of its lane up to it.
func (m *model) delete() {
	c := m.kept[m.random.IntN(len(m.kept))]
	c.Head, c.Tail = nil, ""
	if m.random.IntN(20) == 0 && !slices.ContainsFunc(m.deletes, func(d store.Change) bool { return d.Lane == c.Lane }) {
		c.From = 1
	}
	m.deletes = append(m.deletes, c)
	m.kept = slices.DeleteFunc(m.kept, func(put store.Change) bool { return covers(c, put.Lane, put.Key) })
}

func covers(c store.Change, lane store.Lane, id uint64) bool {
	return c.Lane == lane && (id == c.Key || c.From != 0 && id < c.Key)
}

func (m *model) write(mostPuts, mostDeletes int) {
	puts, deletes := min(mostPuts, len(m.puts)), min(mostDeletes, len(m.deletes))
	if m.store.Write(slices.Concat(m.puts[:puts], m.deletes[:deletes])) == nil {
		m.kept, m.puts, m.deletes = append(m.kept, m.puts[:puts]...), m.puts[puts:], m.deletes[deletes:]
	}
}

// check allows a change that is not yet written to have taken effect or not.
func (m *model) check(s store.Store) {
	var want, got []uint64
	for _, c := range m.kept {
		want = append(want, c.Key)
	}
	unwritten := slices.Concat(m.puts, m.deletes)
	for _, e := range s.Extents() {
		require.NoError(m.t, s.Read(e.Lane, e.First, e.Last, func(id uint64, _ []byte, _ string) error {
			e.Count--
			if !slices.ContainsFunc(unwritten, func(c store.Change) bool { return covers(c, e.Lane, id) }) {
				got = append(got, id)
			}
			return nil
		}))
		require.Zero(m.t, e.Count, "an extent's count is wrong")
	}
	slices.Sort(got)
	require.Equal(m.t, want, got)
}

func (m *model) checkDirectory(dir string) {
	s, err := boltstore.Disk{FileSize: tinyFile}.Open(dir)
	require.NoError(m.t, err)
	defer s.Close()
	m.check(s)
}

func TestOutagesAmongPutsDeletesAndMovesLeaveExactlyWhatWasWritten(t *testing.T) {
	for seed := range uint64(5) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			dir, m, failures := t.TempDir(), &model{t: t, random: rand.New(rand.NewPCG(seed, 1))}, 0
			m.store = must(boltstore.Disk{FileSize: tinyFile, Synced: func(string, int64) {}, Before: func(string) error {
				if failures == 0 && m.random.IntN(12) == 0 {
					failures = 1 + m.random.IntN(8)
				}
				if failures == 0 {
					return nil
				}
				failures--
				return errInjected
			}}.Open(dir))
			defer m.store.Close()
			for range 200 {
				for range m.random.IntN(3) {
					m.put()
				}
				for range min(m.random.IntN(3), len(m.kept)/8) {
					m.delete()
				}
				m.write(m.random.IntN(2)*8, m.random.IntN(8))
				_, _ = m.store.Reclaim(m.random.IntN(2) == 0)
				m.check(m.store)
				switch m.random.IntN(40) {
				case 0:
					m.checkDirectory(copyOf(t, dir))
				case 1:
					backup := t.TempDir()
					if m.store.Backup(backup) == nil {
						m.checkDirectory(backup)
					}
				}
			}
		})
	}
}
