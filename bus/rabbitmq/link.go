package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

const (
	dialTimeout  = 10 * time.Second
	closeTimeout = time.Second
	// requeueTime allows for the broker's deleting a lost connection's exclusive
	// queues just before it has requeued that connection's deliveries.
	requeueTime = 200 * time.Millisecond

	shortestPause, longestPause = 50 * time.Millisecond, 5 * time.Second
)

// link is a connection that is made again when somebody finds it lost.
type link struct {
	transport *broker
	// guard, if it is set, names an exclusive queue that each connection declares
	// before it is used. That waits for the broker to notice the loss of the one
	// before, and so to requeue its deliveries ahead of those that come next.
	guard string

	mu         sync.Mutex
	connection *amqp.Connection
	closed     chan *amqp.Error // says why it was lost
	socket     net.Conn
	restored   chan struct{} // while it is being made again; closed when it is
}

func (l *link) dial() error {
	t := l.transport
	config := t.config
	config.Properties = maps.Clone(config.Properties) // the client writes to them
	config.Dial = func(network, address string) (socket net.Conn, err error) {
		if t.config.Dial != nil {
			socket, err = t.config.Dial(network, address)
		} else {
			socket, err = (&net.Dialer{Timeout: dialTimeout}).DialContext(t.alive, network, address)
		}
		if err != nil {
			return nil, err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.socket = socket
		if t.alive.Err() != nil {
			return nil, errors.Join(bus.ErrClosed, socket.Close())
		}
		return socket, socket.SetDeadline(time.Now().Add(dialTimeout)) // which the client lifts after the handshake
	}
	connection, err := amqp.DialConfig(t.url, config)
	if err != nil {
		return err
	}
	if l.guard != "" {
		if _, err := t.declareExclusive(t.alive, connection, l.guard); err != nil {
			return errors.Join(err, connection.CloseDeadline(time.Now().Add(closeTimeout)))
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.connection, l.closed = connection, connection.NotifyClose(make(chan *amqp.Error, 1))
	return nil
}

// current returns the latest connection, which may be lost.
func (l *link) current() *amqp.Connection {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.connection
}

// get waits for an open connection.
func (l *link) get(ctx context.Context) (*amqp.Connection, error) {
	t := l.transport
	for {
		l.mu.Lock()
		connection := l.connection
		if (connection == nil || connection.IsClosed()) && l.restored == nil {
			l.restored = make(chan struct{})
			closed := l.closed
			t.spawn(func() { l.restore(closed) })
		}
		restored := l.restored
		l.mu.Unlock()
		if restored == nil {
			return connection, nil
		}
		select {
		case <-restored:
		case <-ctx.Done():
			return nil, fmt.Errorf("not connected to RabbitMQ: %w", context.Cause(ctx))
		case <-t.alive.Done():
			return nil, bus.ErrClosed
		}
	}
}

// restore connects. closed is nil if there has been no connection yet.
func (l *link) restore(closed <-chan *amqp.Error) {
	t, lost := l.transport, closed != nil
	if lost {
		reason, _ := await(t.alive, t, closed)
		t.logger.Warn("bus: connection to RabbitMQ lost; connecting again", "error", reason)
	}
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		err := l.dial()
		if err == nil {
			break
		}
		if t.pause(t.alive, pause) != nil {
			return
		}
		t.logger.Warn("bus: cannot connect to RabbitMQ; trying again", "error", err)
	}
	if lost && l.guard != "" {
		_ = t.pause(t.alive, requeueTime) // it fails only if the transport has closed
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.restored)
	l.restored = nil
}

func (t *broker) pause(ctx context.Context, d time.Duration) error {
	if d <= 0 { // as in clock.Sleep
		return nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	_, err := await(ctx, t, timer.C)
	return err
}

// await receives from c, unless ctx ends or the transport closes first.
func await[T any](ctx context.Context, t *broker, c <-chan T) (value T, err error) {
	select {
	case value = <-c:
		return value, nil
	case <-ctx.Done():
		return value, context.Cause(ctx)
	case <-t.alive.Done():
		return value, bus.ErrClosed
	}
}

func (l *link) close() {
	l.mu.Lock()
	connection, socket := l.connection, l.socket
	l.mu.Unlock()
	if socket == nil {
		return
	}
	// A broker that has blocked the connection never answers.
	defer time.AfterFunc(closeTimeout, func() { socket.Close() }).Stop()
	if connection != nil {
		connection.Close()
	}
	socket.Close()
}

// refused reports whether the broker has said no, so that trying again is no use.
// An internal error is what a node gives while its cluster changes.
func refused(err error) bool {
	var refusal *amqp.Error
	return errors.As(err, &refusal) && refusal.Server && refusal.Code != amqp.ConnectionForced && refusal.Code != amqp.InternalError
}

// ask gives f a new channel, which it must close or return, and tries again if
// the connection is lost. The client's calls take no context, so f has its own
// goroutine; if ask does not wait for it, the channel is closed.
func ask[T any](ctx context.Context, l *link, f func(*amqp.Channel) (T, error)) (value T, err error) {
	type answer struct {
		value T
		err   error
	}
	for {
		connection, err := l.get(ctx)
		if err != nil {
			return value, err
		}
		answers, abandoned := make(chan answer), make(chan struct{})
		l.transport.spawn(func() {
			var a answer
			ch, err := connection.Channel()
			a.err = err
			if err == nil {
				a.value, a.err = f(ch)
			}
			select {
			case answers <- a:
				if a.err == nil {
					return
				}
			case <-abandoned:
			}
			if ch != nil {
				ch.Close()
			}
		})
		a, err := await(ctx, l.transport, answers)
		close(abandoned)
		if err != nil {
			return value, err
		}
		if a.err == nil || refused(a.err) || errors.Is(a.err, amqp.ErrChannelMax) {
			return a.value, translate(a.err)
		}
		if err := l.transport.pause(ctx, shortestPause); err != nil {
			return value, errors.Join(err, a.err)
		}
	}
}

// withChannel is ask for work with no result.
func (l *link) withChannel(ctx context.Context, f func(*amqp.Channel) error) error {
	_, err := ask(ctx, l, func(ch *amqp.Channel) (struct{}, error) {
		defer ch.Close()
		return struct{}{}, f(ch)
	})
	return err
}

// hasCode reports whether err is the broker's refusal with that reply code.
func hasCode(err error, code int) bool {
	var refusal *amqp.Error
	return errors.As(err, &refusal) && refusal.Code == code
}

// translate gives an error the kind that the bus looks for.
func translate(err error) error {
	switch {
	case hasCode(err, amqp.NotFound):
		return fmt.Errorf("%w: %w", warren.ErrNotFound, err)
	case hasCode(err, amqp.PreconditionFailed):
		return fmt.Errorf("%w: %w", warren.ErrInvalid, err)
	}
	return err
}
