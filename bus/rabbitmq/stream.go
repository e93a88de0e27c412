package rabbitmq

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

const offsetHeader = "x-stream-offset"

// streamReader is a consumer of a stream, on a channel of its own.
type streamReader struct {
	transport  *broker
	channel    *amqp.Channel
	deliveries <-chan amqp.Delivery
}

func (t *broker) readStream(ctx context.Context, stream string, start any) (streamReader, error) {
	return ask(ctx, t.consuming, func(ch *amqp.Channel) (r streamReader, err error) {
		r = streamReader{transport: t, channel: ch}
		if err = ch.Qos(256, 0, false); err == nil {
			r.deliveries, err = ch.Consume(stream, consumerTag, false, false, false, false, amqp.Table{offsetHeader: start})
		}
		return r, err
	})
}

func (r streamReader) next(ctx context.Context) (d amqp.Delivery, offset int64, err error) {
	if d, err = await(ctx, r.transport, r.deliveries); err != nil {
		return d, 0, err
	}
	offset, ok := d.Headers[offsetHeader].(int64)
	if !ok { // the Go channel has been closed
		return d, 0, amqp.ErrClosed
	}
	return d, offset, d.Ack(false)
}

// close does not wait, since the broker may be out of reach.
func (r streamReader) close() { r.transport.spawn(func() { r.channel.Close() }) }
