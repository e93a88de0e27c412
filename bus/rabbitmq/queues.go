package rabbitmq

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/internal/transport"
)

const (
	eventsExchange  = "bus.events"
	noticesExchange = "bus.notices"

	groupPrefix, asidePrefix, parkedPrefix = "bus.group.", "bus.aside.", "bus.parked."
)

func holdsWaitingEvents(queue string) bool {
	return strings.HasPrefix(queue, groupPrefix) || strings.HasPrefix(queue, asidePrefix)
}

// privateExpiry is how long a private queue outlives its consumer. So it survives
// a lost connection, but not its process.
const privateExpiry = 10 * time.Minute

func declareExchanges(ch *amqp.Channel) error {
	return errors.Join(
		ch.ExchangeDeclare(eventsExchange, amqp.ExchangeTopic, true, false, false, false, nil),
		ch.ExchangeDeclare(noticesExchange, amqp.ExchangeFanout, true, false, false, false, nil),
		ch.ExchangeDeclare(barrierExchange, amqp.ExchangeFanout, true, false, false, false, nil),
	)
}

// quorumArguments make a queue that drops nothing. What a policy's limits take out
// of it goes to deadLetters.
func quorumArguments(deadLetters string) amqp.Table {
	return amqp.Table{
		"x-queue-type": "quorum",
		"x-overflow":   "reject-publish",
		// With no limit at all, RabbitMQ 4.2 would requeue a message at the back.
		"x-delivery-limit": int64(math.MaxInt32),
		// A delivery is held through its retries or its delay, past the usual 30 minutes.
		"x-consumer-timeout": (12 * bus.MaxDelay).Milliseconds(),

		"x-dead-letter-exchange":    "",
		"x-dead-letter-routing-key": deadLetters,
		"x-dead-letter-strategy":    "at-least-once",
	}
}

// declareQueue leaves a queue that exists as it is, so a classic one stays in use.
func (t *broker) declareQueue(ctx context.Context, name string, autoDelete bool, arguments amqp.Table) error {
	err := t.consuming.withChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, autoDelete, false, false, arguments)
		return err
	})
	if hasCode(err, amqp.PreconditionFailed) { // an earlier release, or an operator, may have declared it
		if _, missing := t.Inspect(ctx, name); missing == nil {
			return nil
		}
	}
	return err
}

func classicArguments(expiry time.Duration) amqp.Table {
	arguments := amqp.Table{"x-queue-type": "classic"}
	if expiry > 0 {
		arguments["x-expires"] = expiry.Milliseconds()
	}
	return arguments
}

// declarePrivate makes a classic queue, which is on one node. While that is down,
// the queue can be neither declared nor deleted, and whatever is routed to it is
// nacked. So it is unbound, and one of another name takes its place.
func (t *broker) declarePrivate(ctx context.Context, q transport.Queue) error {
	name := t.actualName(q.Name)
	err := t.declareQueue(ctx, name, false, classicArguments(privateExpiry))
	if !hasCode(err, amqp.NotFound) {
		return err
	}
	t.logger.Warn("bus: the node of a private queue is down; going on without the events that were in it", "queue", name)
	for _, pattern := range q.Patterns {
		if err := t.unbind(ctx, name, pattern); err != nil {
			return err
		}
	}
	name = q.Name + "." + rand.Text()[:8]
	t.replaced.Store(q.Name, name)
	return t.declareQueue(ctx, name, false, classicArguments(privateExpiry))
}

// actualName returns the name of the queue that stands for the given one.
func (t *broker) actualName(queue string) string {
	if name, replaced := t.replaced.Load(queue); replaced {
		return name.(string)
	}
	return queue
}

func (t *broker) Declare(ctx context.Context, q transport.Queue) (err error) {
	switch q.Kind {
	case transport.Method:
		return t.declareQueue(ctx, q.Name, true, classicArguments(0))
	case transport.Attempts:
		return t.declareQueue(ctx, q.Name, false, classicArguments(transport.AttemptsExpiry))
	case transport.Inbox: // exclusive, so that it can follow the connection to another node
		err = t.consuming.withChannel(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(q.Name, false, false, true, false, classicArguments(0))
			return err
		})
	case transport.Private:
		err = t.declarePrivate(ctx, q)
	default:
		err = t.declareLasting(ctx, q.Name, cmp.Or(q.DeadLetters, delayQueue(0)))
	}
	if err == nil && isListed(q.Kind) {
		err = t.updateCatalog(ctx, func(c catalog) bool { return c.add(q) })
	}
	if err != nil || q.Kind == transport.Aside || q.Kind == transport.Parked {
		return err
	}
	return t.consuming.withChannel(ctx, func(ch *amqp.Channel) error {
		err := declareExchanges(ch)
		bind := func(exchange string, keys ...string) {
			for _, key := range keys {
				if err == nil {
					err = ch.QueueBind(t.actualName(q.Name), key, exchange, false, nil)
				}
			}
		}
		if q.Kind == transport.Inbox {
			bind(noticesExchange, "")
		}
		bind(eventsExchange, q.Patterns...)
		return err
	})
}

func (t *broker) unbind(ctx context.Context, queue, pattern string) error {
	return t.consuming.withChannel(ctx, func(ch *amqp.Channel) error { return ch.QueueUnbind(queue, pattern, eventsExchange, nil) })
}

func (t *broker) Unbind(ctx context.Context, queue, pattern string) error {
	if err := t.unbind(ctx, queue, pattern); err != nil {
		return err
	}
	return t.updateCatalog(ctx, func(c catalog) bool { return c.removePattern(queue, pattern) })
}

func (t *broker) Delete(ctx context.Context, q transport.Queue) error {
	if q.Kind.Lasting() {
		if err := t.unmark(ctx, q.Name); err != nil {
			return err
		}
	}
	err := t.deleteQueue(ctx, t.actualName(q.Name))
	t.replaced.Delete(q.Name)
	t.fronts.Delete(q.Name)
	if err != nil || !isListed(q.Kind) {
		return err
	}
	return t.updateCatalog(ctx, func(c catalog) bool { return c.remove(q) })
}

// deleteQueue asks first, since deleting a queue whose node is down costs the connection.
func (t *broker) deleteQueue(ctx context.Context, name string) error {
	return t.consuming.withChannel(ctx, func(ch *amqp.Channel) error {
		_, err := inspect(ch, name)
		if hasCode(err, amqp.NotFound) {
			return nil
		}
		if err == nil {
			_, err = ch.QueueDelete(name, false, false, false)
		}
		return err
	})
}

func (t *broker) Inspect(ctx context.Context, queue string) (transport.State, error) {
	return ask(ctx, t.consuming, func(ch *amqp.Channel) (transport.State, error) {
		defer ch.Close()
		return inspect(ch, t.actualName(queue))
	})
}

func inspect(ch *amqp.Channel, queue string) (transport.State, error) {
	q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
	return transport.State{Ready: q.Messages, Consumers: q.Consumers}, err
}
