package bus_test

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
	"github.com/warren/warren/bus"
)

func stored(t *testing.T, dir string) (*world, *warren.Broker) {
	store, err := boltstore.Open(dir)
	require.NoError(t, err)
	broker, err := warren.Open(&warren.Options{Store: store, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { broker.Close() })
	return newWorld(t, true, func() bus.Transport { return bus.Embedded(broker) }, nil), broker
}

func TestAStoredBrokerKeepsTheBacklogRetriesDelaysAndParkedEvents(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		w, broker := stored(t, dir)
		b, retryLater := w.open(), &bus.SubscribeOptions{LetPass: true, Backoff: time.Minute}
		_, h := failing(w, 1)
		w.subscribe(b, "retrying", retryLater, h)
		w.subscribe(b, "parked", nil, hopeless)
		require.NoError(w, b.DeclareGroup(w.Context(), "waiting", string(numbers)))
		w.publish(b, 1)
		require.NoError(w, numbers.PublishWith(w.Context(), b, 2, &bus.PublishOptions{Delay: 2 * time.Minute}))
		time.Sleep(time.Second)
		w.finish(b, bus.Remaining{Waiting: 1, Delayed: 1, Retrying: 1, Parked: 1})
		require.NoError(t, broker.Close())

		w, _ = stored(t, dir)
		b = w.open()
		tries, h := failing(w, 1)
		w.subscribe(b, "retrying", retryLater, h)
		assert.Equal(w, []string{"1"}, bodies(w.parked(b, "parked")))
		assert.Equal(w, []string{"1/2", "2/1"}, tries.take(2))
		waiting, _ := w.listen(b, "waiting")
		assert.Equal(w, []int{1, 2}, waiting.take(2))
	})
}
