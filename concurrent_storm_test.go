package warren_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

// storm is clients of every kind at work on one broker, in a synctest bubble.
// All their pauses and the broker's timers are whole milliseconds, so they wake
// together and race. The clients keep books of their own.
type storm struct {
	t       *testing.T
	ctx     context.Context
	cancel  context.CancelFunc
	clients sync.WaitGroup
	broker  *warren.Broker
	host    *warren.VirtualHost
	drops   *warren.Observer
	serial  atomic.Int64

	mu    sync.Mutex
	sent  map[string]int // copies, by body
	acked []string
}

// The first two are never deleted, and have a copy each of what goes to "amq.fanout".
var stormQueues = []string{"plain", "quorum", "priority", "expiring", "full", "single", "fleeting"}

func stormOptions(name string) *warren.QueueOptions {
	options := map[string]warren.QueueOptions{
		"plain":    {Durable: true, DeadLetterRoutingKey: "expiring"},
		"quorum":   {Durable: true, Type: warren.Quorum, DeliveryLimit: 1, MaxLength: 40, DeadLetterRoutingKey: "full"},
		"priority": {Durable: true, MaxPriority: 9, MaxLength: 10, Overflow: warren.RejectPublishDLX, DeadLetterRoutingKey: "quorum"},
		"expiring": {MessageTTL: 2 * time.Millisecond, DeadLetterRoutingKey: "plain"},
		"full":     {MaxLengthBytes: 3000, Overflow: warren.RejectPublish, Expires: 3 * time.Millisecond, DeadLetterRoutingKey: "priority"},
		"single":   {Durable: true, Type: warren.Quorum, SingleActiveConsumer: true, DeadLetterRoutingKey: "fleeting"},
		"fleeting": {AutoDelete: true, DeadLetterRoutingKey: "single"},
	}[name]
	options.Args = warren.Table{"x-dead-letter-exchange": ""}
	return &options
}

func startStorm(t *testing.T, seed uint64) *storm {
	b := openBroker(t, warren.Options{MemoryLimit: 64 << 10, PublishTimeout: 2 * time.Millisecond})
	s := &storm{t: t, broker: b, host: must(b.VirtualHost("/")), sent: map[string]int{}}
	s.ctx, s.cancel = context.WithCancel(t.Context())
	s.drops = must(b.Observe(&warren.ObserveOptions{Kinds: warren.EventDiscarded | warren.EventUnroutable, Buffer: warren.Unlimited}))
	later := must(b.DeclareExchange("later", warren.Direct, &warren.ExchangeOptions{Delayed: true}))
	for i, name := range stormQueues {
		q := must(b.DeclareQueue(name, stormOptions(name)))
		if must(q.Bind(later, name, nil)); i < 2 {
			must(q.Bind(must(b.Exchange("amq.fanout")), "", nil))
		}
	}
	for i, job := range []func(*stormClient){
		(*stormClient).publish, (*stormClient).publish, (*stormClient).useChannel, (*stormClient).useChannel, (*stormClient).useChannel,
		(*stormClient).consume, (*stormClient).consume, (*stormClient).consume, (*stormClient).next, (*stormClient).handle,
		(*stormClient).changeTopology, (*stormClient).disrupt, (*stormClient).inspect,
	} {
		c := &stormClient{s, rand.New(rand.NewPCG(seed, uint64(i)))}
		s.clients.Go(func() {
			for s.ctx.Err() == nil && !errors.Is(stormError(b.Queue("plain")), warren.ErrClosed) {
				job(c)
				time.Sleep(time.Millisecond)
			}
		})
	}
	return s
}

func stormError[T any](_ T, err error) error { return err }

func (s *storm) stop() {
	s.cancel()
	s.clients.Wait()
}

// ends counts, for each body, the acks that clients made and the broker's discards.
func (s *storm) ends() map[string]int {
	ends := map[string]int{}
	for _, body := range s.acked {
		ends[body]++
	}
	for _, e := range s.drops.Take() {
		ends[e.Delivery.BodyString()]++
	}
	return ends
}

func (s *storm) checkNothingRemains() {
	totals := s.broker.Totals()
	assert.Zero(s.t, totals.Memory)
	assert.False(s.t, totals.Blocked)
	assert.Equal(s.t, totals.Enqueued, totals.Acked+totals.DeadLettered+totals.Discarded)
}

// ok reports whether err is nil, and fails the test unless a race can explain it.
func (s *storm) ok(err error) bool {
	explained := slices.ContainsFunc([]error{
		nil, warren.ErrClosed, warren.ErrNotFound, warren.ErrMemoryLimit, warren.ErrAccessRefused, warren.ErrAckTimeout,
		context.Canceled, context.DeadlineExceeded,
	}, func(cause error) bool { return errors.Is(err, cause) })
	assert.True(s.t, explained, "unexpected error: %v", err)
	return err == nil
}

type stormMessage struct {
	warren.Message
	exchange, key string
}

func (s *storm) noteSent(messages ...stormMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range messages {
		if s.sent[string(m.Body)] = 1; m.exchange == "amq.fanout" {
			s.sent[string(m.Body)] = 2
		}
	}
}

func (s *storm) noteAcked(deliveries ...warren.Delivery) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.acked = append(s.acked, bodiesOf(deliveries)...)
}

type stormClient struct {
	*storm
	*rand.Rand
}

func stormPick[T any](c *stormClient, choices ...T) T { return choices[c.IntN(len(choices))] }

// queue returns nil if the broker is closed.
func (c *stormClient) queue() *warren.Queue {
	name := stormPick(c, stormQueues...)
	q, err := c.host.DeclareQueue(name, stormOptions(name))
	c.ok(err)
	return q
}

func (c *stormClient) briefly() (context.Context, context.CancelFunc) {
	return context.WithTimeout(c.ctx, time.Duration(1+c.IntN(4))*time.Millisecond)
}

func (c *stormClient) message() stormMessage {
	m := stormMessage{exchange: stormPick(c, "", "", "amq.fanout", "amq.direct", "later"), key: stormPick(c, stormQueues...)}
	m.Body = fmt.Appendf(nil, "%-*d", stormPick(c, 1, 1, 1, 1, 1, 1, 1, 1500), c.serial.Add(1))
	m.Priority, m.DeliveryMode = stormPick[uint8](c, 0, 7), stormPick(c, warren.Transient, warren.Persistent)
	m.Expiration = stormPick(c, 0, 0, 0, time.Millisecond, warren.Immediately)
	if m.exchange == "later" {
		m.Delay = 2 * time.Millisecond
	}
	return m
}

func (c *stormClient) publish() {
	for range 8 {
		m := c.message()
		x, err := c.host.Exchange(m.exchange)
		if err == nil {
			err = x.Publish(c.ctx, m.key, m.Message)
		}
		// The first two count as discards.
		if errors.Is(err, warren.ErrUnroutable) || errors.Is(err, warren.ErrQueueFull) || c.ok(err) {
			c.noteSent(m)
		}
	}
}

func (c *stormClient) consumeOptions() *warren.ConsumeOptions {
	o := &warren.ConsumeOptions{
		Prefetch: stormPick(c, 0, 1, 5, warren.Unlimited), AutoAck: c.IntN(4) == 0, Priority: c.IntN(2),
	}
	if !o.AutoAck {
		o.AckTimeout = stormPick(c, 0, 0, time.Millisecond)
	}
	return o
}

// settle reports whether it acked.
func (c *stormClient) settle(d warren.Delivery) bool {
	switch c.IntN(4) {
	case 0:
		c.ok(d.Nack())
	case 1:
		c.ok(d.Reject())
	default:
		return c.ok(d.Ack())
	}
	return false
}

func (c *stormClient) consume() {
	q, options := c.queue(), c.consumeOptions()
	if q == nil {
		return
	}
	ctx, cancel := c.briefly()
	defer cancel()
	consumer, err := q.Consume(ctx, options)
	if !c.ok(err) {
		return
	}
	for d := range consumer.Deliveries() {
		// It leaves some unsettled.
		if options.AutoAck || c.IntN(10) > 0 && c.settle(d) {
			c.noteAcked(d)
		}
		switch c.IntN(40) {
		case 0:
			c.ok(consumer.Cancel())
		case 1:
			c.ok(consumer.Close())
		case 2:
			time.Sleep(time.Millisecond)
		}
	}
	c.ok(consumer.Err())
	c.ok(consumer.Close())
}

func (c *stormClient) next() {
	ctx, cancel := c.briefly()
	defer cancel()
	for q, n := c.queue(), 0; q != nil && n < 10; n++ {
		d, err := q.Next(ctx)
		if !c.ok(err) {
			return
		}
		if c.settle(d) {
			c.noteAcked(d)
		}
	}
}

// handle publishes before it acks, which must not deadlock at the memory limit.
func (c *stormClient) handle() {
	ctx, cancel := c.briefly()
	defer cancel()
	if q := c.queue(); q != nil {
		c.ok(q.Handle(ctx, func(_ context.Context, d warren.Delivery) error {
			if c.IntN(10) == 0 {
				c.publish()
			}
			if c.IntN(4) > 0 && c.ok(d.Ack()) {
				c.noteAcked(d)
			}
			return assert.AnError // rejects it, unless it is settled
		}, &warren.ConsumeOptions{Prefetch: 3}))
	}
}

// stormChannel is one channel's life, from opening to close.
type stormChannel struct {
	*stormClient
	channel             *warren.Channel
	confirms, transacts bool
	autoAck             map[string]bool // by consumer
	confirmed           uint64
	uncommitted         []stormMessage
	uncommittedAcks     []warren.Delivery
}

func (c *stormClient) useChannel() {
	connection, err := c.broker.Connect(nil)
	if !c.ok(err) {
		return
	}
	defer connection.Close()
	ch := &stormChannel{stormClient: c, autoAck: map[string]bool{}}
	if ch.channel, err = connection.Channel(nil); !c.ok(err) {
		return
	}
	switch c.IntN(3) {
	case 0:
		ch.confirms = c.ok(ch.channel.Confirm())
	case 1:
		ch.transacts = c.ok(ch.channel.Transact())
	}
	c.ok(stormError(ch.channel.DeclareQueue("", &warren.QueueOptions{Exclusive: true})))
	for range 3 {
		options := c.consumeOptions()
		if tag, err := ch.channel.Consume(stormPick(c, stormQueues...), options); c.ok(err) {
			ch.autoAck[tag] = options.AutoAck
		}
	}
	c.ok(ch.channel.SetSharedPrefetch(c.IntN(4)))
	for range 1 + c.IntN(6) {
		ch.publishSome()
		ch.receive()
		if ch.transacts {
			ch.endTransaction()
		}
	}
}

func (ch *stormChannel) publishSome() {
	for range 4 {
		switch m := ch.message(); {
		case !ch.ok(stormError(ch.channel.Publish(ch.ctx, m.exchange, m.key, m.Message))):
		case ch.transacts:
			ch.uncommitted = append(ch.uncommitted, m)
		default:
			ch.noteSent(m)
		}
	}
}

func (ch *stormChannel) receive() {
	ctx, cancel := ch.briefly()
	defer cancel()
	notices := make([]warren.Notice, 16)
	count, err := ch.channel.Receive(ctx, notices)
	ch.ok(err)
	for _, n := range notices[:count] {
		switch {
		case n.Kind == warren.NoticeConsumerEnded:
			ch.ok(n.Err)
		case n.Kind != warren.NoticeDelivered:
			if ch.confirms {
				ch.confirmed++
			}
			assert.Equal(ch.t, ch.confirmed, n.Sequence)
		case ch.autoAck[n.Consumer]:
			ch.noteAcked(n.Delivery)
		case !ch.settle(n.Delivery):
		case ch.transacts:
			ch.uncommittedAcks = append(ch.uncommittedAcks, n.Delivery)
		default:
			ch.noteAcked(n.Delivery)
		}
	}
}

func (ch *stormChannel) endTransaction() {
	if ch.IntN(4) == 0 {
		ch.ok(ch.channel.Rollback())
	} else if err := ch.channel.Commit(ch.ctx); strings.Contains(fmt.Sprint(err), "partial tx completion") || ch.ok(err) {
		ch.noteSent(ch.uncommitted...)
		ch.noteAcked(ch.uncommittedAcks...)
	} else {
		ch.ok(ch.channel.Rollback()) // a commit that did nothing leaves the transaction open
	}
	ch.uncommitted, ch.uncommittedAcks = nil, nil
}

func (c *stormClient) changeTopology() {
	q := c.queue()
	direct, err := c.host.Exchange("amq.direct")
	if q == nil || !c.ok(err) {
		return
	}
	binding, err := q.Bind(direct, q.Name(), nil)
	switch choice := c.IntN(8); {
	case !c.ok(err):
	case choice == 0:
		c.ok(binding.Unbind())
	case choice == 1:
		c.ok(stormError(q.Purge()))
	case choice < 4 && !slices.Contains(stormQueues[:2], q.Name()):
		c.ok(stormError(q.Delete(nil)))
	case choice == 4:
		c.ok(c.host.DeletePolicy("limit"))
	case choice == 5:
		definition := warren.Table{stormPick(c, "max-length", "message-ttl"): c.IntN(5)}
		c.ok(c.host.SetPolicy(warren.Policy{Name: "limit", Pattern: q.Name(), Definition: definition}))
	}
}

func (c *stormClient) disrupt() {
	if c.IntN(30) == 0 {
		c.ok(c.broker.Restart())
	} else if connections := c.broker.Connections(); len(connections) > 0 && c.IntN(4) == 0 {
		stormPick(c, connections...).Kick("disrupted")
	}
}

func (c *stormClient) inspect() {
	observer, err := c.broker.Observe(&warren.ObserveOptions{Buffer: 16})
	if !c.ok(err) {
		return
	}
	defer observer.Close()
	before := c.broker.Snapshot()
	assert.NoError(c.t, c.broker.CheckInvariants())
	ctx, cancel := context.WithTimeout(c.ctx, time.Millisecond)
	defer cancel()
	c.ok(c.broker.Drain(ctx))
	assert.LessOrEqual(c.t, len(observer.Take()), 16)
	assert.GreaterOrEqual(c.t, c.broker.Totals().Enqueued, before.Enqueued)
}
