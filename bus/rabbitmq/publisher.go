package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/internal/field"
)

func (t *transport) Publish(ctx context.Context, key string, m warren.Message) error {
	return t.publish(ctx, eventsExchange, key, m)
}

func (t *transport) Send(ctx context.Context, queue string, m warren.Message) error {
	return t.publish(ctx, "", queue, m)
}

// outgoing is one message on its way to a confirm.
type outgoing struct {
	exchange, key string
	message       amqp.Publishing
	rungs         int // of the delay ladder that it needs
}

// errLost means that a message must be sent again on another channel.
var errLost = errors.New("the channel was lost before the confirm")

// headerRoom is what one frame holds, less the most that the other properties take.
const headerRoom = field.MaxSize - 4<<10

func (t *transport) publish(ctx context.Context, exchange, key string, m warren.Message) error {
	// Either would cost the connection, and all that is in flight on it.
	if headers, err := field.Encode(m.Headers); err != nil {
		return fmt.Errorf("%w: %w", warren.ErrInvalid, err)
	} else if len(headers) > headerRoom {
		return fmt.Errorf("%w: the headers have more than %d bytes", warren.ErrInvalid, headerRoom)
	}
	o := outgoing{exchange: exchange, key: key, message: amqp.Publishing{
		// The body is copied because the write may outlast ctx.
		Body: slices.Clone(m.Body), Headers: maps.Clone(m.Headers), ContentType: m.ContentType, ContentEncoding: m.ContentEncoding,
		DeliveryMode: m.DeliveryMode, Priority: m.Priority, CorrelationId: m.CorrelationID, ReplyTo: m.ReplyTo,
		MessageId: m.MessageID, Timestamp: m.Timestamp, Type: m.Type, AppId: m.AppID,
	}}
	if m.Delay > 0 {
		o.delay(m.Delay)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	for {
		p, err := t.currentPublisher(ctx)
		if err == nil {
			if err = p.publish(ctx, &o); refused(err) {
				err = t.publishAlone(ctx, &o)
			}
		}
		if !errors.Is(err, errLost) {
			return err
		}
		if err := t.pause(ctx, shortestPause); err != nil {
			return errors.Join(err, errLost)
		}
	}
}

// publishAlone finds out whether it was o that the broker refused, since a
// refusal closes the channel under all that are in flight.
func (t *transport) publishAlone(ctx context.Context, o *outgoing) error {
	p, err := ask(ctx, t.publishing, t.newPublisher)
	if err != nil {
		return err
	}
	defer t.spawn(func() { p.channel.Close() })
	return p.publish(ctx, o)
}

// publisher is a channel in confirm mode, with many publishes in flight. One
// goroutine writes, since the client's publish cannot be interrupted, and one
// listens.
type publisher struct {
	transport *transport
	channel   *amqp.Channel
	requests  chan request
	done      chan struct{}
	err       error // why it is done

	mu      sync.Mutex
	pending map[uint64]request
}

type request struct {
	*outgoing
	result chan error
}

func (t *transport) currentPublisher(ctx context.Context) (*publisher, error) {
	select {
	case t.opening <- struct{}{}:
		defer func() { <-t.opening }()
	case <-ctx.Done():
		return nil, ctx.Err()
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

func (t *transport) newPublisher(ch *amqp.Channel) (*publisher, error) {
	if err := errors.Join(declareExchanges(ch), ch.Confirm(false)); err != nil {
		return nil, err
	}
	p := &publisher{transport: t, channel: ch, requests: make(chan request), done: make(chan struct{}), pending: map[uint64]request{}}
	// Unbuffered, so that a return is seen before the confirm that follows it.
	returns, confirms := make(chan amqp.Return), make(chan amqp.Confirmation)
	closed := make(chan *amqp.Error, 1)
	if t.spawn(func() { p.listen(returns, confirms, closed) }) {
		ch.NotifyClose(closed)
		ch.NotifyReturn(returns)
		ch.NotifyPublish(confirms)
		t.spawn(p.write)
	}
	return p, nil
}

func (p *publisher) publish(ctx context.Context, o *outgoing) error {
	r := request{o, make(chan error, 1)}
	for requests := p.requests; ; {
		select {
		case requests <- r:
			requests = nil
		case err := <-r.result:
			return err
		case <-p.done:
			if len(r.result) > 0 {
				return <-r.result
			}
			return p.err
		case <-ctx.Done():
			return ctx.Err()
		case <-p.transport.alive.Done():
			return bus.ErrClosed
		}
	}
}

func (p *publisher) write() {
	var sequence uint64
	for rungs := 0; ; {
		select {
		case <-p.done:
			return
		case r := <-p.requests:
			var err error
			for ; rungs < r.rungs && err == nil; rungs++ {
				err = declareRung(p.channel, rungs)
			}
			sequence++
			p.mu.Lock()
			p.pending[sequence] = r
			p.mu.Unlock()
			if err != nil || p.channel.Publish(r.exchange, r.key, true, false, r.message) != nil {
				p.channel.Close() // the count of publishes is in doubt
				return
			}
		}
	}
}

// identity tells which publish a return is of.
type identity struct{ exchange, key, id, correlation string }

func (p *publisher) listen(returns <-chan amqp.Return, confirms <-chan amqp.Confirmation, closed <-chan *amqp.Error) {
	defer close(p.done)
	returned := map[identity]int{}
	for confirms != nil {
		select {
		case r, ok := <-returns:
			if returned[identity{r.Exchange, r.RoutingKey, r.MessageId, r.CorrelationId}]++; !ok {
				returns = nil
			}
		case c, ok := <-confirms:
			if ok {
				p.confirm(c, returned)
			} else {
				confirms = nil
			}
		}
	}
	// A missing exchange is declared again by the next publisher.
	if p.err = errLost; len(closed) > 0 {
		if reason := <-closed; refused(reason) && reason.Code != amqp.NotFound {
			p.err = translate(reason)
		}
	}
}

func (p *publisher) confirm(c amqp.Confirmation, returned map[identity]int) {
	p.mu.Lock()
	r, ok := p.pending[c.DeliveryTag]
	delete(p.pending, c.DeliveryTag)
	p.mu.Unlock()
	if !ok {
		return
	}
	switch id := (identity{r.exchange, r.key, r.message.MessageId, r.message.CorrelationId}); {
	case returned[id] > 0:
		if returned[id]--; returned[id] == 0 {
			delete(returned, id)
		}
		r.result <- fmt.Errorf("%w: no queue for %q", warren.ErrUnroutable, r.key)
	case !c.Ack:
		r.result <- errors.New("RabbitMQ refused the message")
	default:
		r.result <- nil
	}
}
