package memory

import "sync/atomic"

// Mark is a level below which somebody wants to hear of a sum. It is safe for concurrent use.
// Whoever raises it must then look at the sum again, which may have fallen meanwhile.
type Mark struct {
	level atomic.Int64 // or 0
}

// IsSet reports whether the mark has been raised since it was last crossed.
func (m *Mark) IsSet() bool { return m.level.Load() != 0 }

// Raise makes the mark at least that high, and reports whether that has set it.
func (m *Mark) Raise(level int64) (set bool) {
	for was := m.level.Load(); was < level; was = m.level.Load() {
		if m.level.CompareAndSwap(was, level) {
			return was == 0
		}
	}
	return false
}

// Crossed reports whether the sum is below the mark, and if so clears it.
func (m *Mark) Crossed(sum int64) bool { return sum < m.level.Load() && m.level.Swap(0) != 0 }
