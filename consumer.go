package warren

import (
	"cmp"
	"context"
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/fifo"
)

const (
	defaultPrefetch = 256
	largestBuffer   = 256 // of a consumer's Go channel
)

// ConsumeOptions configure a consumer. The zero value gives the defaults.
type ConsumeOptions struct {
	// Prefetch is the most messages that the consumer may have unacked. The
	// default is 256; there is also [Unlimited]. With 1, each message goes to a
	// worker that is free.
	//
	// A prefetched message is unacked even before it is received: it does not
	// expire, count towards a length limit or yield to a higher priority.
	Prefetch int
	// AutoAck settles each message as it is received. Prefetch does not apply.
	AutoAck bool
	// Priority ranks a queue's consumers: one gets messages only while all those
	// of higher priority are full. It may be negative.
	Priority int
	// Exclusive demands to be the only consumer of a classic queue.
	Exclusive bool
	// AckTimeout closes the consumer, with [ErrAckTimeout], if it holds a message
	// for that long. There is none by default, unless the queue has an
	// "x-consumer-timeout".
	AckTimeout time.Duration
	// Tag names the consumer. By default the broker makes one up.
	Tag string
	// Args are RabbitMQ's own "x-" arguments. They may not contradict a field.
	Args Table
}

// Consumer receives a queue's messages on a Go channel, taking turns with the
// queue's other consumers. It is safe for concurrent use, also from the
// goroutine that reads that channel.
type Consumer struct {
	holder
	prefetch   int
	deliveries chan Delivery // nil if it belongs to a Channel

	// Guarded by queue.mu, as is the holder.
	served        bool // it may be in the rotation
	rank          *rank
	before, after *Consumer
	overflow      fifo.Queue[Delivery] // assigned, and waiting for room in deliveries
	feeder        *feeder
	unread        unread
	stopping      bool
	cause         error
	stopWatching  func() bool

	tag      string
	priority int64
	serial   uint64 // its place among all that its queue has had
	starved  bool   // guarded by channel.mu: it waits for the shared prefetch
}

// Consume starts a consumer, which is cancelled when ctx ends. Options may be
// nil. The caller must call [Consumer.Close], or else settle all that it got.
//
// It returns [ErrAccessRefused] if an exclusive consumer is in the way, or this
// one is exclusive and others are.
func (q *Queue) Consume(ctx context.Context, options *ConsumeOptions) (*Consumer, error) {
	o := orZero(options)
	if o.Exclusive && q.traits.NoExclusiveConsumers {
		return nil, notImplemented("quorum %s has no exclusive consumers: declare it with SingleActiveConsumer", q.resource())
	}
	c, err := q.newConsumer(o, nil)
	if err := cmp.Or(q.gone.err(), err, ctx.Err()); err != nil {
		return nil, err
	}
	c.deliveries = make(chan Delivery, min(c.prefetch, largestBuffer))
	if err := c.start(o); err != nil {
		return nil, err
	}
	if ctx.Done() != nil {
		c.watch(ctx)
	}
	return c, nil
}

func (q *Queue) newConsumer(o ConsumeOptions, ch *Channel) (*Consumer, error) {
	a := newArguments(q.resource(), o.Args)
	option(&a, "Priority", "x-priority", int64(o.Priority))
	args, err := a.table()
	err = cmp.Or(err, checkName("consumer tag", o.Tag), checkNotNegative("Prefetch", o.Prefetch), checkNotNegative("AckTimeout", o.AckTimeout))
	if err != nil {
		return nil, err
	}
	c := &Consumer{tag: o.Tag, prefetch: cmp.Or(o.Prefetch, defaultPrefetch)}
	c.holder = holder{queue: q, consumer: c, channel: ch, autoAck: o.AutoAck}
	if given := args.Get("x-priority"); given != "" {
		if problem := anyIntegerProblem(given); problem != "" {
			return nil, invalid("invalid arg 'x-priority' for %s: %s", q.resource(), problem)
		}
		c.priority, _ = given.Int()
	}
	if args.Get("x-stream-offset") != "" {
		return nil, invalid("invalid arg 'x-stream-offset' for %s of queue type rabbit_%s_queue", q.resource(), q.queueType())
	}
	if c.autoAck {
		c.prefetch = Unlimited
	}
	if c.tag == "" {
		c.tag = randomName("amq.ctag-")
	}
	return c, nil
}

func (c *Consumer) start(o ConsumeOptions) error {
	q := c.queue
	q.lock()
	defer q.unlock()
	if err := q.gone.err(); err != nil {
		return err
	}
	exclusive := o.Exclusive && !q.traits.NoExclusiveConsumers
	if q.exclusive != nil || exclusive && (q.consumers > 0 || q.singleActive) {
		return forbidden("%s in exclusive use", q.resource())
	}
	if c.channel != nil {
		if err := c.channel.register(c); err != nil {
			return err
		}
	}
	if exclusive {
		q.exclusive = c
	}
	if !c.autoAck {
		c.ackTimeout = q.ackTimeoutLocked(o.AckTimeout, c.channel)
	}
	q.consumers++
	q.everConsumers++
	c.serial = q.everConsumers
	q.holders.add(&c.holder)
	q.rotation.enrol(c)
	if q.singleActive {
		q.electLocked()
	} else {
		c.serve(true)
	}
	c.announce("consumer started")
	q.dispatchLocked()
	return nil
}

func (c *Consumer) watch(ctx context.Context) {
	stop := context.AfterFunc(ctx, func() { c.stop(ctx.Err(), false) })
	c.queue.lock()
	c.stopWatching = stop
	ended := c.ended
	c.queue.mu.Unlock()
	if ended {
		stop()
	}
}

func (c *Consumer) announce(change string) {
	c.queue.vhost.announce(Event{Change: change, Queue: c.queue.name, Consumer: c.tag})
}

// acceptLocked assigns e to the consumer, and reports false if it has no room.
func (c *Consumer) acceptLocked(e backlog.Entry) bool {
	if c.held >= c.prefetch {
		return false
	}
	if c.channel != nil {
		return c.channel.accept(c, e)
	}
	if d := c.holdLocked(e); c.overflow.Len() == 0 && c.trySend(d) {
		c.sentLocked(d)
	} else {
		c.overflowLocked(d)
	}
	return true
}

func (c *Consumer) trySend(d Delivery) bool {
	select {
	case c.deliveries <- d:
		return true
	default:
		return false
	}
}

// Deliveries returns the channel on which messages arrive. It is closed when
// the consumer ends, and then [Consumer.Err] says why.
func (c *Consumer) Deliveries() <-chan Delivery { return c.deliveries }

// Err returns why the consumer ended: its context's error, [ErrNotFound] if its
// queue was deleted, [ErrAckTimeout], or [ErrClosed] from the broker. It is nil
// while the consumer runs, and after its own Cancel or Close.
func (c *Consumer) Err() error {
	c.queue.lock()
	defer c.queue.mu.Unlock()
	return c.cause
}
