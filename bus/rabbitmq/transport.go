// Package rabbitmq runs a [bus.Bus] on RabbitMQ, which needs no plugin:
//
//	events, err := bus.Open(&bus.Options{Transport: rabbitmq.New(url, nil)})
//
// Queues are durable, events are persistent, and a publish returns when the
// broker has confirmed it. Publishing and consuming have a connection each, and
// both are made again, for as long as it takes, if they are lost. A publish that
// was in flight then is sent again, so an event can arrive twice.
package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

const (
	eventsExchange = "bus.events"
	groupsExchange = "bus.groups" // has each group's queue bound by its name, for delayed retries
)

// privateExpiry is how long a private queue outlives its consumer. So it survives
// a lost connection, but not its process.
const privateExpiry = 10 * time.Minute

// New returns a transport to the broker at url. [bus.Open] connects, and fails
// if it cannot. The config may be nil. Its Recovery is not used, since that
// would ack a delivery on a channel other than its own.
func New(url string, config *amqp.Config) bus.Transport {
	t := &transport{url: url, opening: make(chan struct{}, 1)}
	if config != nil {
		t.config = *config
	}
	t.config.Recovery = nil
	t.alive, t.stop = context.WithCancel(context.Background())
	t.consuming, t.publishing = &link{transport: t}, &link{transport: t}
	return t
}

type transport struct {
	url     string
	config  amqp.Config
	logger  *slog.Logger
	alive   context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	// A broker short of memory stops reading a connection that publishes. Acks, which
	// would free some, must not be stuck behind that.
	consuming, publishing *link

	opening   chan struct{} // held to use the next field; not a mutex, as opening one waits
	publisher *publisher

	mu     sync.Mutex
	closed bool
}

func (t *transport) Open(logger *slog.Logger) error {
	t.logger = logger
	err := t.consuming.dial()
	if err == nil {
		err = t.publishing.dial()
	}
	if err != nil {
		return errors.Join(err, t.Close())
	}
	return nil
}

func (t *transport) Close() error {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.stop()
	t.publishing.close()
	t.consuming.close()
	t.running.Wait()
	return nil
}

// spawn runs f on a goroutine that Close waits for, unless it is too late.
func (t *transport) spawn(f func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.running.Go(f)
	}
	return !t.closed
}

func (t *transport) Durable() bool { return true }

func declareExchanges(ch *amqp.Channel) error {
	return errors.Join(
		ch.ExchangeDeclare(eventsExchange, amqp.ExchangeTopic, true, false, false, false, nil),
		ch.ExchangeDeclare(groupsExchange, amqp.ExchangeDirect, true, false, false, false, nil),
	)
}

func (t *transport) Declare(ctx context.Context, q bus.Queue) error {
	// A retry that keeps the order holds its delivery, maybe past the usual 30 minutes.
	args := amqp.Table{"x-queue-type": "classic", "x-consumer-timeout": (12 * bus.MaxDelay).Milliseconds()}
	if q.Lifetime == bus.Private {
		args["x-expires"] = privateExpiry.Milliseconds()
	}
	return t.consuming.withChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(q.Name, true, q.Lifetime == bus.WhileConsumed, false, false, args)
		if err == nil && len(q.Patterns) > 0 {
			err = errors.Join(declareExchanges(ch), ch.QueueBind(q.Name, q.Name, groupsExchange, false, nil))
		}
		for _, pattern := range q.Patterns {
			if err == nil {
				err = ch.QueueBind(q.Name, pattern, eventsExchange, false, nil)
			}
		}
		return err
	})
}

func (t *transport) Delete(ctx context.Context, queue string) error {
	return t.consuming.withChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(queue, false, false, false)
		return err
	})
}

func (t *transport) Count(ctx context.Context, queue string) (int, error) {
	return ask(ctx, t.consuming, func(ch *amqp.Channel) (int, error) {
		defer ch.Close()
		return ready(ch, queue)
	})
}

func ready(ch *amqp.Channel, queue string) (int, error) {
	q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
	return q.Messages, err
}

func (t *transport) Browse(ctx context.Context, queue string, visit func(bus.Delivery) bool) error {
	ch, err := ask(ctx, t.consuming, func(ch *amqp.Channel) (*amqp.Channel, error) { return ch, nil })
	if err != nil {
		return err
	}
	defer ch.Close()
	count, err := ready(ch, queue)
	for more := true; more && count > 0 && err == nil; count-- {
		var d amqp.Delivery
		if d, more, err = ch.Get(queue, false); more {
			more, err = visit(&delivery{delivery: d}), ctx.Err()
		}
	}
	if err == nil {
		err = ch.Nack(0, true, true)
	}
	if err == nil {
		_, err = ready(ch, queue) // the queue answers once it has them back
	}
	return translate(err)
}

// translate gives an error the kind that the bus looks for.
func translate(err error) error {
	var refusal *amqp.Error
	switch {
	case !errors.As(err, &refusal):
		return err
	case refusal.Code == amqp.NotFound:
		return fmt.Errorf("%w: %w", warren.ErrNotFound, err)
	case refusal.Code == amqp.PreconditionFailed:
		return fmt.Errorf("%w: %w", warren.ErrInvalid, err)
	}
	return err
}
