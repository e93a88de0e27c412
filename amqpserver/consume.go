package amqpserver

import (
	"cmp"
	"errors"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/rabbit"
)

func (ch *channel) qos(a *frame.Arguments) request {
	size, count, global := a.Uint32(), int(a.Uint16()), a.Bits().At(0)
	if size != 0 {
		return refused(rabbit.NotImplemented, "prefetch_size!=0 (%d)", size)
	}
	return request{reply: frame.BasicQosOK, doLocked: func() error {
		if global && !ch.connection.server.release.NoGlobalPrefetch {
			return ch.SetSharedPrefetch(count)
		}
		ch.prefetch = cmp.Or(count, warren.Unlimited)
		return ch.SetSharedPrefetch(0) // as in RabbitMQ
	}}
}

func (ch *channel) consume(a *frame.Arguments) request {
	queue, tag, flags, args := target(a), a.Short(), a.Bits(), a.Table()
	return request{
		reply: frame.BasicConsumeOK, noWait: flags.At(3),
		doLocked: func() (err error) {
			tag, err = ch.Consume(queue, &warren.ConsumeOptions{
				Tag: tag, Prefetch: ch.prefetch, AutoAck: flags.At(1), Exclusive: flags.At(2), Args: args.Decode(),
			})
			return err
		},
		fields: func(out *frame.Buffer) { out.Short(tag) },
	}
}

func (ch *channel) cancel(a *frame.Arguments) request {
	tag, noWait := a.Short(), a.Bits().At(0)
	c := ch.connection
	return request{doLocked: func() error {
		err := ch.Cancel(tag)
		unknown := errors.Is(err, warren.ErrNotFound)
		switch {
		case err != nil && !unknown:
			return err
		case noWait:
		case unknown:
			c.replyLocked(func(out *frame.Buffer) { out.Method(ch.number, frame.BasicCancelOK).Short(tag).End() })
		default:
			ch.cancelling = append(ch.cancelling, tag)
		}
		return nil
	}}
}

func (ch *channel) get(a *frame.Arguments) request {
	queue, autoAck := target(a), a.Bits().At(0)
	return request{doLocked: func() error {
		d, left, ok, err := ch.Get(queue, autoAck)
		if err != nil {
			return err
		}
		ch.connection.replyLocked(func(out *frame.Buffer) {
			if !ok {
				out.Method(ch.number, frame.BasicGetEmpty).Short("").End()
				return
			}
			out.Method(ch.number, frame.BasicGetOK).Uint64(d.Tag()).Bits(d.Redelivered()).
				Short(d.Exchange()).Short(d.RoutingKey()).Uint32(uint32(left)).End()
			ch.contentLocked(d)
		})
		return nil
	}}
}

func recovery(reply frame.Method) func(*channel, *frame.Arguments) request {
	return func(ch *channel, a *frame.Arguments) request {
		if requeue := a.Bits().At(0); !requeue {
			return refused(rabbit.NotImplemented, "requeue=false")
		}
		return request{doLocked: ch.Recover, reply: reply}
	}
}

// settle carries out basic.ack, basic.nack and basic.reject.
func (ch *channel) settle(a *frame.Arguments) error {
	tag, flags := a.Uint64(), a.Bits()
	if err := a.Err(); err != nil {
		return err
	}
	method, multiple, requeue := ch.connection.method, flags.At(0), flags.At(1)
	if method == frame.BasicReject {
		multiple, requeue = false, flags.At(0)
	}
	switch {
	case method == frame.BasicAck:
		return ch.Ack(tag, multiple)
	case requeue && method == frame.BasicReject:
		return ch.Fail(tag)
	case requeue:
		return ch.Nack(tag, multiple)
	}
	return ch.Reject(tag, multiple)
}
