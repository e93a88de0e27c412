package bus_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

// RabbitMQ loses the end of a burst of acks if their channel closes at once.
func TestABurstOfAcksJustBeforeShutdownIsNotLost(t *testing.T) {
	const burst = 300
	requireNoRepeat := func(w *world, b *bus.Bus) {
		_, err := b.Shutdown(w.within(w.patience()))
		require.NoError(w, err)
		next := w.open()
		got, _ := w.listen(next, "g")
		w.publish(next, 0)
		require.Zero(w, got.next())
	}
	t.Run("before the cancel", func(t *testing.T) {
		overAMQP(t, func(w *world) {
			b, held := w.open(), newGate(w)
			w.subscribe(b, "g", &bus.SubscribeOptions{Prefetch: burst}, numbers.Handler(held.hold))
			w.publish(b, span(1, burst)...)
			held.open()
			held.take(burst)
			requireNoRepeat(w, b)
		})
	})
	t.Run("after the cancel", func(t *testing.T) {
		overAMQP(t, func(w *world) {
			b, held := w.open(), newGate(w)
			s := w.subscribe(b, "g", &bus.SubscribeOptions{Workers: burst}, numbers.Handler(held.hold))
			w.publish(b, span(1, burst)...)
			held.take(burst)
			w.publish(b, 0)
			s.Close()
			w.eventually("the event that has no worker to go back", func() bool { return w.depth("bus.group.g") == 1 })
			held.open()
			requireNoRepeat(w, b)
		})
	})
}
