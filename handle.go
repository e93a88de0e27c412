package warren

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
)

// Handle consumes the queue, calling handler for one message at a time. Options
// may be nil. For more workers, call it from more goroutines.
//
// Unless the handler settles the delivery itself, returning nil acks it, and an
// error or a panic rejects it and is logged. But an error after ctx has ended is
// taken for an interruption, and the message is requeued.
//
// Handle returns when ctx ends, with its error, or when the consumer does, with
// [Consumer.Err]. It first requeues all that it has not handled.
func (q *Queue) Handle(ctx context.Context, handler func(context.Context, Delivery) error, options *ConsumeOptions) error {
	if handler == nil {
		return invalid("the handler for %s is nil", q.resource())
	}
	c, err := q.Consume(ctx, options)
	if err != nil {
		return err
	}
	defer c.stop(nil, true)
	for ctx.Err() == nil {
		d, open := <-c.deliveries
		if !open {
			return c.Err()
		}
		// Settling fails only if the handler has done it, or the consumer has ended.
		switch err := call(ctx, handler, d); {
		case err == nil && c.autoAck:
		case err == nil:
			_ = d.Ack()
		case ctx.Err() != nil && !c.autoAck && !errors.Is(err, errPanic):
		default:
			_ = d.Reject()
			q.vhost.broker.logger().Error("warren: handler failed", "queue", q.name, "key", d.RoutingKey(), "error", err)
		}
	}
	return ctx.Err()
}

var errPanic = errors.New("panic")

func call(ctx context.Context, handler func(context.Context, Delivery) error, d Delivery) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("%w: %v\n%s", errPanic, value, debug.Stack())
		}
	}()
	return handler(ctx, d)
}
