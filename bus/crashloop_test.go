package bus_test

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestACrashDuringABackOffDoesNotCountAgainstTheEvent(t *testing.T) {
	onKits(t, func(w *world) {
		shared := w.config
		for run := range 7 { // the database is down, and something else keeps killing the process
			var dead atomic.Bool
			dial, cut := cuttable(shared.Dial)
			w.config.Dial = func(network, address string) (net.Conn, error) {
				if dead.Load() {
					return nil, net.ErrClosed
				}
				return dial(network, address)
			}
			b := w.open()
			_, h := failing(w, 1000)
			w.subscribe(b, "g", nil, h)
			if run == 0 {
				w.publish(b, 1, 2)
			}
			time.Sleep(10 * time.Second) // no handler is running
			dead.Store(true)
			cut()
		}
		w.config = shared
		assert.Empty(w, w.parked(w.open(), "g"))
	})
}
