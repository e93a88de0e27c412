package dbtest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/warrentest"
)

// unreliable refuses connections while it is down. Its pool keeps none.
type unreliable struct {
	driver driver.Driver
	source string
	down   atomic.Bool
}

func (u *unreliable) Driver() driver.Driver { return u.driver }

func (u *unreliable) Connect(context.Context) (driver.Conn, error) {
	if u.down.Load() {
		return nil, errors.New("the database is down")
	}
	return u.driver.Open(u.source)
}

func TestWhileTheDatabaseIsDownNothingIsLostParkedOrDoneTwice(t *testing.T) {
	onEach(t, func(w *world) {
		connector := &unreliable{driver: w.db.Driver(), source: w.Source}
		w.db = sql.OpenDB(connector)
		w.db.SetMaxIdleConns(0)
		w.Cleanup(func() { w.db.Close() })
		p := w.newProcess()
		var got list[int]
		p.subscribe("group", &bus.SubscribeOptions{Attempts: 1}, outbox.Once(p.box, func(ctx context.Context, _ *sql.Tx, n int) error {
			if n == 1 {
				connector.down.Store(true)
			}
			return got.handle(ctx, n)
		}))
		p.publish(numbers, 1, 2, 3)
		p.box.Start()
		w.await("the failures", func() bool { return w.logged("the relay has failed") && p.events.Stats().Retried > 0 })
		connector.down.Store(false)
		w.expect(&got, 1, 2, 3)
		p.awaitNoRows()
		w.await("the recovery", func() bool { return w.logged("the relay works again") })
	})
}

func TestEventsWaitInTheDatabaseWhileTheBrokerIsAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, s := newVirtualWorld(t), warrentest.New(t)
		var away atomic.Bool
		w.transport = func() bus.Transport {
			return rabbitmq.New("amqp://warren", &amqp.Config{Dial: func(network, address string) (net.Conn, error) {
				if away.Load() {
					return nil, errBoom
				}
				return s.Dial(network, address)
			}})
		}
		p := w.newProcess()
		got := p.collect("group")
		p.box.Start()
		away.Store(true)
		s.DropConnections()
		p.publish(numbers, 1, 2, 3)
		time.Sleep(time.Minute)
		assert.Equal(t, 3, p.backlog().Unsent)
		assert.True(t, w.logged("cannot publish the event"))
		away.Store(false)
		w.expect(got, 1, 2, 3)
	})
}
