package rabbitmq

import (
	"context"
	"math/rand/v2"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bus/internal/transport"
)

// lock is an exclusive queue of the connection that consumes, so the broker
// releases it when it takes that connection's deliveries back.
type lock struct {
	transport  *broker
	queue      string
	connection *amqp.Connection
	channel    *amqp.Channel // nil unless it was acquired
}

func (t *broker) Lock(ctx context.Context, name string) (transport.Lock, error) {
	l := &lock{transport: t, queue: "bus.lock." + name}
	if err := l.acquireHere(ctx); err != nil {
		return nil, err
	}
	// The client's calls take no context, so they have a goroutine of their own.
	acquired := make(chan error, 1)
	t.spawn(func() { acquired <- l.acquire(ctx) })
	failure, err := await(ctx, t, acquired)
	if err != nil {
		t.spawn(func() {
			_, _ = await(t.alive, t, acquired)
			if t.alive.Err() == nil {
				l.Release()
			}
		})
		return nil, err
	}
	if failure != nil {
		l.Release()
		return nil, translate(failure)
	}
	return l, nil
}

// acquireHere keeps out the other users of this connection, which the broker does not.
func (l *lock) acquireHere(ctx context.Context) error {
	t := l.transport
	for {
		t.mu.Lock()
		released, held := t.locks[l.queue]
		if !held {
			t.locks[l.queue] = make(chan struct{})
		}
		t.mu.Unlock()
		if !held {
			return nil
		}
		if _, err := await(ctx, t, released); err != nil {
			return err
		}
	}
}

func (l *lock) acquire(ctx context.Context) (err error) {
	t := l.transport
	for {
		if l.connection, err = t.consuming.get(ctx); err != nil {
			return err
		}
		l.channel, err = t.declareExclusive(ctx, l.connection, l.queue)
		if err == nil || refused(err) {
			return err
		}
		if err := t.pause(ctx, shortestPause); err != nil {
			return err
		}
	}
}

// declareExclusive waits for as long as another connection has the queue. It
// consumes the queue, so that no policy lets it expire.
func (t *broker) declareExclusive(ctx context.Context, connection *amqp.Connection, queue string) (*amqp.Channel, error) {
	for pause := 4 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		ch, err := connection.Channel()
		if err != nil {
			return nil, err
		}
		if _, err = ch.QueueDeclare(queue, false, false, true, false, classicArguments(0)); err == nil {
			_, err = ch.Consume(queue, consumerTag, true, false, false, false, nil)
		}
		if err == nil {
			if pause > requeueTime { // the last holder may have crashed
				_ = t.pause(ctx, requeueTime) // the caller sees for itself that ctx has ended
			}
			return ch, nil
		}
		ch.Close()
		if !hasCode(err, amqp.ResourceLocked) && !hasCode(err, amqp.NotFound) {
			return nil, err
		}
		if err := t.pause(ctx, pause/2+rand.N(pause/2)); err != nil {
			return nil, err
		}
	}
}

func (l *lock) Held() bool { return !l.connection.IsClosed() }

func (l *lock) Release() {
	if l.channel != nil {
		_, _ = l.channel.QueueDelete(l.queue, false, false, false) // if it fails, the queue has gone with the connection
		l.channel.Close()
	}
	t := l.transport
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.locks[l.queue])
	delete(t.locks, l.queue)
}
