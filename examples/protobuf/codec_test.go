package protobuf_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/examples/protobuf"
	"github.com/warren/warren/warrentest"
)

// Duration is a message that comes with the runtime. One from protoc works the same.
const (
	lapTimed  = bus.Topic[*durationpb.Duration]("timing.lap")
	doubleLap = bus.Method[*durationpb.Duration, *durationpb.Duration]("timing.double")
	raceWon   = bus.Topic[string]("race.won")
)

func TestSomeTopicsTravelAsProtobufAndTheRestAsJSON(t *testing.T) {
	for name, transport := range map[string]func(*testing.T) bus.Transport{
		"in the process": func(*testing.T) bus.Transport { return bus.Embedded(nil) },
		"over AMQP": func(t *testing.T) bus.Transport {
			return rabbitmq.New("amqp://warren", &amqp.Config{Dial: warrentest.New(t).Dial})
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { race(t, transport(t)) }) })
	}
}

func race(t *testing.T, transport bus.Transport) {
	events, err := bus.Open(&bus.Options{
		Transport: transport,
		Topics:    []bus.TopicOptions{{Pattern: "timing.*", Codec: protobuf.Codec{}}},
	})
	require.NoError(t, err)
	defer func() { _, _ = events.Shutdown(t.Context()) }()

	seen := make(chan string, 3)
	_, err = events.Subscribe("board", nil,
		lapTimed.Handler(func(_ context.Context, lap *durationpb.Duration) error {
			seen <- lap.AsDuration().String()
			return nil
		}),
		bus.Topic[[]byte](raceWon).Handler(func(_ context.Context, body []byte) error {
			seen <- string(body)
			return nil
		}))
	require.NoError(t, err)
	require.NoError(t, lapTimed.Publish(t.Context(), events, durationpb.New(83*time.Second)))
	require.NoError(t, bus.Topic[[]byte](lapTimed).Publish(t.Context(), events, []byte{0x08, 61})) // field 1, the seconds
	require.NoError(t, raceWon.Publish(t.Context(), events, "Ada"))
	assert.Equal(t, []string{"1m23s", "1m1s", `"Ada"`}, []string{<-seen, <-seen, <-seen})

	_, err = doubleLap.Serve(events, func(_ context.Context, lap *durationpb.Duration) (*durationpb.Duration, error) {
		return durationpb.New(2 * lap.AsDuration()), nil
	}, nil)
	require.NoError(t, err)
	doubled, err := doubleLap.Call(t.Context(), events, durationpb.New(time.Minute))
	require.NoError(t, err)
	assert.Equal(t, 2*time.Minute, doubled.AsDuration())

	assert.ErrorContains(t, bus.Topic[int]("timing.count").Publish(t.Context(), events, 1), "not a pointer to a protobuf message")
}
