package rabbitmq

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	random "math/rand/v2"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bus/internal/transport"
)

// A policy with "expires" deletes a queue that nobody uses, and dead-letters nothing.
// No argument outranks it, and AMQP does not show it. So running buses use the
// queues, and probe for how often they must. If one goes all the same they can tell,
// since each lasting queue has an exchange as its mark, which does not expire.

var errQueueGone = errors.New(`a queue has been deleted with any events that were in it, and not by a bus; a policy with "expires" does that`)

func markOf(queue string) string {
	sum := sha256.Sum256([]byte(queue)) // with a prefix, the name may be too long
	return fmt.Sprintf("bus.declared.%x", sum[:12])
}

func (t *broker) isMarked(ctx context.Context, queue string) (bool, error) {
	err := t.consuming.withChannel(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(markOf(queue), amqp.ExchangeFanout, true, false, true, false, nil)
	})
	if hasCode(err, amqp.NotFound) {
		return false, nil
	}
	return err == nil, err
}

func (t *broker) unmark(ctx context.Context, queue string) error {
	return t.consuming.withChannel(ctx, func(ch *amqp.Channel) error { return ch.ExchangeDelete(markOf(queue), false, false) })
}

// declareLasting logs an error if the queue has been there before, and has gone.
func (t *broker) declareLasting(ctx context.Context, queue, deadLetters string) error {
	marked, err := t.isMarked(ctx, queue)
	if err != nil {
		return err
	}
	if marked {
		if _, err := t.Inspect(ctx, queue); !hasCode(err, amqp.NotFound) {
			return err
		}
	}
	if err := t.declareQueue(ctx, queue, false, quorumArguments(deadLetters)); err != nil {
		return err
	}
	if marked {
		t.logGone(queue)
		return nil
	}
	return t.consuming.withChannel(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(markOf(queue), amqp.ExchangeFanout, true, false, true, false, nil)
	})
}

func (t *broker) logGone(queue string) { t.logger.Error("bus: "+errQueueGone.Error(), "queue", queue) }

const (
	// The queues are used so often while one probe is left alone. The next is left
	// twice as long, so they are never idle for over half of what is known to be safe.
	usesPerProbe = 4
	// firstUseInterval is how often a quorum queue looks whether it has expired.
	firstUseInterval = 5 * time.Second
)

// keeper keeps the lasting queues from expiring.
type keeper struct {
	transport *broker
	expiring  bool            // a probe has expired
	gone      map[string]bool // the queues that have been logged as such
}

func (k *keeper) run(ctx context.Context) {
	t := k.transport
	for interval := firstUseInterval; ctx.Err() == nil; {
		expired, err := k.probe(ctx, interval)
		switch {
		case err != nil:
			_ = t.pause(ctx, firstUseInterval) // the loop ends with the context
		case !expired:
			interval *= 2
		case !k.expiring:
			k.expiring = true
			t.logger.Error(`bus: a policy with "expires" deletes unused queues, so events are lost if no bus runs for that long; exempt the queues that start with "bus."`,
				"within", usesPerProbe*interval)
		}
	}
}

// probe reports whether a queue expires that is left alone while the others are used.
func (k *keeper) probe(ctx context.Context, interval time.Duration) (expired bool, err error) {
	t, name := k.transport, "bus.probe."+rand.Text()
	connection, err := ask(ctx, t.consuming, func(ch *amqp.Channel) (*amqp.Connection, error) {
		defer ch.Close()
		connection := t.consuming.current()
		_, err := ch.QueueDeclare(name, false, false, true, false, classicArguments(0))
		return connection, err
	})
	if err != nil {
		return false, err
	}
	for range usesPerProbe {
		if err := t.pause(ctx, interval-random.N(interval/10)); err != nil {
			return false, err
		}
		k.useAll(ctx)
	}
	_, err = t.Inspect(ctx, name)
	if hasCode(err, amqp.NotFound) && !connection.IsClosed() {
		return true, nil
	}
	return false, errors.Join(err, t.deleteQueue(ctx, name))
}

// useAll leaves failures to the next time.
func (k *keeper) useAll(ctx context.Context) {
	groups, _ := k.transport.List(ctx, transport.Group) // which uses the catalog's queue
	aside, _ := k.transport.List(ctx, transport.Aside)
	for _, q := range groups {
		parked := parkedPrefix + strings.TrimPrefix(q.Name, groupPrefix)
		if k.look(ctx, parked) != nil {
			k.use(ctx, parked, parked)
		}
	}
	// Using a queue delivers its first event, which a policy's delivery-limit would in
	// the end park. So waiting events are left alone until there is a need.
	for _, q := range append(groups, aside...) {
		if state := k.look(ctx, q.Name); state != nil && (state.Ready == 0 || k.expiring) {
			k.use(ctx, q.Name, startLock(q.Name))
		}
	}
}

// look returns nil unless the queue is there and has no consumer.
func (k *keeper) look(ctx context.Context, queue string) *transport.State {
	t := k.transport
	state, err := t.Inspect(ctx, queue)
	if err == nil {
		delete(k.gone, queue)
	} else if hasCode(err, amqp.NotFound) && !k.gone[queue] {
		if k.gone[queue], _ = t.isMarked(ctx, queue); k.gone[queue] {
			t.logGone(queue)
		}
	}
	if err != nil || state.Consumers > 0 {
		return nil
	}
	return &state
}

// use consumes a queue for a moment, as declaring a quorum queue does not count.
func (k *keeper) use(ctx context.Context, queue, lockName string) {
	t := k.transport
	patience, cancel := context.WithTimeout(ctx, time.Second) // whoever has the lock is using it
	defer cancel()
	lock, err := t.Lock(patience, lockName)
	if err != nil {
		return
	}
	defer lock.Release()
	if k.look(ctx, queue) == nil { // a member may have started meanwhile
		return
	}
	if c, err := t.newConsumer(ctx, t.consuming, queue, true); err == nil {
		_ = c.Start(ctx, 1)
		c.requeueAll()
	}
}
