package rabbitmq

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// Only a publisher can know, from its confirms, that its events are in their queues. So
// a barrier is a message to all publishers, and each acks it once the broker has
// confirmed what it has sent so far.
//
// The broker counts those acks. Each publishing channel has a queue for barriers, which
// goes with it. That holds one message, its consumer takes one more, and a third is
// refused. So once all these queues have accepted three barriers, all have acked the first.
const (
	barrierExchange = "bus.barrier"
	barriersToPass  = 3
)

// routingTime allows for what no barrier covers: a client that is not a bus, a bus of the
// first release, and a binding that is still on its way to another node of a cluster.
const routingTime = 500 * time.Millisecond

func consumeBarriers(ch *amqp.Channel) (<-chan amqp.Delivery, error) {
	queue := barrierExchange + "." + rand.Text()
	arguments := classicArguments(0)
	arguments["x-max-length"], arguments["x-overflow"] = int64(1), "reject-publish"
	_, err := ch.QueueDeclare(queue, false, true, true, false, arguments)
	if err == nil {
		err = ch.Qos(1, 0, false)
	}
	if err != nil {
		return nil, err
	}
	barriers, err := ch.Consume(queue, consumerTag, false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	return barriers, ch.QueueBind(queue, "", barrierExchange, false, nil)
}

// passBarrier acks it once the publishes are confirmed. The next one comes only after that.
func (p *publisher) passBarrier(barrier amqp.Delivery, unconfirmed *sync.WaitGroup) {
	p.transport.spawn(func() {
		unconfirmed.Wait()
		_ = barrier.Ack(false) // if it fails, the queue has gone with the channel
	})
}

func (t *broker) AwaitRouted(ctx context.Context) error {
	if err := t.pause(ctx, routingTime); err != nil {
		return err
	}
	const patience = 30 * time.Second
	warning := time.AfterFunc(patience, func() {
		t.logger.Warn("bus: a group that starts from the history is waiting for a bus whose publishes are not yet confirmed")
	})
	defer warning.Stop()
	for passed, pause := 0, time.Millisecond; passed < barriersToPass; {
		switch err := t.publish(ctx, barrierExchange, "", transport.Message{Transient: true}); {
		case err == nil, errors.Is(err, warren.ErrUnroutable):
			passed++
		case !errors.Is(err, errNacked):
			return err
		default:
			if err := t.pause(ctx, pause); err != nil {
				return err
			}
			pause = min(2*pause, time.Second)
		}
	}
	return nil
}
