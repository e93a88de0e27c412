package bus

import (
	"context"
	"math"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/private"
)

func (t *embedded) Retain(_ context.Context, r transport.Retention) error {
	if !t.Durable() {
		// The history never waits for memory, and a group that starts gets a copy of it.
		if most := t.memoryLimit / 4; int64(r.MaxBytes) > most {
			return invalid("MaxBytes is %d, and in memory the most is %d, a quarter of the broker's limit", r.MaxBytes, most)
		}
		if r.MaxBytes == 0 {
			r.MaxBytes = int(t.memoryLimit / 8)
		}
	}
	brokerHooks.EnableBarrier(t.events)
	brokerHooks.EnableBarrier(t.eventsLater)
	q, err := t.broker.DeclareQueue(transport.HistoryQueue, &warren.QueueOptions{Durable: true, Args: r.Arguments()})
	for _, pattern := range r.Patterns {
		if err == nil {
			_, err = q.Bind(t.events, pattern, nil)
		}
	}
	return err
}

func (t *embedded) AwaitRouted(context.Context) error {
	brokerHooks.AwaitBarrier(t.events)
	brokerHooks.AwaitBarrier(t.eventsLater)
	return nil
}

func (t *embedded) HistoryEnd(context.Context) (int64, error) {
	q, err := t.broker.Queue(transport.HistoryQueue)
	if err != nil {
		return 0, err
	}
	return q.Info().NextOffset, nil
}

func (t *embedded) ReadHistory(ctx context.Context, from time.Time, visit func(transport.Delivery, int64) bool) error {
	q, err := t.broker.Queue(transport.HistoryQueue)
	if err != nil {
		return err
	}
	if !t.Durable() {
		return readAtOnce(q, visit)
	}
	start := warren.FromFirst()
	if from.After(Beginning) {
		start = warren.FromTime(from)
	}
	c, err := q.Consume(ctx, &warren.ConsumeOptions{Start: start})
	if err != nil {
		return err
	}
	defer c.Close()
	if err := t.Send(ctx, q.Name(), transport.Message{Type: transport.MarkType, Time: time.Now(), Origin: transport.Replacement}); err != nil {
		return err
	}
	for d := range c.Deliveries() {
		if !show(d, visit) {
			return nil
		}
		if err := d.Ack(); err != nil {
			return err
		}
	}
	return c.Err()
}

// readAtOnce takes hold of all the events first. A consumer would skip those that a
// burst pushes out of the history while it reads.
func readAtOnce(history *warren.Queue, visit func(transport.Delivery, int64) bool) error {
	all, err := history.Peek(math.MaxInt)
	for _, d := range all {
		if !show(d, visit) {
			break
		}
	}
	return err
}

func show(d warren.Delivery, visit func(transport.Delivery, int64) bool) bool {
	offset, _ := d.Offset()
	return visit(newEmbeddedDelivery(d), offset)
}

// retainedCopy is copyOf for an event of the history. In memory, an ordinary one goes into
// the copy as it is, which takes a third of the time.
func (b *Bus) retainedCopy(d transport.Delivery) transport.Message {
	if e, ok := asOrdinary(d); ok && !b.transport.Durable() {
		return transport.Message{Original: d, Time: e.published}
	}
	return copyOf(d, warren.Table{})
}

// dropHistory spares a broker that is about to close from logging the history as lost.
func (t *embedded) dropHistory() {
	_ = t.Delete(t.noWait, transport.Queue{Name: transport.HistoryQueue}) // a failure only leaves that line in the log
}

func (t *embedded) SendAll(ctx context.Context, queue string, messages []transport.Message) error {
	q, err := t.broker.Queue(queue)
	if err != nil {
		return err
	}
	if !t.Durable() { // a batch saves only the store's writes
		for i := 0; err == nil && i < len(messages); i++ {
			if original, ok := messages[i].Original.(embeddedDelivery); ok {
				err = brokerHooks.Copy(original.Delivery, q)
			} else {
				messages[i].Origin = transport.Replacement
				err = t.publish(ctx, t.byName, queue, &messages[i])
			}
		}
		return err
	}
	batch := make([]warren.Message, len(messages))
	for i := range messages {
		fillMessage(&batch[i], &messages[i])
	}
	_, err = q.PublishBatch(private.IgnoreMemoryLimit, batch)
	return err
}
