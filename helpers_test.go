package warren_test

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// newBroker returns a quiet broker whose books are checked when the test ends.
func newBroker(t testing.TB) *warren.Broker { return openBroker(t, warren.Options{}) }

func openBroker(t testing.TB, options warren.Options) *warren.Broker {
	t.Helper()
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	b, err := warren.Open(&options)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, b.CheckInvariants())
		assert.NoError(t, b.Close())
	})
	return b
}

// must is for set-up that is not what the test is about.
func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Sprintf("set-up failed: %v", err))
	}
	return value
}

func text(body string) warren.Message { return warren.Message{Body: []byte(body)} }

func publish(t testing.TB, q *warren.Queue, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		require.NoError(t, q.Publish(t.Context(), text(body)))
	}
}

func publishTransient(t testing.TB, q *warren.Queue, body string) {
	t.Helper()
	require.NoError(t, q.Publish(t.Context(), warren.Message{Body: []byte(body), DeliveryMode: warren.Transient}))
}

// get returns the next ready message, unsettled.
func get(t testing.TB, q *warren.Queue) warren.Delivery {
	t.Helper()
	d, ok, err := q.Get()
	require.NoError(t, err)
	require.True(t, ok, "queue %s is empty", q.Name())
	return d
}

// takeAll gets and acks every ready message, and returns the bodies.
func takeAll(t testing.TB, q *warren.Queue) (bodies []string) {
	t.Helper()
	for q.Stats().Ready > 0 {
		d := get(t, q)
		require.NoError(t, d.Ack())
		bodies = append(bodies, d.BodyString())
	}
	return bodies
}

// buffered returns what is in the consumer's channel, without waiting.
func buffered(c *warren.Consumer) (deliveries []warren.Delivery) {
	for len(c.Deliveries()) > 0 {
		deliveries = append(deliveries, <-c.Deliveries())
	}
	return deliveries
}

func bodiesOf(deliveries []warren.Delivery) (bodies []string) {
	for _, d := range deliveries {
		bodies = append(bodies, d.BodyString())
	}
	return bodies
}
