package bus_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

// The publisher waits for room that only the new group can make.
func TestABurstWhileAGroupStartsFromHistoryFailsNoPublish(t *testing.T) {
	embedded(t, warren.Options{MemoryLimit: 1 << 20}, func(w *world, _ *warren.Broker) {
		b, got := w.openWith(retaining), newInbox[int](w)
		w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
		w.publish(b, span(1, 16_000)...)
		assert.Equal(w, span(1, 16_000), got.take(16_000))
	})
}

func TestALongBacklogOfAnotherTopicRepeatsNoEventOfTheHistory(t *testing.T) {
	const unretained = bus.Topic[int]("unretained")
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		b, got := w.openWith(retaining), newInbox[int](w)
		w.publish(b, 1)
		w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put), unretained.Handler(ignore))
		for range 50_001 {
			require.NoError(w, unretained.Publish(context.Background(), b, 0))
		}
		w.publish(b, 2, 3)
		w.finish(b, bus.Remaining{})
		assert.Equal(w, span(1, 3), got.take(len(got.c)))
	})
}

func TestABurstThatPushesOutTheHistoryLeavesNoHoleInACopy(t *testing.T) {
	embedded(t, warren.Options{MemoryLimit: 32 << 20}, func(w *world, broker *warren.Broker) {
		b, got := w.openWith(retaining), newInbox[int](w)
		w.publish(b, span(1, 10_000)...)
		w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
		time.Sleep(time.Second) // until the copy starts
		for spins, before := 0, broker.Totals().Ready; spins < 100_000 && broker.Totals().Ready <= before+1; spins++ {
			runtime.Gosched() // for its first events; no time passes while it runs
		}
		for range 8 {
			require.NoError(w, bus.Topic[[]byte]("word").Publish(w.Context(), b, make([]byte, 1<<20)))
		}
		w.finish(b, bus.Remaining{})
		kept := got.take(len(got.c))
		assert.True(w, slices.Equal(span(10_001-len(kept), 10_000), kept), "only the oldest may be missing")
	})
}
