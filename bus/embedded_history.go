package bus

import (
	"context"
	"errors"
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
	q, err := t.broker.DeclareQueue(transport.HistoryQueue, &warren.QueueOptions{Durable: true, Args: r.Arguments()})
	for _, pattern := range r.Patterns {
		if err == nil {
			_, err = q.Bind(t.events, pattern, nil)
		}
	}
	return err
}

func (t *embedded) HistoryEnd(context.Context) (int64, error) {
	q, err := t.broker.Queue(transport.HistoryQueue)
	if err != nil {
		return 0, err
	}
	return q.Info().NextOffset, nil
}

func (t *embedded) ReadHistory(ctx context.Context, from time.Time, end int64, visit func(transport.Delivery) bool) error {
	q, err := t.broker.Queue(transport.HistoryQueue)
	if err != nil {
		return err
	}
	if !t.Durable() {
		return readAtOnce(q, end, visit)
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
	if err := t.Send(ctx, q.Name(), transport.Message{Type: transport.MarkType, Origin: transport.Replacement}); err != nil {
		return err
	}
	var next int64
	for d := range c.Deliveries() {
		offset, _ := d.Offset()
		if next > 0 && offset > next && next < end {
			return errors.New("its retention has dropped events faster than they were read")
		}
		next = offset + 1
		if !showBefore(end, d, visit) {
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
func readAtOnce(history *warren.Queue, end int64, visit func(transport.Delivery) bool) error {
	all, err := history.Peek(math.MaxInt)
	for _, d := range all {
		if !showBefore(end, d, visit) {
			break
		}
	}
	return err
}

// showBefore reports whether to read on.
func showBefore(end int64, d warren.Delivery, visit func(transport.Delivery) bool) bool {
	event := newEmbeddedDelivery(d)
	offset, _ := d.Offset()
	return offset < end && (event.Envelope().Type == transport.MarkType || visit(event))
}

func (t *embedded) SendAll(_ context.Context, queue string, messages []transport.Message) error {
	q, err := t.broker.Queue(queue)
	if err != nil {
		return err
	}
	batch := make([]warren.Message, len(messages))
	for i := range messages {
		fillMessage(&batch[i], &messages[i])
	}
	_, err = q.PublishBatch(private.IgnoreMemoryLimit, batch)
	return err
}
