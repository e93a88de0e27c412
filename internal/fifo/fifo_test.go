package fifo_test

import (
	"flag"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warren/warren/internal/fifo"
)

// The same cases run every time, unless -rapid.seed asks for others.
func init() { _ = flag.Set("rapid.seed", "1") }

func TestQueueBehavesAsASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q, other fifo.Queue[int]
		var model []int
		next := 0
		for _, change := range rapid.SliceOfN(rapid.IntRange(-1500, 1500), 1, 20).Draw(t, "changes") {
			into := rapid.SampledFrom([]*fifo.Queue[int]{&q, &other}).Draw(t, "into")
			for range change {
				next++
				into.Push(next)
				model = append(model, next)
			}
			q.Append(&other)
			for range min(-change, len(model)) {
				require.Equal(t, model[0], q.Pop())
				model = model[1:]
			}
			require.Equal(t, len(model), q.Len())
			require.True(t, slices.Equal(model, slices.Collect(q.All())))
			if len(model) > 0 {
				require.Equal(t, model[0], *q.Front())
				require.Equal(t, next, *q.Back())
			}
		}
	})
}

func TestSteadyLengthAllocatesNothing(t *testing.T) {
	for _, length := range []int{0, 1, 1000} {
		var q fifo.Queue[int]
		for i := range length {
			q.Push(i)
		}
		assert.Zero(t, testing.AllocsPerRun(10, func() {
			for i := range 2000 {
				q.Push(i)
				q.Pop()
			}
		}), "at length %d", length)
	}
}
