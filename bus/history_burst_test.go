package bus_test

import (
	"context"
	"testing"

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
