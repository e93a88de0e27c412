package rabbitmq

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	random "math/rand/v2"
	"strings"
	"sync"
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
	// longestUseInterval is for a policy that the probe does not show in time: one that is
	// set later, or that is only for quorum queues.
	longestUseInterval = firstUseInterval << 7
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
	step := min(interval, longestUseInterval)
	for range usesPerProbe * interval / step {
		if err := t.pause(ctx, step-random.N(step/10)); err != nil {
			return false, err
		}
		k.useAll(ctx, interval == firstUseInterval)
	}
	_, err = t.Inspect(ctx, name)
	if hasCode(err, amqp.NotFound) && !connection.IsClosed() {
		return true, nil
	}
	return false, errors.Join(err, t.deleteQueue(ctx, name))
}

// useAll leaves failures to the next time.
func (k *keeper) useAll(ctx context.Context, starting bool) {
	groups, _ := k.transport.List(ctx, transport.Group) // which uses the catalog's queue
	aside, _ := k.transport.List(ctx, transport.Aside)
	for _, q := range groups {
		parked := parkedPrefix + strings.TrimPrefix(q.Name, groupPrefix)
		if k.look(ctx, parked) != nil {
			k.use(ctx, parked, parked)
		}
	}
	// Using a queue delivers its first events, which a policy's delivery-limit would in the
	// end park. And just after the start, their member is probably about to come.
	harmless := sync.OnceValue(func() bool { return !starting && k.survivesReturns(ctx) })
	for _, q := range append(groups, aside...) {
		if state := k.look(ctx, q.Name); state != nil && (state.Ready == 0 || k.expiring || harmless()) {
			k.use(ctx, q.Name, startLock(q.Name))
		}
	}
}

// returnsQueue gets one message when it is made, and stays empty once a policy has taken that.
const returnsQueue = "bus.returns"

// survivesReturns fetches and returns that message twice, and reports whether it was
// there. So it reaches a delivery-limit long before the events that are returned once.
func (k *keeper) survivesReturns(ctx context.Context) (survives bool) {
	t := k.transport
	lock, err := t.Lock(ctx, returnsQueue)
	if err != nil {
		return false
	}
	defer lock.Release()
	if _, err = t.Inspect(ctx, returnsQueue); hasCode(err, amqp.NotFound) {
		arguments := quorumArguments(returnsQueue + ".nowhere")
		arguments["x-dead-letter-strategy"] = "at-most-once"
		if err = t.declareQueue(t.alive, returnsQueue, false, arguments); err == nil { // Shutdown must not leave it empty
			err = t.publish(t.alive, "", returnsQueue, transport.Message{})
		}
	}
	for i := 0; i < 2 && err == nil; i++ {
		survives = false
		err = t.Browse(ctx, returnsQueue, func(transport.Delivery) bool {
			survives = true
			return false
		})
	}
	return survives && err == nil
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
	state := k.look(ctx, queue)
	if state == nil { // a member may have started meanwhile
		return
	}
	if state.Ready > 0 && holdsWaitingEvents(queue) {
		_, _ = t.glance(ctx, queue, *state)
	} else if c, err := t.newConsumer(ctx, t.consuming, queue, true); err == nil {
		_ = c.Start(ctx, 1)
		c.requeueAll()
	}
}
