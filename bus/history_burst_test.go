package bus_test

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

// The publisher waits for room that only the new group can make.
func TestABurstWhileAGroupStartsFromHistoryFailsNoPublish(t *testing.T) {
	embedded(t, warren.Options{MemoryLimit: 1 << 20}, func(w *world, _ *warren.Broker) {
		b, got := w.openWith(retaining), newInbox[int](w)
		var publisher sync.WaitGroup
		require.NoError(w, b.Wire(func() error {
			w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
			publisher.Go(func() { w.publish(b, span(1, 16_000)...) })
			synctest.Wait()
			return nil
		}))
		publisher.Wait()
		assert.Equal(w, span(1, 16_000), got.take(16_000))
	})
}

func TestABurstThatPushesOutTheHistoryLeavesNoHoleInACopy(t *testing.T) {
	embedded(t, warren.Options{MemoryLimit: 32 << 20}, func(w *world, broker *warren.Broker) {
		b, got := w.openWith(retaining), newInbox[int](w)
		w.publish(b, span(1, 10_000)...)
		w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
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
