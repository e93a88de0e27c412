package bus_test

import (
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/warrentest"
)

type watchedSocket struct {
	net.Conn
	beforeWrite func()
}

func (s watchedSocket) Write(p []byte) (int, error) {
	s.beforeWrite()
	return s.Conn.Write(p)
}

// openDoomed returns a bus that loses its connections for good when writesLeft comes to zero.
func (w *world) openDoomed(writesLeft *atomic.Int64) (b *bus.Bus, died <-chan struct{}) {
	dial, cut := cuttable(w.config.Dial)
	var isDead atomic.Bool
	dead := make(chan struct{})
	count := func() {
		if writesLeft.Add(-1) == 0 {
			isDead.Store(true)
			cut()
			close(dead)
		}
	}
	return newAMQPWorld(w.T, w.virtual, w.url, func(network, address string) (net.Conn, error) {
		if isDead.Load() {
			return nil, errBoom
		}
		socket, err := dial(network, address)
		return watchedSocket{socket, count}, err
	}, cut).openWith(retaining), dead
}

// The start takes some 450 writes.
func TestAMemberThatDiesAtAnyStepOfAStartFromTheHistoryLeavesNoGap(t *testing.T) {
	for writes := int64(1); writes < 400; writes += 23 {
		t.Run(fmt.Sprint(writes), func(t *testing.T) {
			withKit(t, func(w *world, _ *warrentest.Server) {
				b, got := w.openWith(retaining), newInbox[int](w)
				w.publish(b, span(1, 20)...)
				var writesLeft atomic.Int64
				doomed, died := w.openDoomed(&writesLeft)
				require.NoError(w, doomed.Wire(func() error { // which puts the copy off
					w.subscribe(doomed, "g", &fromBeginning, numbers.Handler(got.put))
					w.publish(b, span(21, 40)...)
					writesLeft.Store(writes)
					return nil
				}))
				w.await(died)
				w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
				w.publish(b, 41)
				var firsts []int
				for len(firsts) < 41 {
					if n := got.next(); !slices.Contains(firsts, n) {
						firsts = append(firsts, n)
					}
				}
				require.Equal(w, span(1, 41), firsts)
			})
		})
	}
}
