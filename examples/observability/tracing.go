package observability

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/bus"
)

// Trace adds middleware that gives each publish a span, and each attempt to
// handle the event a child of it. The trace travels in the event's headers, so it
// lasts through retries and across processes.
func Trace(options *bus.Options, provider trace.TracerProvider) {
	tracer, propagator := provider.Tracer("warren/bus"), propagation.TraceContext{}

	options.PublishMiddleware = append(options.PublishMiddleware, func(ctx context.Context, e *bus.Event, next bus.Step) error {
		ctx, span := tracer.Start(ctx, "send "+e.Key, trace.WithSpanKind(trace.SpanKindProducer),
			trace.WithAttributes(attribute.String("messaging.message.id", e.ID)))
		propagator.Inject(ctx, propagation.MapCarrier(e.Headers))
		return end(span, next(ctx, e))
	})

	options.HandleMiddleware = append(options.HandleMiddleware, func(ctx context.Context, e *bus.Event, next bus.Step) error {
		ctx = propagator.Extract(ctx, propagation.MapCarrier(e.Headers))
		ctx, span := tracer.Start(ctx, "process "+e.Key, trace.WithSpanKind(trace.SpanKindConsumer),
			trace.WithAttributes(attribute.String("messaging.consumer.group.name", e.Group), attribute.Int("attempt", e.Attempt)))
		return end(span, next(ctx, e))
	})
}

func end(span trace.Span, err error) error {
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
	return err
}
