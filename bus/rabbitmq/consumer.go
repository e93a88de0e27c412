package rabbitmq

import (
	"context"
	"slices"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

const consumerTag = "bus"

// consumer has a channel to itself, which is never replaced: its deliveries can
// be settled only there. It is closed when the last of them has been.
type consumer struct {
	transport  *transport
	channel    *amqp.Channel
	queue      string
	deliveries <-chan amqp.Delivery
	cancelled  atomic.Bool
	users      atomic.Int64 // the unsettled deliveries, and the stream itself
}

func (t *transport) Consume(ctx context.Context, queue string, prefetch int) (bus.Consumer, error) {
	return ask(ctx, t.consuming, func(ch *amqp.Channel) (_ bus.Consumer, err error) {
		c := &consumer{transport: t, channel: ch, queue: queue}
		c.users.Store(1)
		if err = ch.Qos(prefetch, 0, false); err == nil {
			c.deliveries, err = ch.Consume(queue, consumerTag, false, false, false, false, nil)
		}
		return c, err
	})
}

func (c *consumer) Next() (bus.Delivery, bool) {
	d, ok := <-c.deliveries
	if !ok {
		return nil, false
	}
	c.users.Add(1)
	return &delivery{d, c}, true
}

// Here and below, the only failure is a lost channel, which ends the stream and
// requeues its deliveries just the same.
func (c *consumer) Cancel() {
	if !c.cancelled.Swap(true) {
		c.transport.spawn(func() { _ = c.channel.Cancel(consumerTag, false) })
	}
}

func (c *consumer) Finish(unhandled []bus.Delivery) {
	for _, d := range unhandled {
		_ = d.Nack()
	}
	if len(unhandled) > 0 {
		_, _ = ready(c.channel, c.queue) // the queue answers once it has them back
	}
	c.release()
}

func (c *consumer) release() {
	if c != nil && c.users.Add(-1) == 0 {
		c.channel.Close()
	}
}

type delivery struct {
	delivery amqp.Delivery
	consumer *consumer // nil while browsing
}

func (d *delivery) RoutingKey() string { return d.delivery.RoutingKey }

// Body copies, since a handler may write to it and the event then be retried.
func (d *delivery) Body() []byte { return slices.Clone(d.delivery.Body) }

func (d *delivery) Header(name string) (any, bool) {
	value, ok := d.delivery.Headers[name]
	return value, ok
}

func (d *delivery) Message() warren.Message {
	m := &d.delivery
	return warren.Message{
		Body: d.Body(), Headers: m.Headers, ContentType: m.ContentType, ContentEncoding: m.ContentEncoding,
		DeliveryMode: m.DeliveryMode, Priority: m.Priority, CorrelationID: m.CorrelationId, ReplyTo: m.ReplyTo,
		MessageID: m.MessageId, Timestamp: m.Timestamp, Type: m.Type, AppID: m.AppId,
	}
}

func (d *delivery) Ack() error {
	defer d.consumer.release()
	return d.delivery.Ack(false)
}

func (d *delivery) Nack() error {
	defer d.consumer.release()
	return d.delivery.Nack(false, true)
}
