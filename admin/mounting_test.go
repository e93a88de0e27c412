package admin_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/warrentest"
)

func TestAPrefixThatWasNotStrippedIsExplained(t *testing.T) {
	b := warren.New()
	defer b.Close()
	for _, path := range []string{"/broker/", "/broker/api/overview"} {
		assert.Contains(t, answer(admin.New(b, nil), httptest.NewRequest("GET", path, nil)), "http.StripPrefix", path)
	}
}

func TestABusOnRabbitMQIsShownWithoutABroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := rabbitmq.New("amqp://rabbitmq", &amqp.Config{Dial: warrentest.New(t).Dial})
		events := must(bus.Open(&bus.Options{Transport: transport, Logger: slog.New(slog.DiscardHandler)}))
		defer func() { _, _ = events.Shutdown(t.Context()) }()
		paid := bus.Topic[int]("order.paid")
		must(paid.Subscribe(events, "billing", func(context.Context, int) error { return bus.Permanent(errors.New("no card")) }, nil))
		require.NoError(t, paid.Publish(t.Context(), events, 42))
		synctest.Wait()

		handler := admin.New(events.Broker(), &admin.Options{Bus: events, GuardedByApplication: true})
		assert.Contains(t, answer(handler, httptest.NewRequest("GET", "/api/warren/bus/groups/billing/parked", nil)), "no card")
		assert.Contains(t, answer(handler, httptest.NewRequest("GET", "/metrics", nil)), `warren_bus_group_parked{group="billing"} 1`)
	})
}

func TestNeitherABrokerNorABusIsRefused(t *testing.T) {
	assert.PanicsWithValue(t, "admin: New needs a broker, or a bus in Options.Bus", func() { admin.New(nil, nil) })
}
