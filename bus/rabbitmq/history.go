package rabbitmq

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

func (t *broker) Retain(ctx context.Context, r transport.Retention) error {
	return t.consuming.withChannel(ctx, func(ch *amqp.Channel) error {
		err := declareExchanges(ch)
		if err == nil {
			_, err = ch.QueueDeclare(transport.HistoryQueue, true, false, false, false, clientTable(r.Arguments()))
		}
		for _, pattern := range r.Patterns {
			if err == nil {
				err = ch.QueueBind(transport.HistoryQueue, pattern, eventsExchange, false, nil)
			}
		}
		return err
	})
}

// HistoryEnd waits for a mark of its own. AMQP has no other way to ask.
func (t *broker) HistoryEnd(ctx context.Context) (int64, error) {
	r, err := t.readStream(ctx, transport.HistoryQueue, "next")
	if err != nil {
		return 0, err
	}
	defer r.close()
	id := t.stamps.sender + time.Now().Format(time.RFC3339Nano)
	if err := t.Send(ctx, transport.HistoryQueue, transport.Message{Type: transport.MarkType, ID: id, Time: time.Now()}); err != nil {
		return 0, err
	}
	for {
		if d, offset, err := r.next(ctx); err != nil || d.Type == transport.MarkType && d.MessageId == id {
			return offset, err
		}
	}
}

func (t *broker) ReadHistory(ctx context.Context, from time.Time, visit func(transport.Delivery, int64) bool) error {
	var start any = "first"
	if from.Unix() > 0 {
		start = from
	}
	r, err := t.readStream(ctx, transport.HistoryQueue, start)
	if err != nil {
		return err
	}
	defer r.close()
	if err := t.Send(ctx, transport.HistoryQueue, transport.Message{Type: transport.MarkType, Time: time.Now()}); err != nil {
		return err
	}
	for {
		d, offset, err := r.next(ctx)
		if err != nil || !visit(&delivery{delivery: d}, offset) {
			return err
		}
	}
}

// SendAll has a channel of its own, so that all the messages are in flight together.
func (t *broker) SendAll(ctx context.Context, queue string, messages []transport.Message) error {
	// It is not tried again by ask, since some of the messages may have arrived.
	ch, err := ask(ctx, t.publishing, func(ch *amqp.Channel) (*amqp.Channel, error) { return ch, ch.Confirm(false) })
	if err != nil {
		return err
	}
	result := make(chan error, 1)
	t.spawn(func() {
		defer ch.Close()
		result <- t.sendAllOn(ch, queue, messages)
	})
	outcome, err := await(ctx, t, result)
	return errors.Join(err, outcome)
}

func (t *broker) sendAllOn(ch *amqp.Channel, queue string, messages []transport.Message) error {
	returns := ch.NotifyReturn(make(chan amqp.Return, len(messages)))
	var confirmations []*amqp.DeferredConfirmation
	for _, m := range messages {
		confirmation, err := ch.PublishWithDeferredConfirm("", queue, true, false, amqp.Publishing{
			Body: m.Body, Headers: t.stamps.add(clientTable(m.Headers)), ContentType: m.ContentType, DeliveryMode: amqp.Persistent,
			MessageId: m.ID, Timestamp: m.Time,
		})
		if err != nil {
			return err
		}
		confirmations = append(confirmations, confirmation)
	}
	for _, confirmation := range confirmations {
		if !confirmation.Wait() {
			return errNacked
		}
	}
	if len(returns) > 0 {
		return warren.ErrUnroutable
	}
	return nil
}

func (t *broker) Move(ctx context.Context, from string, to transport.Queue, copyOf func(transport.Delivery) transport.Message) error {
	lock, err := t.Lock(ctx, startLock(from))
	if err != nil {
		return err
	}
	defer lock.Release()
	if state, err := t.Inspect(ctx, from); err != nil || state.Ready == 0 {
		return err
	}
	if err := t.Declare(ctx, to); err != nil {
		return err
	}
	c, err := t.newConsumer(ctx, t.consuming, from, true)
	if err != nil {
		return err
	}
	defer c.requeueAll()
	var batch transport.Batch
	var originals []transport.Delivery
	var moveErr error
	move := func() {
		moveErr = t.SendAll(ctx, to.Name, batch.Take())
		for i := 0; moveErr == nil && i < len(originals); i++ {
			moveErr = originals[i].Ack()
		}
		originals = nil
	}
	const prefetch = 1024 // more than a batch
	err = c.each(ctx, prefetch, func(d transport.Delivery) bool {
		originals = append(originals, d)
		if batch.Add(copyOf(d)) {
			move()
		}
		return moveErr == nil
	})
	if err == nil && moveErr == nil {
		move()
	}
	return errors.Join(err, moveErr)
}
