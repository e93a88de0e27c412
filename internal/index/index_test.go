package index_test

import (
	"flag"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warren/warren/internal/index"
)

// The same cases run every time, unless -rapid.seed asks for others.
func init() { _ = flag.Set("rapid.seed", "1") }

func TestMapBehavesAsABuiltInMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m index.Map[int]
		model := map[string]*int{}
		for range 12 {
			set, from := rapid.Bool().Draw(t, "set"), rapid.IntRange(0, 60).Draw(t, "from")
			for i := range rapid.IntRange(1, 100).Draw(t, "count") {
				name := strconv.Itoa(from + i)
				if set {
					m.Set(name, &i)
					model[name] = &i
				} else {
					m.Delete(name)
					delete(model, name)
				}
			}
			for i := range 160 {
				name := strconv.Itoa(i)
				require.True(t, model[name] == m.Get(name), name)
			}
			require.Equal(t, len(model) == 0, m.Empty())
			require.Len(t, slices.Collect(m.All()), len(model))
		}
	})
}

func TestReadersAlwaysFindWhatStaysWhileTheTableIsRebuilt(t *testing.T) {
	var m index.Map[int]
	stays := new(int)
	m.Set("", stays)
	var done atomic.Bool
	var reader sync.WaitGroup
	reader.Go(func() {
		for !done.Load() && assert.Same(t, stays, m.Find(index.KeyOf(""))) {
			runtime.Gosched()
		}
	})
	for i := range 20_000 {
		if name := strconv.Itoa(i % 500); i/500%2 == 0 {
			m.Set(name, &i)
		} else {
			m.Delete(name)
		}
	}
	done.Store(true)
	reader.Wait()
}

func TestNamesThatDifferInAnyOneByteOrInLengthAreKeptApart(t *testing.T) {
	var m index.Map[string]
	var names []string
	for length := range 20 {
		zeros := strings.Repeat("\x00", length)
		names = append(names, zeros)
		for i := range length {
			names = append(names, zeros[:i]+"\xff"+zeros[i+1:])
		}
	}
	for _, name := range names {
		m.Set(name, &name)
	}
	for _, name := range names {
		require.Equal(t, name, *m.Get(name))
	}
}

// Each rebuild allocates, and nothing else does for a short name.
func TestNamesThatComeAndGoRebuildRarelyAtEverySize(t *testing.T) {
	var m index.Map[int]
	value, next := new(int), 0
	names := make([]string, 1<<17)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	for size := range 4100 {
		m.Set("s"+names[size], value)
		if size < 1000 || size%1024 > 3 && size%1024 < 1020 && size%97 != 0 {
			continue
		}
		allocations := testing.AllocsPerRun(1, func() {
			for range 200 {
				m.Set(names[next], value)
				m.Delete(names[next])
				next++
			}
		})
		require.LessOrEqual(t, allocations, 2.0, "beside %d names", size+1)
	}
}
