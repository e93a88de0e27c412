package observability

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/warren/warren/bus"
)

func TestOneTraceRunsFromThePublisherThroughEveryRetry(t *testing.T) {
	for _, letPass := range []bool{false, true} { // in place, and by way of the broker
		synctest.Test(t, func(t *testing.T) {
			recorder := tracetest.NewSpanRecorder()
			var options bus.Options
			Trace(&options, trace.NewTracerProvider(trace.WithSpanProcessor(recorder)))
			events, err := bus.Open(&options)
			require.NoError(t, err)

			paid := bus.Topic[int]("order.paid")
			_, err = paid.Subscribe(events, "billing", func(ctx context.Context, _ int) error {
				if e, _ := bus.EventFrom(ctx); e.Attempt < 3 {
					return errors.New("busy")
				}
				return nil
			}, &bus.SubscribeOptions{LetPass: letPass})
			require.NoError(t, err)
			require.NoError(t, paid.Publish(t.Context(), events, 42))
			time.Sleep(time.Minute)
			_, err = events.Shutdown(t.Context())
			require.NoError(t, err)

			spans := recorder.Started()
			require.Len(t, spans, 4)
			assert.Equal(t, "send order.paid", spans[0].Name())
			for i, status := range []codes.Code{codes.Error, codes.Error, codes.Unset} {
				assert.Equal(t, spans[0].SpanContext().WithRemote(true), spans[i+1].Parent())
				assert.Equal(t, status, spans[i+1].Status().Code)
			}
		})
	}
}
