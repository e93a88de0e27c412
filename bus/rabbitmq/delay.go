package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// A delayed message carries the time at which it is due, and goes through queues in
// each of which all messages wait equally long, so that no delay holds up a shorter
// one. Every bus consumes these queues. It holds the first messages of each until
// their wait is over, publishes them to the next queue or to their destination, and
// acks them once that is confirmed.
//
// The queues have no TTL, and always have a consumer, so a policy cannot change
// when a message comes. If no bus is running, there is nobody to miss it.
const (
	delayQueues = 9
	// shortestWait is that of queue 1, and each further one waits 8 times as long.
	// Queue 0 is for whatever is left.
	shortestWait = 250 * time.Millisecond
	// relayPrefetch is how many messages of each queue one bus holds.
	relayPrefetch = 128
	// refusedWait is how much longer a message is delayed if its destination refuses it.
	refusedWait = 16 * time.Second

	dueHeader      = "bus-delay-due" // in Unix nanoseconds, as is the next
	leaveHeader    = "bus-delay-leave"
	exchangeHeader = "bus-delay-exchange"
	keyHeader      = "bus-delay-key"
)

func delayQueue(n int) string { return "bus.wait." + strconv.Itoa(n) }

// nextWait returns the queue in which to spend the first part of a delay, and that part.
func nextWait(delay time.Duration) (n int, wait time.Duration) {
	wait = delay
	for step := shortestWait; step <= delay && n < delayQueues-1; step *= 8 {
		n, wait = n+1, step
	}
	return n, wait
}

// declareDelayQueue sends what a policy takes out of a queue to the first, from
// where it is delayed anew. For the first itself, see expired.go.
func (t *broker) declareDelayQueue(ctx context.Context, n int) error {
	deadLetters := delayQueue(0)
	if n == 0 {
		deadLetters = expiredStream
	}
	err := t.declareLasting(ctx, delayQueue(n), deadLetters)
	if err == nil {
		t.delayDeclared[n].Store(true)
	}
	return err
}

func (t *broker) publishAt(ctx context.Context, due time.Time, exchange, key string, m transport.Message) error {
	now := time.Now()
	n, wait := nextWait(due.Sub(now))
	headers := warren.Table{dueHeader: due.UnixNano(), leaveHeader: now.Add(wait).UnixNano(), exchangeHeader: exchange, keyHeader: key}
	maps.Copy(headers, m.Headers)
	m.Headers, m.Delay = headers, 0
	if !t.delayDeclared[n].Load() { // or it could have an event, and no mark yet to tell of its loss
		_ = t.declareDelayQueue(ctx, n) // the publish reports what matters
	}
	err := t.publish(ctx, "", delayQueue(n), m)
	if errors.Is(err, warren.ErrUnroutable) {
		if err = t.declareDelayQueue(ctx, n); err == nil {
			err = t.publish(ctx, "", delayQueue(n), m)
		}
	}
	if errors.Is(err, warren.ErrUnroutable) { // which would be taken for having no subscriber
		return fmt.Errorf(`the queue %s disappears, as it does under a policy with "expires"`, delayQueue(n))
	}
	return err
}

// relay moves delayed messages on.
type relay struct {
	transport *broker
	ctx       context.Context
	stop      context.CancelFunc
	running   sync.WaitGroup
	warned    atomic.Int64
}

func (t *broker) startRelay() *relay {
	r := &relay{transport: t}
	r.ctx, r.stop = context.WithCancel(t.alive)
	start := func(f func()) {
		r.running.Add(1)
		t.spawn(func() {
			defer r.running.Done()
			f()
		})
	}
	for n := range delayQueues {
		start(func() { r.run(delayQueue(n), func() error { return r.consume(n) }) })
	}
	start(func() { r.run(expiredStream, r.restoreExpired) })
	start(func() { (&keeper{transport: t, gone: map[string]bool{}}).run(r.ctx) })
	return r
}

// run calls consume again whenever it returns.
func (r *relay) run(queue string, consume func() error) {
	t := r.transport
	for pause := shortestPause; r.ctx.Err() == nil; {
		err := consume()
		if err == nil || r.ctx.Err() != nil {
			pause = shortestPause
		} else if pause = min(2*pause, time.Minute); pause > time.Second {
			t.logger.Warn("bus: cannot consume delayed events; trying again", "queue", queue, "error", err)
		}
		_ = t.pause(r.ctx, pause) // the loop ends with the context
	}
}

// consume returns when its stream has ended.
func (r *relay) consume(n int) error {
	t := r.transport
	if err := t.declareDelayQueue(r.ctx, n); err != nil {
		return err
	}
	c, err := t.newConsumer(r.ctx, t.consuming, delayQueue(n), true)
	if err != nil {
		return err
	}
	defer c.requeueAll()
	if err := c.Start(r.ctx, relayPrefetch); err != nil {
		return err
	}
	defer context.AfterFunc(r.ctx, c.Cancel)()

	streaming, stop := context.WithCancel(r.ctx)
	var holding sync.WaitGroup
	for d, ok := c.Next(); ok; d, ok = c.Next() {
		holding.Go(func() { r.moveOn(streaming, n, d) })
	}
	stop()
	holding.Wait()
	return nil
}

// delayed is a message that is on its way to its destination.
type delayed struct {
	transport.Message
	due, leave    time.Time
	exchange, key string
}

func delayedOf(m transport.Message) delayed {
	headers := warren.Table{}
	maps.Copy(headers, m.Headers)
	m.Headers = headers
	routeBack(m)
	due, _ := headers[dueHeader].(int64)
	leave, _ := headers[leaveHeader].(int64)
	exchange, _ := headers[exchangeHeader].(string)
	key, _ := headers[keyHeader].(string)
	maps.DeleteFunc(headers, func(name string, _ any) bool {
		return strings.HasPrefix(name, "bus-delay-") || strings.HasPrefix(name, "x-")
	})
	return delayed{m, time.Unix(0, due), time.Unix(0, leave), exchange, key}
}

// moveOn holds d until its wait in queue n is over. If ctx ends first, d stays unsettled.
func (r *relay) moveOn(ctx context.Context, n int, d transport.Delivery) {
	t, m := r.transport, delayedOf(d.Message())
	wait := time.Until(m.leave)
	if n == 0 { // it may be here early, and must not hold up the others
		wait = min(wait, shortestWait)
	}
	for t.pause(ctx, wait) == nil && ctx.Err() == nil {
		if r.publish(ctx, m) == nil {
			_ = d.Ack() // if it fails, d comes again: at least once
			return
		}
		wait = time.Second
	}
}

// publish sends m to its next queue or, if it is due, to its destination.
func (r *relay) publish(ctx context.Context, m delayed) (err error) {
	t := r.transport
	if time.Now().Before(m.due) {
		err = t.publishAt(ctx, m.due, m.exchange, m.key, m.Message)
		r.warn(ctx, m.key, err)
		return err
	}
	if m.exchange == "" && !strings.HasPrefix(m.key, groupPrefix) {
		err = t.putBack(ctx, m.key, m.Message)
	} else {
		err = t.publish(ctx, m.exchange, m.key, m.Message)
	}
	if err == nil || errors.Is(err, warren.ErrUnroutable) { // nobody has subscribed, or the group has been deleted
		return nil
	}
	r.warn(ctx, m.key, err)
	return t.publishAt(ctx, time.Now().Add(refusedWait), m.exchange, m.key, m.Message) // so that it holds up no other
}

// warn logs at most one error in each refusedWait. err may be nil.
func (r *relay) warn(ctx context.Context, key string, err error) {
	period := time.Now().UnixNano() / int64(refusedWait)
	if err != nil && ctx.Err() == nil && r.warned.Swap(period) != period {
		r.transport.logger.Warn("bus: cannot pass a delayed event on; it will be tried again", "key", key, "error", err)
	}
}

// CountDelayed first stops the relay, since what it holds is not counted as ready.
func (t *broker) CountDelayed(ctx context.Context) (published, sent int, err error) {
	t.relay.stop()
	stopped := make(chan struct{})
	t.spawn(func() {
		t.relay.running.Wait()
		close(stopped)
	})
	if _, err := await(ctx, t, stopped); err != nil {
		return 0, 0, err
	}
	for n := range delayQueues {
		state, err := t.Inspect(ctx, delayQueue(n))
		if err != nil && !hasCode(err, amqp.NotFound) {
			return 0, 0, err
		}
		published += state.Ready
	}
	// The first release's queues move their messages on by themselves, with TTLs.
	for n := 0; ; n++ {
		state, err := t.Inspect(ctx, "bus.delay."+strconv.Itoa(n))
		if hasCode(err, amqp.NotFound) {
			return published, 0, nil
		}
		if err != nil {
			return 0, 0, err
		}
		published += state.Ready
	}
}
