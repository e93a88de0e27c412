package conformance

import (
	"crypto/rand"
	"log/slog"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
)

const rabbitMQVariable = "WARREN_RABBITMQ_URL"

// patience bounds every wait. It is reached only by a test that fails.
const patience = 30 * time.Second

// brokers runs a scenario on a Warren of its own and, if there is one, on
// RabbitMQ, which it shares with other scenarios and other runs.
func brokers(t *testing.T, scenario func(t *testing.T, url string)) {
	t.Parallel()
	t.Run("warren", func(t *testing.T) {
		t.Parallel()
		_, url := startWarren(t)
		scenario(t, url)
	})
	if url := os.Getenv(rabbitMQVariable); url != "" {
		t.Run("rabbitmq", func(t *testing.T) {
			t.Parallel()
			scenario(t, url)
		})
	}
}

// startWarren serves a new broker on loopback until the test ends.
func startWarren(t *testing.T) (b *warren.Broker, url string) {
	b, err := warren.Open(&warren.Options{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := amqpserver.New(b, nil)
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	t.Cleanup(func() {
		require.NoError(t, server.Close())
		require.ErrorIs(t, <-served, amqpserver.ErrServerClosed)
		require.NoError(t, b.Close())
	})
	return b, "amqp://guest:guest@" + listener.Addr().String() + "/"
}

// uniqueName returns one word that nobody else on the broker uses.
func uniqueName() string { return "w" + rand.Text()[:12] }
