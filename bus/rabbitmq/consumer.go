package rabbitmq

import (
	"context"
	"errors"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/fifo"
)

// All streams of a consumer have one tag, so that a quorum queue takes them for one
// consumer, and requeues their deliveries in order.
const consumerTag = "bus"

// consumer has a channel to itself, which is never replaced: its deliveries can
// be settled only there. It is closed when the last of them has been.
type consumer struct {
	transport  *broker
	connection *amqp.Connection
	channel    *amqp.Channel
	queue      string
	// keepsOrder is set for a queue that may be a quorum queue: see requeue.go.
	keepsOrder  bool
	dropsBodies bool
	cancelled   chan struct{} // ends the stream for its reader only

	// These are the reader's.
	deliveries <-chan amqp.Delivery // nil unless the broker has a consumer
	prefetch   int
	early      fifo.Queue[*delivery] // came while nobody was reading
	pastReturn bool                  // the latest delivery had not been requeued

	mu        sync.Mutex
	unsettled int
	settled   int // since the last cancel
	finished  bool
	thawed    chan struct{} // or nil; settling waits until it is closed
}

func (t *broker) newConsumer(ctx context.Context, l *link, queue string, keepsOrder bool) (*consumer, error) {
	return ask(ctx, l, func(ch *amqp.Channel) (*consumer, error) {
		return &consumer{transport: t, connection: l.current(), channel: ch, queue: queue, keepsOrder: keepsOrder, cancelled: make(chan struct{}, 1)}, nil
	})
}

func (t *broker) Consume(ctx context.Context, q transport.Queue) (transport.Consumer, error) {
	if q.Kind == transport.Private {
		return t.consumePrivate(ctx, t.actualName(q.Name))
	}
	c, err := t.newConsumer(ctx, t.consuming, q.Name, q.Kind.Lasting())
	if err == nil && q.Kind.Lasting() {
		return &groupConsumer{consumer: c}, nil
	}
	return c, err
}

// consumePrivate uses the first private connection that has a channel to spare.
func (t *broker) consumePrivate(ctx context.Context, queue string) (*consumer, error) {
	for i := 0; ; i++ {
		t.mu.Lock()
		if i == len(t.private) {
			t.private = append(t.private, t.newGuardedLink())
		}
		l := t.private[i]
		t.mu.Unlock()
		if c, err := t.newConsumer(ctx, l, queue, false); !errors.Is(err, amqp.ErrChannelMax) {
			return c, err
		}
	}
}

// Start leaves a lost channel for the stream's end to report.
func (c *consumer) Start(_ context.Context, prefetch int) (err error) {
	if c.deliveries != nil && c.keepsOrder {
		defer c.freeze()()
		c.awaitQuiet()
		c.cancelAndDrain()
	}
	c.deliveries, c.prefetch = nil, prefetch
	if prefetch == transport.Unlimited {
		prefetch = 0
	}
	if err = c.channel.Qos(prefetch, 0, false); err == nil {
		c.deliveries, err = c.channel.Consume(c.queue, consumerTag, false, false, false, false, nil)
	}
	if refused(err) {
		return translate(err)
	}
	return nil
}

func (c *consumer) Next() (transport.Delivery, bool) {
	if c.early.Len() > 0 {
		return c.early.Pop(), true
	}
	if c.deliveries == nil {
		return nil, false
	}
	select {
	case d, ok := <-c.deliveries:
		if ok {
			return c.hold(d), true
		}
		c.deliveries = nil
	case <-c.cancelled:
	}
	return nil, false
}

func (c *consumer) hold(received amqp.Delivery) *delivery {
	if c.dropsBodies {
		received.Body = nil
	}
	d := &delivery{delivery: received, consumer: c}
	c.pastReturn = d.returns() == 0
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unsettled++
	return d
}

// Here and below, the only failure is a lost channel, which ends the stream and
// requeues its deliveries just the same.
func (c *consumer) Cancel() {
	if !c.keepsOrder {
		c.transport.spawn(func() { _ = c.channel.Cancel(consumerTag, false) })
		return
	}
	select {
	case c.cancelled <- struct{}{}:
	default:
	}
}

func (c *consumer) cancelAndDrain() {
	if c.deliveries != nil {
		c.mu.Lock()
		c.settled = 0
		c.mu.Unlock()
		_ = c.channel.Cancel(consumerTag, false)
		for d := range c.deliveries {
			c.early.Push(c.hold(d))
		}
		c.deliveries = nil
	}
}

func (c *consumer) Finish(unhandled []transport.Delivery) {
	if c.keepsOrder && c.held() == len(unhandled)+c.early.Len() {
		c.requeueAll()
		return
	}
	c.cancelAndDrain()
	for d := range c.early.All() {
		unhandled = append(unhandled, d)
	}
	for _, d := range unhandled {
		_ = d.Nack()
	}
	c.mu.Lock()
	c.finished = true
	last := c.unsettled == 0
	c.mu.Unlock()
	if last {
		c.closeSettled()
	}
}

func (c *consumer) held() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unsettled
}

// settle calls send, which settles one delivery.
func (c *consumer) settle(send func() error) error {
	c.mu.Lock()
	for c.thawed != nil {
		thawed := c.thawed
		c.mu.Unlock()
		<-thawed
		c.mu.Lock()
	}
	c.unsettled--
	c.settled++
	last := c.finished && c.unsettled == 0
	err := send() // under the lock, so that the channel is not closed before it
	c.mu.Unlock()
	if last {
		c.closeSettled()
	}
	return err
}
