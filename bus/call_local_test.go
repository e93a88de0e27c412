package bus_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

func onOwnBroker(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		test(newWorld(t, true, func() bus.Transport { return bus.Embedded(nil) }, nil))
	})
}

func TestCallsOnTheBussOwnBrokerKeepToTheWorkersAndOutliveTheirServer(t *testing.T) {
	onOwnBroker(t, func(w *world) {
		b, g := w.open(), newGate(w)
		first := w.serve(b, 2, g.twice)
		var results []<-chan error
		for n := range 4 {
			results = append(results, w.call(w.Context(), b, n))
			synctest.Wait()
		}
		assert.Equal(w, []int{0, 1}, g.take(len(g.c)))
		second := w.serve(b, 0, twice)
		first.Close()
		g.open()
		for _, result := range results {
			require.NoError(w, receive(w, result))
		}
		second.Close()
		synctest.Wait()
		assert.ErrorIs(w, receive(w, w.call(w.Context(), b, 1)), bus.ErrNoServer)
		w.finish(b, bus.Remaining{})
	})
}

func TestACallOnTheBussOwnBrokerEndsAtTheDefaultDeadline(t *testing.T) {
	onOwnBroker(t, func(w *world) {
		b, start := w.open(), time.Now()
		w.serve(b, 0, newGate(w).twice)
		assert.ErrorContains(w, receive(w, w.call(w.Context(), b, 1)), "deadline exceeded")
		assert.Equal(w, 30*time.Second, time.Since(start))
	})
}

func TestEachOfSeveralCallsEndsAtItsOwnDefaultDeadline(t *testing.T) {
	onOwnBroker(t, func(w *world) {
		b, start := w.open(), time.Now()
		w.serve(b, 0, newGate(w).twice)
		var results []<-chan error
		for n := range 3 {
			results = append(results, w.call(w.Context(), b, n))
			time.Sleep(time.Second)
		}
		for n, result := range results {
			assert.ErrorContains(w, receive(w, result), "deadline exceeded")
			assert.Equal(w, time.Duration(30+n)*time.Second, time.Since(start))
		}
	})
}
