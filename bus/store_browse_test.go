package bus_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
	"github.com/warren/warren/bus"
)

func TestListingMoreParkedEventsThanFitInMemoryBlocksNoPublisher(t *testing.T) {
	const blobs = bus.Topic[[]byte]("blob")
	store, err := boltstore.Open(t.TempDir())
	require.NoError(t, err)
	broker, err := warren.Open(&warren.Options{Store: store, MemoryLimit: 4 << 20})
	require.NoError(t, err)
	t.Cleanup(func() { broker.Close() })
	w := newWorld(t, false, func() bus.Transport { return bus.Embedded(broker) }, nil)
	b := w.open()
	s := w.subscribe(b, "g", nil, blobs.Handler(func(context.Context, []byte) error { return bus.Permanent(errBoom) }))
	for range 120 {
		require.NoError(t, blobs.Publish(t.Context(), b, make([]byte, 50_000)))
	}
	w.eventually("all to be parked", func() bool { return b.Stats().Parked == 120 })
	s.Close()

	assert.Len(t, w.parked(b, "g"), 120)
	require.NoError(t, blobs.Publish(t.Context(), b, nil))
	count, err := b.Replay(t.Context(), "g", nil)
	require.NoError(t, err)
	assert.Equal(t, 120, count)
	assert.Empty(t, w.parked(b, "g"))
}

func TestAGroupStartsFromAHistoryInAStore(t *testing.T) {
	store, err := boltstore.Open(t.TempDir())
	require.NoError(t, err)
	broker, err := warren.Open(&warren.Options{Store: store})
	require.NoError(t, err)
	t.Cleanup(func() { broker.Close() })
	w := newWorld(t, false, func() bus.Transport { return bus.Embedded(broker) }, nil)
	b, got := w.openWith(retaining), newInbox[int](w)
	w.publish(b, span(1, 20)...)
	w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
	w.publish(b, span(21, 40)...)
	assert.Equal(t, span(1, 40), got.take(40))
	w.finish(b, bus.Remaining{})
}
