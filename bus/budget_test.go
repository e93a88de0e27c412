//go:build !race

package bus_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

// The message, the batch of deliveries that it is in, the handler's context and its copy of the body.
func TestAnEventCostsFourAllocations(t *testing.T) {
	b, topic, body, handled := bus.New(), bus.Topic[[]byte]("bytes"), make([]byte, 128), make(chan struct{})
	_, err := topic.Subscribe(b, "g", func(context.Context, []byte) error {
		handled <- struct{}{}
		return nil
	}, nil)
	require.NoError(t, err)
	assert.LessOrEqual(t, testing.AllocsPerRun(1000, func() {
		if err := topic.Publish(t.Context(), b, body); err != nil {
			t.Fatal(err)
		}
		<-handled
	}), 4.0)
	_, err = b.Shutdown(t.Context())
	assert.NoError(t, err)
}
