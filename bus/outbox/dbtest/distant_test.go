package dbtest

import (
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/warrentest"
)

// distantSocket is late with what it reads.
type distantSocket struct {
	net.Conn
	isLate *atomic.Bool
}

func (s distantSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if s.isLate.Load() {
		time.Sleep(30 * time.Millisecond)
	}
	return n, err
}

func TestARelayOnSQLiteKeepsItsLeaseWhileItWaitsForADistantBroker(t *testing.T) {
	const events = 400
	synctest.Test(t, func(t *testing.T) {
		w, s := newVirtualWorld(t), warrentest.New(t)
		var isLate atomic.Bool
		dial := func(network, address string) (net.Conn, error) {
			socket, err := s.Dial(network, address)
			return distantSocket{socket, &isLate}, err
		}
		w.transport = func() bus.Transport { return rabbitmq.New("amqp://warren", &amqp.Config{Dial: dial}) }
		first, second := w.newProcess(), w.newProcess()
		got := first.collect("group")
		first.box.Start()
		first.publish(numbers, 0)
		w.expect(got, 0)
		second.box.Start()
		time.Sleep(500 * time.Millisecond)

		isLate.Store(true)
		first.publish(numbers, upTo(events)[1:]...)
		w.expect(got, upTo(events)...)
		isLate.Store(false)
		time.Sleep(time.Second)
		assert.False(w, w.logged("may have died"))
	})
}
