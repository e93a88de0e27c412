package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/frame"
)

func TestTuningOffersTheUsualLimits(t *testing.T) {
	brokers(t, func(t *testing.T, url string) {
		_, tuning := dialWire(t, url)
		assert.Equal(t, []any{uint16(2047), uint32(131072), uint16(60)}, tuning)
	})
}

func TestCapabilitiesAreAnnounced(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		assert.Subset(t, c.connection.Properties["capabilities"], amqp.Table{
			"publisher_confirms": true, "exchange_exchange_bindings": true, "basic.nack": true,
			"consumer_cancel_notify": true, "connection.blocked": true, "consumer_priorities": true,
			"authentication_failure_close": true, "per_consumer_qos": true, "direct_reply_to": true,
		})
	})
}

func TestWrongPasswordIsRefused(t *testing.T) {
	brokers(t, func(t *testing.T, url string) {
		uri, err := amqp.ParseURI(url)
		require.NoError(t, err)
		uri.Password = uniqueName()
		assert.ErrorIs(t, errorOf(amqp.Dial(uri.String())), amqp.ErrCredentials)
	})
}

func TestUnknownVirtualHostIsRefused(t *testing.T) {
	brokers(t, func(t *testing.T, url string) {
		w, _, _ := logIn(t, url)
		vhost := uniqueName()
		refusal := w.expect(0, call(frame.ConnectionOpen, vhost, "", bits{}), frame.ConnectionClose)
		assert.Equal(t, []any{uint16(530), "NOT_ALLOWED - vhost " + vhost + " not found", uint16(10), uint16(40)}, refusal.fields)
	})
}

func TestWhatRabbitMQDoesNotImplementClosesTheConnection(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		for reason, action := range map[string]func(*client) error{
			"immediate=true": func(c *client) error { return c.Publish("", "", false, true, text("a")) },
			"requeue=false":  func(c *client) error { return c.recover(false) },
			"active=false":   func(c *client) error { return c.Flow(false) },
		} {
			c.stranger().refuses(540, reason, action)
		}
	})
}
