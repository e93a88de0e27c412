package amqpserver

import (
	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
)

// target reads how most methods start: a reserved field, and a name.
func target(a *frame.Arguments) string {
	a.Uint16()
	return a.Short()
}

func (ch *channel) declareExchange(a *frame.Arguments) request {
	name, kind, flags, args := target(a), warren.ExchangeType(a.Short()), a.Bits(), a.Table()
	return request{reply: frame.ExchangeDeclareOK, noWait: flags.At(4), do: func() (err error) {
		if passive := flags.At(0); passive {
			_, err = ch.Exchange(name)
			return err
		}
		_, err = ch.DeclareExchange(name, kind, &warren.ExchangeOptions{
			Durable: flags.At(1), AutoDelete: flags.At(2), Internal: flags.At(3), Args: args.Decode(),
		})
		return err
	}}
}

func (ch *channel) deleteExchange(a *frame.Arguments) request {
	name, flags := target(a), a.Bits()
	return request{reply: frame.ExchangeDeleteOK, noWait: flags.At(1), do: func() error {
		return ch.DeleteExchange(name, &warren.DeleteOptions{IfUnused: flags.At(0)})
	}}
}

func (ch *channel) declareQueue(a *frame.Arguments) request {
	name, flags, args := target(a), a.Bits(), a.Table()
	var q *warren.Queue
	return request{
		reply: frame.QueueDeclareOK, noWait: flags.At(4),
		do: func() (err error) {
			if passive := flags.At(0); passive {
				q, err = ch.Queue(name)
				return err
			}
			q, err = ch.DeclareQueue(name, &warren.QueueOptions{
				Durable: flags.At(1), Exclusive: flags.At(2), AutoDelete: flags.At(3), Args: args.Decode(),
			})
			return err
		},
		fields: func(out *frame.Buffer) {
			stats := q.Stats()
			out.Short(q.Name()).Uint32(uint32(stats.Ready)).Uint32(uint32(stats.Consumers))
		},
	}
}

func (ch *channel) purge(a *frame.Arguments) request {
	name, flags := target(a), a.Bits()
	return counting(frame.QueuePurgeOK, flags.At(0), func() (int, error) { return ch.Purge(name) })
}

func (ch *channel) deleteQueue(a *frame.Arguments) request {
	name, flags := target(a), a.Bits()
	return counting(frame.QueueDeleteOK, flags.At(2), func() (int, error) {
		return ch.DeleteQueue(name, &warren.DeleteOptions{IfUnused: flags.At(0), IfEmpty: flags.At(1)})
	})
}

// counting is a request whose reply is a number of messages.
func counting(reply frame.Method, noWait bool, do func() (int, error)) request {
	var count int
	return request{
		reply: reply, noWait: noWait,
		do: func() (err error) {
			count, err = do()
			return err
		},
		fields: func(out *frame.Buffer) { out.Uint32(uint32(count)) },
	}
}

// binding parses the four methods that bind and unbind queues and exchanges.
func binding(do func(*warren.Channel, warren.BindingSpec) error, reply frame.Method) func(*channel, *frame.Arguments) request {
	return func(ch *channel, a *frame.Arguments) request {
		spec := warren.BindingSpec{Destination: target(a), Source: a.Short(), Key: a.Short()}
		spec.ToExchange = reply.Class() == frame.ExchangeBind.Class()
		noWait := reply != frame.QueueUnbindOK && a.Bits().At(0)
		spec.Args = a.Table().Decode()
		return request{reply: reply, noWait: noWait, do: func() error { return do(ch.Channel, spec) }}
	}
}
