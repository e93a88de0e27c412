package bus

import (
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/private"
	"github.com/warren/warren/internal/property"
)

// embeddedDelivery is only a pointer, so it goes into an interface without an allocation.
type embeddedDelivery struct {
	*private.Taken[warren.Delivery]
}

// newEmbeddedDelivery is for one that has not come from Take.
func newEmbeddedDelivery(d warren.Delivery) embeddedDelivery {
	t := &private.Taken[warren.Delivery]{Delivery: d}
	t.Collect()
	return embeddedDelivery{t}
}

func (d embeddedDelivery) Ack() error {
	if d.Mark() {
		return nil
	}
	return d.Delivery.Ack()
}

func (d embeddedDelivery) Nack() error {
	if d.Collect() {
		return warren.ErrAlreadySettled
	}
	return d.Delivery.Nack()
}

func (d embeddedDelivery) RoutingKey() string             { return d.Delivery.RoutingKey() }
func (d embeddedDelivery) Body() []byte                   { return d.Delivery.Body() }
func (d embeddedDelivery) Header(name string) (any, bool) { return d.Delivery.Header(name) }
func (d embeddedDelivery) Headers() warren.Table          { return d.Delivery.Headers() }
func (d embeddedDelivery) Redelivered() bool              { return d.Delivery.Redelivered() }

func (d embeddedDelivery) BodySize() int { return brokerHooks.Content(d.Delivery).BodySize() }

func (d embeddedDelivery) CompactBody() string {
	if m := brokerHooks.Content(d.Delivery); m.Has(message.Compact) {
		return m.Body()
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

// ordinaryEvent is a view of a delivery whose headers mean nothing to the bus, as on the
// first attempt. It points into the broker's memory.
type ordinaryEvent struct {
	key, id   string
	headers   field.Table
	published time.Time
}

// asOrdinary reports false unless d is an ordinary event from a broker in the process.
// Reading such a one takes neither a Message nor a Table.
func asOrdinary(d transport.Delivery) (e ordinaryEvent, ok bool) {
	embedded, ok := d.(embeddedDelivery)
	if !ok {
		return e, false
	}
	m := brokerHooks.Content(embedded.Delivery)
	for id, value := range m.Properties().All() {
		switch id {
		case property.Headers:
			e.headers = field.Table(value)
		case property.MessageID:
			e.id = value
		case property.Timestamp:
			e.published = time.Unix(int64(field.Uint(value)), 0)
		}
	}
	e.key = m.Key()
	return e, areOrdinary(e.headers)
}

func areOrdinary(headers field.Table) bool {
	for name := range headers.All() {
		if strings.HasPrefix(name, ownPrefix) || name == deathHeader {
			return false
		}
	}
	return true
}
