package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/field"
)

func (t *broker) Publish(ctx context.Context, key string, m transport.Message) error {
	return t.publishInTime(ctx, eventsExchange, key, m)
}

func (t *broker) Send(ctx context.Context, queue string, m transport.Message) error {
	return t.publishInTime(ctx, "", t.actualName(queue), m)
}

func (t *broker) Broadcast(ctx context.Context, m transport.Message) error {
	return t.publishInTime(ctx, noticesExchange, "", m)
}

// confirmTime is how long a publish may take even if its context has ended. In a
// process, one that need not wait for room succeeds; here each waits for a confirm.
const confirmTime = 2 * time.Second

// withConfirmTime returns a context that ends with ctx, but not before confirmTime
// has passed. Its cause is the error of ctx.
func withConfirmTime(ctx context.Context) (context.Context, func()) {
	extended, cancel := context.WithCancelCause(context.Background())
	timer := time.AfterFunc(confirmTime, func() {
		stop := context.AfterFunc(ctx, func() { cancel(ctx.Err()) })
		context.AfterFunc(extended, func() { stop() })
	})
	return extended, func() {
		timer.Stop()
		cancel(nil)
	}
}

func (t *broker) publishInTime(ctx context.Context, exchange, key string, m transport.Message) error {
	if m.Delay > 0 {
		extended, cancel := withConfirmTime(ctx)
		defer cancel()
		return t.publishAt(extended, time.Now().Add(m.Delay), exchange, key, m)
	}
	return t.publish(ctx, exchange, key, m)
}

// outgoing is one message on its way to a confirm.
type outgoing struct {
	exchange, key string
	message       amqp.Publishing
}

var (
	errLost    = errors.New("the channel was lost before the confirm")
	errNotSent = errors.New("the channel was lost before the publish")
	errNacked  = errors.New("RabbitMQ refused the message: a queue for it is unavailable, or at the max-length of a policy; other queues may have it")
)

// headerRoom is what one frame holds, less the most that the other properties take.
const headerRoom = field.MaxSize - 4<<10

func (t *broker) publish(ctx context.Context, exchange, key string, m transport.Message) error {
	// Either would cost the connection, and all that is in flight on it.
	if headers, err := field.Encode(m.Headers); err != nil {
		return fmt.Errorf("%w: %w", warren.ErrInvalid, err)
	} else if len(headers) > headerRoom {
		return fmt.Errorf("%w: the headers have more than %d bytes", warren.ErrInvalid, headerRoom)
	}
	o := outgoing{exchange: exchange, key: key, message: amqp.Publishing{
		// The body is copied because the write may outlast ctx.
		Body: slices.Clone(m.Body), Headers: clientTable(m.Headers), ContentType: m.ContentType, DeliveryMode: amqp.Persistent,
		CorrelationId: m.CorrelationID, ReplyTo: m.ReplyTo, MessageId: m.ID, Timestamp: m.Time, Type: m.Type,
	}}
	if m.Transient {
		o.message.DeliveryMode = amqp.Transient
	}
	ctx, cancel := withConfirmTime(ctx)
	defer cancel()
	for {
		p, err := t.currentPublisher(ctx)
		if err == nil {
			if err = p.publish(ctx, &o); refused(err) && !m.AtMostOnce {
				err = t.publishAlone(ctx, &o)
			}
		}
		if errors.Is(err, errLost) && m.AtMostOnce {
			return fmt.Errorf("%w: %w", bus.ErrInterrupted, err)
		}
		if !errors.Is(err, errLost) && !errors.Is(err, errNotSent) {
			return err
		}
		if stopped := t.pause(ctx, shortestPause); stopped != nil {
			return errors.Join(stopped, err)
		}
	}
}

// clientTable copies a table, giving those inside it the client's own type.
func clientTable(table warren.Table) amqp.Table {
	if table == nil {
		return nil
	}
	converted := make(amqp.Table, len(table))
	for name, value := range table {
		converted[name] = clientValue(value)
	}
	return converted
}

func clientValue(value any) any {
	switch value := value.(type) {
	case warren.Table:
		return clientTable(value)
	case []any:
		converted := make([]any, len(value))
		for i := range value {
			converted[i] = clientValue(value[i])
		}
		return converted
	}
	return value
}

// publishAlone finds out whether it was o that the broker refused, since a
// refusal closes the channel under all that are in flight.
func (t *broker) publishAlone(ctx context.Context, o *outgoing) error {
	p, err := ask(ctx, t.publishing, t.newPublisher)
	if err != nil {
		return err
	}
	defer t.spawn(func() { p.channel.Close() })
	return p.publish(ctx, o)
}

// publisher is a channel in confirm mode, with many publishes in flight. One
// goroutine writes, since the client's publish cannot be interrupted, and one
// listens for returns.
type publisher struct {
	transport *broker
	channel   *amqp.Channel
	requests  chan request
	barriers  <-chan amqp.Delivery // see barrier.go
	caughtUp  chan struct{}        // the listener receives from it between returns
	done      chan struct{}
	err       error // why it is done

	mu       sync.Mutex
	returned map[identity]int
}

type request struct {
	*outgoing
	result chan error
}

// identity tells which publish a return is of.
type identity struct{ exchange, key, id, correlation string }

func (t *broker) currentPublisher(ctx context.Context) (*publisher, error) {
	select {
	case t.opening <- struct{}{}:
		defer func() { <-t.opening }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if p := t.publisher; p != nil && !p.channel.IsClosed() {
		return p, nil
	}
	p, err := ask(ctx, t.publishing, t.newPublisher)
	if err == nil {
		t.publisher = p
	}
	return p, err
}

func (t *broker) newPublisher(ch *amqp.Channel) (*publisher, error) {
	if err := errors.Join(declareExchanges(ch), ch.Confirm(false)); err != nil {
		return nil, err
	}
	barriers, err := consumeBarriers(ch)
	if err != nil {
		return nil, err
	}
	p := &publisher{
		transport: t, channel: ch, barriers: barriers, returned: map[identity]int{},
		requests: make(chan request), caughtUp: make(chan struct{}), done: make(chan struct{}),
	}
	// Unbuffered, so that a return is received before the confirm that follows it.
	returns, closed := make(chan amqp.Return), make(chan *amqp.Error, 1)
	if t.spawn(func() { p.listen(returns, closed) }) {
		ch.NotifyClose(closed)
		ch.NotifyReturn(returns)
		t.spawn(p.write)
	}
	return p, nil
}

func (p *publisher) publish(ctx context.Context, o *outgoing) error {
	r := request{o, make(chan error, 1)}
	select {
	case p.requests <- r:
	case <-p.done:
		return errNotSent
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-p.transport.alive.Done():
		return bus.ErrClosed
	}
	result, err := await(ctx, p.transport, r.result)
	return errors.Join(result, err)
}

func (p *publisher) write() {
	unconfirmed := new(sync.WaitGroup) // the publishes since the last barrier
	for {
		select {
		case <-p.done:
			return
		case barrier, ok := <-p.barriers:
			if !ok {
				p.channel.Close() // if only the queue has gone, the next publisher has a new one
				return
			}
			p.passBarrier(barrier, unconfirmed)
			unconfirmed = new(sync.WaitGroup)
		case r := <-p.requests:
			message := r.message
			message.Headers = p.transport.stamps.add(message.Headers)
			// The client's NotifyPublish would report a nack as an ack, if a multiple ack followed it.
			confirmation, err := p.channel.PublishWithDeferredConfirm(r.exchange, r.key, true, false, message)
			if err != nil {
				r.result <- errLost
				p.channel.Close() // the count of publishes is in doubt
				return
			}
			counted := unconfirmed
			counted.Add(1)
			if !p.transport.spawn(func() {
				defer counted.Done()
				r.result <- p.outcome(r.outgoing, confirmation)
			}) {
				counted.Done()
			}
		}
	}
}

func (p *publisher) outcome(o *outgoing, confirmation *amqp.DeferredConfirmation) error {
	select {
	case <-confirmation.Done():
	case <-p.done:
	}
	if !confirmation.Acked() && p.channel.IsClosed() {
		<-p.done
		return p.err
	}
	select {
	case p.caughtUp <- struct{}{}:
	case <-p.done:
	}
	switch {
	case p.takeReturn(identity{o.exchange, o.key, o.message.MessageId, o.message.CorrelationId}):
		return fmt.Errorf("%w: no queue for %q", warren.ErrUnroutable, o.key)
	case !confirmation.Acked():
		return errNacked
	}
	return nil
}

func (p *publisher) takeReturn(id identity) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	count := p.returned[id]
	if count > 1 {
		p.returned[id]--
	} else {
		delete(p.returned, id)
	}
	return count > 0
}

func (p *publisher) listen(returns <-chan amqp.Return, closed <-chan *amqp.Error) {
	defer close(p.done)
	for open := true; open; {
		var r amqp.Return
		select {
		case r, open = <-returns:
			p.mu.Lock()
			p.returned[identity{r.Exchange, r.RoutingKey, r.MessageId, r.CorrelationId}]++
			p.mu.Unlock()
		case <-p.caughtUp:
		}
	}
	p.err = errLost
	// A missing exchange is declared again by the next publisher.
	if reason := <-closed; reason != nil && refused(reason) && reason.Code != amqp.NotFound {
		p.err = translate(reason)
	}
}
