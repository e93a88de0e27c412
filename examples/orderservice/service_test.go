package orderservice

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/warrentest"
)

// start runs the service until the test ends.
func start(t *testing.T, charge func(context.Context, string) error) *warrentest.Server {
	s := warrentest.New(t)
	dial := func() (*amqp.Connection, error) {
		return amqp.DialConfig("amqp://shop:secret@rabbitmq", amqp.Config{Dial: s.Dial})
	}
	go Service{Dial: dial, Charge: charge}.Run(t.Context())
	s.WaitConsumers("billing", 1)
	return s
}

func place(t *testing.T, s *warrentest.Server, order string) {
	ch, err := s.Connect().Channel()
	require.NoError(t, err)
	require.NoError(t, ch.Publish("orders", "order.placed", false, false, amqp.Publishing{Body: []byte(order), DeliveryMode: amqp.Persistent}))
}

func accept(context.Context, string) error  { return nil }
func decline(context.Context, string) error { return errors.New("declined") }

func TestAnOrderIsPaid(t *testing.T) {
	s := warrentest.New(t)
	url := s.URL()
	go Service{Dial: func() (*amqp.Connection, error) { return amqp.Dial(url) }, Charge: accept}.Run(t.Context())
	s.WaitConsumers("billing", 1)

	place(t, s, "42")
	assert.Equal(t, "order.paid", s.WaitPublished("orders", 2)[1].RoutingKey())
}

func TestAnOrderFailsAfterThreeRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := start(t, decline), time.Now()
		place(t, s, "42")
		assert.Equal(t, "order.failed", s.WaitPublished("orders", 2)[1].RoutingKey())
		assert.Equal(t, time.Hour+11*time.Minute, time.Since(began)) // virtual time
	})
}

func TestAnOrderIsNotLostToAFault(t *testing.T) {
	for name, fault := range map[string]func(*warrentest.Server){
		"a nack":               func(s *warrentest.Server) { s.NackNext(1) },
		"a cut before ack":     func(s *warrentest.Server) { s.DropOnNext("basic.ack") },
		"a cancelled consumer": func(s *warrentest.Server) { s.CancelConsumer("billing", "") },
		"a restart":            (*warrentest.Server).Restart,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, began := start(t, accept), time.Now()
				fault(s)
				place(t, s, "42")
				s.WaitConsumers("billing", 1)
				s.WaitSettled()
				s.ExpectNone("billing")
				assert.Equal(t, "order.paid", s.Published("orders")[1].RoutingKey())
				assert.Equal(t, reconnectDelay, time.Since(began))
			})
		})
	}
}

func TestARetryOutlivesAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, decline)
		place(t, s, "42")
		s.WaitReady("billing.wait.1m0s", 1)

		acceptConnections := s.RefuseConnections()
		s.Restart()
		s.WaitReady("billing", 1)
		acceptConnections()
		s.WaitReady("billing.wait.10m0s", 1)
	})
}
