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

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func accept(context.Context, string) error  { return nil }
func decline(context.Context, string) error { return errors.New("declined") }

// dialer leads the service's own URL to the test's broker.
func dialer(s *warrentest.Server) func() (*amqp.Connection, error) {
	return func() (*amqp.Connection, error) {
		return amqp.DialConfig("amqp://shop:secret@rabbitmq/prod", amqp.Config{Dial: s.Dial})
	}
}

func TestAnOrderIsPaid(t *testing.T) {
	s := warrentest.New(t)
	url := s.URL()
	go Service{Dial: func() (*amqp.Connection, error) { return amqp.Dial(url) }, Charge: accept}.Run(t.Context())
	s.WaitConsumers("billing", 1)

	place(t, s, "42")
	assert.Equal(t, "order.paid", s.WaitPublished("orders", 2)[1].RoutingKey())
}

// place publishes as another AMQP client would, so waits count it, unlike s.Publish.
func place(t *testing.T, s *warrentest.Server, order string) {
	ch, err := s.Connect().Channel()
	require.NoError(t, err)
	require.NoError(t, ch.Publish("orders", "order.placed", false, false, amqp.Publishing{Body: []byte(order)}))
}

func TestAnOrderIsPaidWhateverFails(t *testing.T) {
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		go Service{Dial: dialer(s), Charge: accept}.Run(t.Context())
		s.Publish("orders", "order.placed", warren.Message{Body: []byte("42")})
		s.WaitPublished("orders", 1, warrentest.ByKey("order.paid"))
	})
}

func TestNoOrderIsLostOnItsWayThroughTheRetries(t *testing.T) {
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		go Service{Dial: dialer(s), Charge: decline}.Run(t.Context())
		s.Publish("orders", "order.placed", warren.Message{Body: []byte("42")})
		s.WaitPublished("orders", 1, warrentest.ByKey("order.failed"))
		s.WaitSettled()
	}, warrentest.WithPairs(30, 1))
}

func TestAnOrderFailsAfterThreeRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := warrentest.New(t), time.Now()
		go Service{Dial: dialer(s), Charge: decline}.Run(t.Context())
		s.Publish("orders", "order.placed", warren.Message{Body: []byte("42")})
		s.WaitPublished("orders", 1, warrentest.ByKey("order.failed"))
		assert.Equal(t, time.Hour+11*time.Minute, time.Since(began)) // virtual time
	})
}

func TestANackedResultIsAnnouncedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := warrentest.New(t)
		go Service{Dial: dialer(s), Charge: accept}.Run(t.Context())
		s.NackNext(1, warrentest.ByKey("order.paid"))
		s.Publish("orders", "order.placed", warren.Message{Body: []byte("42")})
		s.WaitAcked("billing", 1)
		assert.Len(t, s.Nacked("orders"), 1)
		assert.Len(t, s.Published("orders"), 1)
	})
}

func TestARetryOutlivesAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := warrentest.New(t)
		go Service{Dial: dialer(s), Charge: decline}.Run(t.Context())
		s.Publish("orders", "order.placed", warren.Message{Body: []byte("42")})
		s.WaitReady("billing.wait.1m0s", 1)

		acceptConnections := s.RefuseConnections()
		s.Restart()
		s.WaitReady("billing", 1)
		assert.Positive(t, s.RefusedDials())
		acceptConnections()
		s.WaitReady("billing.wait.10m0s", 1)
	})
}
