package warren

import (
	"cmp"
	"container/list"
	"context"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/queuetype"
	"github.com/warren/warren/internal/rabbit"
)

const (
	defaultPrefetch = 256
	channelCapacity = 256 // of a consumer's Go channel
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
	// Start is where to start in a [Stream]. The default is the next message.
	Start StreamStart
	// Tag names the consumer. By default the broker makes one up.
	Tag string
	// Args are RabbitMQ's own "x-" arguments. They may not contradict a field.
	Args Table
}

// Consumer receives a queue's messages on a Go channel, taking turns with the
// queue's other consumers. It is safe for concurrent use, also from the
// goroutine that reads that channel.
type Consumer struct {
	unackedSet
	prefetch int

	// A consumer has one of these two, or belongs to a Channel.
	deliveries chan Delivery
	filled     chan struct{} // wakes Handle

	// Guarded by queue.mu, as is the unackedSet.
	exclusive     bool
	served        bool  // it may be in the rotation
	passedOver    bool  // it was full at its turn, and stays in the rotation only while it is alone
	storedBytes   int64 // of its unacked messages that are in the store
	linger        linger
	reader        *streamReader // nil unless the queue is a stream
	caughtUp      bool          // it is in the stream's list of those
	group         *priorityGroup
	membership    *list.Element // in the group
	before, after *Consumer
	buffer        fifo.Queue[slotRef] // assigned, and waiting for the handler or for room in deliveries
	wakeAt        int                 // the length of buffer that the handler waits for, or 0
	taken         []takenDelivery     // by the last take
	feeder        *feeder
	unread        unread
	stopping      bool
	cause         tombstone // read without the lock
	stopWatching  func() bool

	tag             string
	priority        int64
	ignoredPrefetch int    // what an auto-ack consumer of a Channel asked for, or 0
	serial          uint64 // its place among all that its queue has had
	starved         bool   // guarded by channel.mu: it waits for the shared prefetch
}

// Consume starts a consumer, which is cancelled when ctx ends. Options may be
// nil. The caller must call [Consumer.Close], or else settle every delivery.
//
// It returns [ErrAccessRefused] if the queue has an exclusive consumer, or if this one
// is exclusive and the queue has others.
func (q *Queue) Consume(ctx context.Context, options *ConsumeOptions) (*Consumer, error) {
	return q.consume(ctx, orZero(options), true)
}

func (q *Queue) consume(ctx context.Context, o ConsumeOptions, onGoChannel bool) (*Consumer, error) {
	if o.Exclusive && q.traits.NoExclusiveConsumers {
		return nil, notImplemented("%s %s has no exclusive consumers; a quorum queue can have a SingleActiveConsumer", q.traits.Name, q.resource())
	}
	c, err := q.newConsumer(o, nil)
	if err := cmp.Or(q.gone.err(), err, ctx.Err()); err != nil {
		return nil, err
	}
	if onGoChannel {
		c.deliveries = make(chan Delivery, min(c.prefetch, channelCapacity))
	} else {
		c.filled = make(chan struct{}, 1)
	}
	if err := c.start(o); err != nil {
		return nil, err
	}
	if ctx.Done() != nil && onGoChannel {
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
	if o.AutoAck && o.AckTimeout != 0 {
		return nil, invalid("option AckTimeout cannot take effect with AutoAck, on %s", q.resource())
	}
	if err := q.checkStreamStartText(args); err != nil {
		return nil, err
	}
	if err := q.traits.CheckConsumerArguments(q.vhost.broker.release, q.resource(), args); err != nil {
		return nil, asInvalid(err)
	}
	c := &Consumer{tag: o.Tag, prefetch: cmp.Or(o.Prefetch, defaultPrefetch)}
	c.unackedSet = unackedSet{queue: q, consumer: c, channel: ch, autoAck: o.AutoAck}
	c.priority, _ = args.Get("x-priority").Int()
	timeout, hasTimeout := args.Get(queuetype.ConsumerTimeout.Name).Int()
	if hasTimeout && q.vhost.broker.release.TimeoutCancelsConsumer && !o.AutoAck {
		c.ackTimeout = max(clock.Duration(timeout), 1)
	}
	if q.stream != nil {
		c.reader, err = q.newStreamReader(o, args)
	} else if o.Start != (StreamStart{}) {
		err = invalid("option Start is for a stream, which %s is not", q.resource())
	}
	if err != nil {
		return nil, err
	}
	if c.autoAck {
		c.prefetch = Unlimited
		if ch != nil {
			c.ignoredPrefetch = o.Prefetch
		}
	}
	if c.tag == "" {
		c.tag = randomName("amq.ctag-")
	}
	return c, nil
}

func (c *Consumer) start(o ConsumeOptions) error {
	q := c.queue
	q.mu.Lock()
	defer q.unlock()
	if err := q.usable(); err != nil {
		return err
	}
	exclusive := o.Exclusive && !q.traits.NoExclusiveConsumers
	if q.consumers.exclusive() != nil || exclusive && (q.consumers.count > 0 || q.singleActive) {
		return forbidden("%s in exclusive use", q.resource())
	}
	if c.channel != nil {
		if err := c.channel.register(c); err != nil {
			return err
		}
	}
	if !c.autoAck {
		c.ackTimeout = q.ackTimeoutLocked(cmp.Or(o.AckTimeout, c.ackTimeout), c.channel)
	}
	if c.reader != nil {
		c.reader.seekLocked(q)
	}
	q.consumers.addLocked(c, exclusive)
	if active := q.consumers.active; active != nil && active.autoAck {
		active.ackReceivedLocked() // it may be due to make way
	}
	c.announce("consumer started")
	q.dispatchLocked()
	return nil
}

func (c *Consumer) watch(ctx context.Context) {
	stop := context.AfterFunc(ctx, func() { c.stop(ctx.Err(), false) })
	c.queue.mu.Lock()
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

// acceptLocked assigns the queue's front message to a consumer that is within its
// prefetch. It reports false if the consumer's channel has no room.
func (c *Consumer) acceptLocked() bool {
	if c.channel != nil {
		return c.channel.accept(c)
	}
	c.deliverLocked(c.takeNextLocked())
	return true
}

// deliverLocked is for a consumer that belongs to no Channel.
func (c *Consumer) deliverLocked(d Delivery) {
	if c.deliveries != nil {
		c.sendLocked(d)
		return
	}
	c.buffer.Push(d.ref())
	if c.buffer.Len() == c.wakeAt {
		c.wakeHandlerLocked()
	}
}

func (c *Consumer) takeNextLocked() Delivery {
	if c.reader != nil {
		return c.addLocked(c.reader.Take())
	}
	return c.addLocked(c.queue.ready.Pop())
}

// Deliveries returns the channel on which messages arrive. It is closed when
// the consumer ends, and then [Consumer.Err] says why.
func (c *Consumer) Deliveries() <-chan Delivery { return c.deliveries }

// Err returns why the consumer ended: its context's error, [ErrNotFound] if its
// queue was deleted, [ErrAckTimeout], or [ErrClosed] from the broker. It is nil
// while the consumer runs, and after its own Cancel or Close.
func (c *Consumer) Err() error {
	return c.cause.err()
}

// Cancel stops new deliveries and closes [Consumer.Deliveries]. What is in there
// stays readable, in order, and all can still be settled. Cancelling again does
// nothing.
func (c *Consumer) Cancel() error {
	c.stop(nil, false)
	return nil
}

// Close cancels the consumer and requeues all that it has not settled: marked
// as redelivered if it was received, and unmarked if not. Closing again does
// nothing.
func (c *Consumer) Close() error {
	c.stop(nil, true)
	return nil
}

func (c *Consumer) stop(cause error, release bool) {
	q := c.queue
	q.mu.Lock()
	pending := c.stopLocked(cause, release)
	q.unlock()
	if pending != nil {
		<-pending
	}
}

var errConsumerClosed error = refusal(rabbit.ChannelError, ErrClosed, "its consumer was closed, and it was requeued")

// stopLocked ends the consumer and, with release, takes back what it holds. A
// Go channel cannot be closed under a sender, so if a feeder is at work, it
// finishes the job, and closes the channel that stopLocked returns.
func (c *Consumer) stopLocked(cause error, release bool) (pending <-chan struct{}) {
	if release && c.revoked.err() == nil {
		c.revoked.set(cmp.Or(cause, errConsumerClosed))
	}
	c.beginStoppingLocked(cause)
	if c.feeder != nil {
		return c.feeder.done
	}
	c.finishLocked()
	return nil
}

func (c *Consumer) beginStoppingLocked(cause error) {
	if c.stopping {
		return
	}
	c.stopping = true
	c.cause.set(cause)
	c.serve(false)
	if c.feeder != nil {
		close(c.feeder.interrupt)
	}
}

func (c *Consumer) finishLocked() {
	q := c.queue
	if !c.ended {
		c.endLocked()
	}
	if c.revoked.err() != nil {
		c.takeBackLocked()
	}
	for c.deliveries != nil && c.buffer.Len() > 0 {
		if d := c.buffer.Pop(); c.holds(d) {
			c.settleLocked(d.slot, putBack)
		}
	}
	if c.count == 0 {
		c.emptiedLocked()
	}
	q.rebalanceLocked()
}

func (c *Consumer) endLocked() {
	q := c.queue
	c.ended = true
	q.consumers.removeLocked(c)
	if q.stream != nil {
		c.reader.DropPage()
		q.stream.removeReaderLocked(q.consumers.count)
	}
	if q.consumers.count == 0 {
		q.touchLocked()
		q.autoDeleteDue = q.autoDelete && q.gone.err() == nil && !q.outlastsConsumer(c.Err())
		q.hasDeferredWork = true
	}
	if c.stopWatching != nil {
		c.stopWatching()
	}
	switch {
	case c.channel != nil:
		c.channel.consumerEnded(c)
	case c.deliveries != nil:
		close(c.deliveries)
	default:
		c.wakeHandlerLocked()
	}
	c.announce("consumer ended")
}

// takeBackLocked requeues all that an ended consumer holds.
// The reader may still win some of what is in the channel; those count as received.
func (c *Consumer) takeBackLocked() {
	c.ackMarkedLocked()
	unseen := map[int32]bool{}
	if c.deliveries != nil {
		for d := range c.deliveries {
			unseen[d.slot] = unseen[d.slot] || c.holds(d.ref())
		}
	}
	for c.buffer.Len() > 0 {
		d := c.buffer.Pop()
		unseen[d.slot] = unseen[d.slot] || c.holds(d)
	}
	for c.unread.sent.Len() > 0 {
		if d := c.unread.sent.Pop(); c.holds(d) && !unseen[d.slot] {
			c.settleLocked(d.slot, ack)
		}
	}
	c.requeueAllLocked(unseen)
}
