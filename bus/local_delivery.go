package bus

import (
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/compact"
)

// localDelivery is a request or a reply that has been in no queue.
type localDelivery struct {
	message  transport.Message // with no body
	body     string
	deadline time.Time // of a request
}

func newLocalDelivery(m *transport.Message, deadline time.Time) *localDelivery {
	d := new(localDelivery)
	d.message, d.body, d.deadline = *m, string(m.Body), deadline
	d.message.Body = nil
	return d
}

func (d *localDelivery) RoutingKey() string    { return "" }
func (d *localDelivery) BodySize() int         { return len(d.body) }
func (d *localDelivery) Headers() warren.Table { return d.message.Headers }
func (d *localDelivery) Redelivered() bool     { return false }
func (d *localDelivery) Ack() error            { return nil }
func (d *localDelivery) Nack() error           { return nil }

func (d *localDelivery) Body() []byte {
	if d.message.Compact {
		return compact.JSON(d.body)
	}
	return []byte(d.body)
}

func (d *localDelivery) CompactBody() string {
	if d.message.Compact {
		return d.body
	}
	return ""
}

func (d *localDelivery) Message() transport.Message {
	m := d.message
	m.Body, m.Compact = d.Body(), false
	if !d.deadline.IsZero() {
		return withDeadline(m, d.deadline)
	}
	return m
}

func (d *localDelivery) Header(name string) (any, bool) {
	value, ok := d.message.Headers[name]
	return value, ok
}

func (d *localDelivery) Envelope() transport.Envelope {
	return transport.Envelope{Type: d.message.Type, CorrelationID: d.message.CorrelationID, ReplyTo: d.message.ReplyTo}
}
