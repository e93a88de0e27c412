package bus

import (
	"context"
	"errors"
	"log/slog"

	"github.com/warren/warren"
)

// Embedded returns the transport that runs on a broker in this process, in its
// default virtual host. The broker stays open when the bus shuts down. If it has a
// store, the groups' events outlive the process. If it is nil, the bus has a
// broker of its own.
func Embedded(b *warren.Broker) Transport { return &embedded{broker: b, owned: b == nil} }

type embedded struct {
	broker *warren.Broker
	owned  bool

	events, eventsLater *warren.Exchange
	byName, byNameLater *warren.Exchange
}

func (t *embedded) Open(logger *slog.Logger) (err error) {
	if t.owned {
		if t.broker, err = warren.Open(&warren.Options{Logger: logger}); err != nil {
			return err
		}
	}
	var errs [4]error
	t.events, errs[0] = t.broker.DeclareExchange("bus.events", warren.Topic, &warren.ExchangeOptions{Durable: true})
	t.byName, errs[1] = t.broker.Exchange("")
	t.eventsLater, errs[2] = t.broker.DeclareExchange("bus.delayed", warren.Fanout, &warren.ExchangeOptions{
		Durable: true, Delayed: true, AlternateExchange: "bus.events", // which gets all, as this has no binding
	})
	t.byNameLater, errs[3] = t.broker.DeclareExchange("bus.retries", warren.Direct, &warren.ExchangeOptions{Durable: true, Delayed: true})
	return errors.Join(errs[:]...)
}

func (t *embedded) Close() error {
	if t.owned {
		return t.broker.Close()
	}
	return nil
}

func (t *embedded) Durable() bool { return t.broker != nil && t.broker.Options().Store != nil }

func (t *embedded) Declare(_ context.Context, spec Queue) error {
	q, err := t.broker.DeclareQueue(spec.Name, &warren.QueueOptions{
		Type: warren.Classic, Durable: spec.Lifetime == Lasting, AutoDelete: spec.Lifetime == WhileConsumed,
	})
	if err == nil && len(spec.Patterns) > 0 {
		_, err = q.Bind(t.byNameLater, spec.Name, nil)
	}
	for _, pattern := range spec.Patterns {
		if err == nil {
			_, err = q.Bind(t.events, pattern, nil)
		}
	}
	return err
}

func (t *embedded) Delete(_ context.Context, queue string) error {
	q, err := t.broker.Queue(queue)
	if err == nil {
		_, err = q.Delete(nil)
	}
	if errors.Is(err, warren.ErrNotFound) {
		return nil
	}
	return err
}

func (t *embedded) Count(_ context.Context, queue string) (int, error) {
	q, err := t.broker.Queue(queue)
	if err != nil {
		return 0, err
	}
	stats := q.Stats()
	return stats.Ready + stats.Unacked, nil
}

func (t *embedded) CountDelayed(context.Context) (published, sent int, err error) {
	return t.eventsLater.Info().Delayed, t.byNameLater.Info().Delayed, nil
}

func (t *embedded) Publish(ctx context.Context, key string, m warren.Message) error {
	if m.Delay > 0 {
		return t.eventsLater.Publish(ctx, key, m)
	}
	return t.events.Publish(ctx, key, m)
}

func (t *embedded) Send(ctx context.Context, queue string, m warren.Message) error {
	if m.Delay > 0 {
		return t.byNameLater.Publish(ctx, queue, m)
	}
	return t.byName.Publish(ctx, queue, m)
}

func (t *embedded) Consume(_ context.Context, queue string, prefetch int) (Consumer, error) {
	q, err := t.broker.Queue(queue)
	if err != nil {
		return nil, err
	}
	c, err := q.Consume(context.Background(), &warren.ConsumeOptions{Prefetch: prefetch})
	return embeddedConsumer{c}, err
}

func (t *embedded) Browse(_ context.Context, queue string, visit func(Delivery) bool) error {
	q, err := t.broker.Queue(queue)
	if err != nil {
		return err
	}
	var seen []Delivery
	defer func() { requeue(seen) }()
	for range q.Stats().Ready {
		d, ok, err := q.Get()
		if !ok {
			return err
		}
		if seen = append(seen, d); !visit(d) {
			break
		}
	}
	return nil
}

// requeue passes over those that are settled already, or have gone back.
func requeue(deliveries []Delivery) {
	for _, d := range deliveries {
		_ = d.Nack()
	}
}

type embeddedConsumer struct{ consumer *warren.Consumer }

func (c embeddedConsumer) Next() (Delivery, bool) {
	d, ok := <-c.consumer.Deliveries()
	return d, ok
}

func (c embeddedConsumer) Cancel()                     { _ = c.consumer.Cancel() } // it cannot fail
func (c embeddedConsumer) Finish(unhandled []Delivery) { requeue(unhandled) }
