package bus_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// Otherwise an exclusive member that was between two streams would go on without its lock.
func TestAConsumerCannotStartAgainAfterARestart(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		carrier, queue := w.transport(), transport.Queue{Name: "bus.group.g", Kind: transport.Group}
		require.NoError(w, carrier.Open(slog.New(slog.DiscardHandler)))
		require.NoError(w, carrier.Declare(w.Context(), queue))
		consumer, err := carrier.Consume(w.Context(), queue)
		require.NoError(w, err)
		require.NoError(w, consumer.Start(w.Context(), 1))
		consumer.Cancel()

		w.restart()
		assert.ErrorIs(w, consumer.Start(w.Context(), 1), warren.ErrRestarted)
		state, err := carrier.Inspect(w.Context(), queue.Name)
		require.NoError(w, err)
		assert.Zero(w, state.Consumers)
	})
}
