// Package orderservice is an application that knows only amqp091-go. Its tests
// show how to run one against Warren.
//
// It takes orders from a queue, charges them, and announces the result. A charge
// that fails is tried again after 1 minute, 10 minutes and 1 hour.
package orderservice

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	exchange       = "orders"
	queue          = "billing"
	reconnectDelay = 5 * time.Second
)

var retryDelays = []time.Duration{time.Minute, 10 * time.Minute, time.Hour}

// Service charges orders. An order can come twice, so Charge must be idempotent.
type Service struct {
	Dial   func() (*amqp.Connection, error)
	Charge func(ctx context.Context, order string) error
}

// Run serves until ctx ends, and connects again whenever something goes wrong.
func (s Service) Run(ctx context.Context) {
	for ctx.Err() == nil {
		if err := s.serve(ctx); ctx.Err() == nil {
			slog.Warn("connecting again", "error", err)
		}
		select {
		case <-time.After(reconnectDelay):
		case <-ctx.Done():
		}
	}
}

func (s Service) serve(ctx context.Context) error {
	conn, err := s.Dial()
	if err != nil {
		return err
	}
	defer conn.Close() // which requeues an order that was not acked
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if err := cmp.Or(declare(ch), ch.Confirm(false), ch.Qos(10, 0, false)); err != nil {
		return err
	}
	orders, err := ch.ConsumeWithContext(ctx, queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for order := range orders {
		if err := s.handle(ctx, ch, order); err != nil {
			return err
		}
	}
	return errors.New("the consumer has ended")
}

func declare(ch *amqp.Channel) error {
	declareQueue := func(name string, args amqp.Table) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, args)
		return err
	}
	err := cmp.Or(
		ch.ExchangeDeclare(exchange, amqp.ExchangeTopic, true, false, false, false, nil),
		declareQueue(queue, nil),
		ch.QueueBind(queue, "order.placed", exchange, false, nil),
		declareQueue("shipping", nil), // so that a result is kept even before its reader has started
		ch.QueueBind("shipping", "order.paid", exchange, false, nil),
	)
	for _, delay := range retryDelays {
		err = cmp.Or(err, declareQueue(waitQueue(delay), amqp.Table{
			"x-message-ttl": delay.Milliseconds(), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue,
		}))
	}
	return err
}

func waitQueue(delay time.Duration) string { return queue + ".wait." + delay.String() }

// handle acks an order only when the broker has confirmed what comes of it.
func (s Service) handle(ctx context.Context, ch *amqp.Channel, order amqp.Delivery) error {
	to, key, next := exchange, "order.paid", amqp.Publishing{Body: order.Body, DeliveryMode: amqp.Persistent}
	if err := s.Charge(ctx, string(order.Body)); err != nil {
		key = "order.failed"
		if retries, _ := order.Headers["retries"].(int32); int(retries) < len(retryDelays) {
			to, key, next.Headers = "", waitQueue(retryDelays[retries]), amqp.Table{"retries": retries + 1}
		}
	}
	confirm, err := ch.PublishWithDeferredConfirm(to, key, false, false, next)
	if err != nil {
		return err
	}
	if acked, err := confirm.WaitContext(ctx); !acked {
		return cmp.Or(err, errors.New("the broker did not confirm a publish"))
	}
	return order.Ack(false)
}
