package bus

import (
	"context"
	"errors"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/private"
	"github.com/warren/warren/internal/property"
)

func (t *embedded) Consume(_ context.Context, spec transport.Queue) (transport.Consumer, error) {
	q, err := t.broker.Queue(spec.Name)
	return &embeddedConsumer{queue: q}, err
}

type embeddedConsumer struct {
	queue  *warren.Queue
	stream *warren.Consumer
}

func (c *embeddedConsumer) Start(_ context.Context, prefetch int) (err error) {
	c.stream, err = c.queue.Consume(context.Background(), &warren.ConsumeOptions{Prefetch: prefetch})
	return err
}

// Next passes on nothing once the broker has ended the stream. The broker is then
// emptying the same Go channel, so a delivery may have overtaken those that it took.
func (c *embeddedConsumer) Next() (transport.Delivery, bool) {
	for d := range c.stream.Deliveries() {
		if c.stream.Err() == nil {
			return embeddedDelivery{d}, true
		}
		_ = d.Nack() // unless it has gone back already
	}
	return nil, false
}

func (c *embeddedConsumer) Cancel()                               { _ = c.stream.Cancel() } // it cannot fail
func (c *embeddedConsumer) Finish(unhandled []transport.Delivery) { requeue(unhandled) }

// requeue passes over those that are settled already, or have gone back.
func requeue(deliveries []transport.Delivery) {
	for _, d := range deliveries {
		_ = d.Nack()
	}
}

func (t *embedded) Browse(_ context.Context, queue string, visit func(transport.Delivery) bool) error {
	q, err := t.broker.Queue(queue)
	if err != nil {
		return err
	}
	if t.Durable() {
		return browseInPlace(q, visit)
	}
	var seen []transport.Delivery
	defer func() { requeue(seen) }()
	for range q.Stats().Ready {
		d, ok, err := q.Get()
		if !ok {
			return err
		}
		seen = append(seen, embeddedDelivery{d})
		if !visit(embeddedDelivery{d}) {
			break
		}
	}
	return nil
}

// browseInPlace holds one message at a time. Those that were taken and requeued would
// stay in memory, which a stored queue may be larger than.
func browseInPlace(q *warren.Queue, visit func(transport.Delivery) bool) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	_, err := frontend.Inspection.Sift(ctx, q, private.Sifting[warren.Delivery]{Discard: true, Select: func(d warren.Delivery) bool {
		shown := &shownDelivery{embeddedDelivery: embeddedDelivery{d}}
		if !visit(shown) {
			stop()
		}
		return shown.acked
	}})
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// shownDelivery is a ready message, which leaves its queue after the visit if it is acked.
type shownDelivery struct {
	embeddedDelivery
	acked bool
}

func (d *shownDelivery) Ack() error {
	d.acked = true
	return nil
}

type embeddedDelivery struct{ warren.Delivery }

func (d embeddedDelivery) BodySize() int {
	body, _ := compactHooks.Body(d.Delivery)
	return len(body)
}

func (d embeddedDelivery) CompactBody() string {
	if body, isCompact := compactHooks.Body(d.Delivery); isCompact {
		return body
	}
	return ""
}

func (d embeddedDelivery) Envelope() (e transport.Envelope) {
	properties := property.List(frontend.Broker.EncodedProperties(d.Delivery))
	e.Type, _ = properties.Get(property.Type)
	e.CorrelationID, _ = properties.Get(property.CorrelationID)
	e.ReplyTo, _ = properties.Get(property.ReplyTo)
	return e
}

func (d embeddedDelivery) Message() transport.Message {
	m := d.Delivery.Message()
	return transport.Message{
		ID: m.MessageID, ContentType: m.ContentType, Type: m.Type, CorrelationID: m.CorrelationID, ReplyTo: m.ReplyTo,
		Headers: m.Headers, Body: m.Body, Time: m.Timestamp,
	}
}
