package rabbitmq

import (
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

type delivery struct {
	delivery amqp.Delivery
	consumer *consumer
}

func (d *delivery) RoutingKey() string    { return d.delivery.RoutingKey }
func (d *delivery) BodySize() int         { return len(d.delivery.Body) }
func (d *delivery) Headers() warren.Table { return d.delivery.Headers }
func (d *delivery) Redelivered() bool     { return d.delivery.Redelivered }

// Body copies, since a handler may write to it and the event then be retried.
func (d *delivery) Body() []byte { return slices.Clone(d.delivery.Body) }

// returns says how often a quorum queue has taken the message back. From RabbitMQ
// 4.3 on, a nack counts only in the second header.
func (d *delivery) returns() int64 {
	failed, _ := d.delivery.Headers["x-delivery-count"].(int64)
	acquired, _ := d.delivery.Headers["x-acquired-count"].(int64)
	return max(failed, acquired)
}

func (d *delivery) Header(name string) (any, bool) {
	value, ok := d.delivery.Headers[name]
	if tables, isList := value.([]any); isList { // such as "x-death", in the client's own type
		tables = slices.Clone(tables)
		for i := range tables {
			if table, isTable := tables[i].(amqp.Table); isTable {
				tables[i] = warren.Table(table)
			}
		}
		return tables, true
	}
	return value, ok
}

func (d *delivery) Message() transport.Message { return messageOf(&d.delivery) }

func messageOf(d *amqp.Delivery) transport.Message {
	return transport.Message{
		ID: d.MessageId, ContentType: d.ContentType, Type: d.Type, CorrelationID: d.CorrelationId, ReplyTo: d.ReplyTo,
		Headers: d.Headers, Body: slices.Clone(d.Body), Time: d.Timestamp,
	}
}

func (d *delivery) Ack() error {
	return d.consumer.settle(func() error { return d.delivery.Ack(false) })
}

func (d *delivery) Nack() error {
	return d.consumer.settle(func() error { return d.delivery.Nack(false, true) })
}
