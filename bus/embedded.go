package bus

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/private"
)

// Embedded returns the transport that runs on a broker in this process, in its
// default virtual host. The broker stays open when the bus shuts down. If it has a
// store, the groups' events outlive the process. If it is nil, the bus has a
// broker of its own.
func Embedded(b *warren.Broker) Transport { return &embedded{broker: b, owned: b == nil} }

var brokerHooks = private.RegisteredBus.(private.Bus[warren.Exchange, warren.Queue, warren.Consumer, warren.Message, warren.Delivery])

type embedded struct {
	broker      *warren.Broker
	owned       bool
	memoryLimit int64
	noWait      context.Context // has ended

	events, eventsLater *warren.Exchange
	byName, byNameLater *warren.Exchange
	notices             *warren.Exchange
	aside               *warren.Exchange // routes nothing: its bindings say what each Aside queue holds
}

func (t *embedded) Open(logger *slog.Logger) (err error) {
	if t.owned {
		if t.broker, err = warren.Open(&warren.Options{Logger: logger}); err != nil {
			return err
		}
	}
	t.memoryLimit = int64(t.broker.Options().MemoryLimit)
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	t.noWait = noWait

	declare := func(name string, kind warren.ExchangeType, options warren.ExchangeOptions) *warren.Exchange {
		options.Durable = true
		x, failure := t.broker.DeclareExchange(name, kind, &options)
		err = errors.Join(err, failure)
		return x
	}
	t.byName, err = t.broker.Exchange("")
	t.events = declare("bus.events", warren.Topic, warren.ExchangeOptions{})
	// It has no binding, so its alternate exchange gets all.
	t.eventsLater = declare("bus.delayed", warren.Fanout, warren.ExchangeOptions{Delayed: true, AlternateExchange: "bus.events"})
	t.byNameLater = declare("bus.retries", warren.Direct, warren.ExchangeOptions{Delayed: true})
	t.notices = declare("bus.notices", warren.Fanout, warren.ExchangeOptions{})
	t.aside = declare("bus.aside", warren.Direct, warren.ExchangeOptions{Internal: true})
	return err
}

func (t *embedded) Close() error {
	if t.owned {
		t.dropHistory()
		return t.broker.Close()
	}
	return nil
}

func (t *embedded) Durable() bool { return t.broker != nil && t.broker.Options().Store != nil }

func (t *embedded) Declare(_ context.Context, spec transport.Queue) error {
	options := warren.QueueOptions{Type: warren.Classic, Durable: spec.Kind.Lasting(), AutoDelete: spec.Kind == transport.Method}
	if spec.Kind == transport.Attempts {
		options.Durable, options.Expires = true, transport.AttemptsExpiry
	}
	q, err := t.broker.DeclareQueue(spec.Name, &options)
	bind := func(source *warren.Exchange, keys ...string) {
		for _, key := range keys {
			if err == nil {
				_, err = q.Bind(source, key, nil)
			}
		}
	}
	switch {
	case spec.Kind == transport.Inbox:
		bind(t.notices, "")
	case spec.Kind == transport.Aside:
		bind(t.aside, spec.Patterns...)
	case len(spec.Patterns) > 0:
		bind(t.byNameLater, spec.Name)
		bind(t.events, spec.Patterns...)
	}
	return err
}

func (t *embedded) Unbind(_ context.Context, queue, pattern string) error {
	connection, err := t.broker.Connect(nil) // only a channel can unbind by names
	if err != nil {
		return err
	}
	defer connection.Close()
	ch, err := connection.Channel(nil)
	if err != nil {
		return err
	}
	return ch.Unbind(warren.BindingSpec{Source: t.events.Name(), Destination: queue, Key: pattern})
}

func (t *embedded) Delete(_ context.Context, spec transport.Queue) error {
	q, err := t.broker.Queue(spec.Name)
	if err == nil {
		_, err = q.Delete(nil)
	}
	if errors.Is(err, warren.ErrNotFound) {
		return nil
	}
	return err
}

func (t *embedded) List(_ context.Context, kind transport.Kind) (queues []transport.Queue, err error) {
	if kind == transport.Aside {
		for _, binding := range t.aside.Bindings() {
			queues = append(queues, transport.Queue{Name: binding.Destination, Kind: kind, Patterns: []string{binding.Key}})
		}
		return queues, nil
	}
	host, err := t.broker.VirtualHost(warren.DefaultVirtualHost)
	if err != nil {
		return nil, err
	}
	patterns := map[string][]string{}
	for _, binding := range t.events.Bindings() {
		patterns[binding.Destination] = append(patterns[binding.Destination], binding.Key)
	}
	for _, q := range host.Queues() {
		if strings.HasPrefix(q.Name(), groupPrefix) && q.Info().Durable {
			queues = append(queues, transport.Queue{Name: q.Name(), Kind: kind, Patterns: patterns[q.Name()]})
		}
	}
	return queues, nil
}

func (t *embedded) Inspect(_ context.Context, queue string) (transport.State, error) {
	q, err := t.broker.Queue(queue)
	if err != nil {
		return transport.State{}, err
	}
	stats := q.Stats()
	return transport.State{Ready: stats.Ready, Unacked: stats.Unacked, Consumers: stats.Consumers}, nil
}

func (t *embedded) Oldest(_ context.Context, queue string) (time.Time, error) {
	q, err := t.broker.Queue(queue)
	if err != nil {
		return time.Time{}, err
	}
	first, err := q.Peek(1)
	if len(first) == 0 {
		return time.Time{}, err
	}
	return first[0].Message().Timestamp, nil
}

func (t *embedded) CountDelayed(ctx context.Context) (published, sent int, err error) {
	return brokerHooks.CountDelayed(ctx, t.eventsLater), brokerHooks.CountDelayed(ctx, t.byNameLater), nil
}

// Lock is an exclusive consumer, so that it counts for every bus on the broker.
func (t *embedded) Lock(ctx context.Context, name string) (transport.Lock, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		var l embeddedLock
		q, err := t.broker.DeclareQueue("bus.lock."+name, &warren.QueueOptions{Type: warren.Classic, AutoDelete: true})
		if err == nil {
			l.restarted = brokerHooks.WatchRestarts(q)
			l.consumer, err = q.Consume(context.Background(), &warren.ConsumeOptions{Exclusive: true, Prefetch: 1})
		}
		switch {
		case err == nil && l.Held():
			return l, nil
		case err == nil:
			l.Release()
		case !errors.Is(err, warren.ErrAccessRefused) && !errors.Is(err, warren.ErrNotFound):
			return nil, err
		}
		if !clock.Sleep(pause, ctx.Done()) {
			return nil, ctx.Err()
		}
	}
}

type embeddedLock struct {
	consumer  *warren.Consumer
	restarted func() bool
}

func (l embeddedLock) Held() bool { return l.consumer.Err() == nil && !l.restarted() }
func (l embeddedLock) Release()   { _ = l.consumer.Close() } // it cannot fail
