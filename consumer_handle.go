package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/warren/warren/internal/clock"
)

// Handle consumes the queue, calling handler for one message at a time. Options
// may be nil. For more workers, call it from more goroutines.
//
// Unless the handler settles the delivery itself, returning nil acks it, and an
// error or a panic rejects it and is logged. But an error after ctx has ended is
// taken for an interruption, and the message is requeued. If the queue's
// dead-letter exchange does not exist, a failed message stays unacked until that
// exchange can route it, and the others go on.
//
// Handle returns when ctx ends, with its error, or when the consumer does, with
// [Consumer.Err]. It first requeues all that it has not handled.
func (q *Queue) Handle(ctx context.Context, handler func(context.Context, Delivery) error, options *ConsumeOptions) error {
	if handler == nil {
		return invalid("the handler for %s is nil", q.resource())
	}
	h := handling{size: 1, handler: func(ctx context.Context, batch []Delivery) error { return handler(ctx, batch[0]) }}
	return h.run(ctx, q, orZero(options))
}

// BatchOptions configure [Queue.HandleBatch]. The zero value gives the defaults.
type BatchOptions struct {
	// Size is the most messages in a batch. The default is 64.
	Size int
	// Wait is how long a batch that has its first message waits to become full. By
	// default it does not wait, and has the messages that are there.
	Wait time.Duration
	// Its Prefetch must be at least Size. The default is 256 or twice Size, whichever is
	// more.
	ConsumeOptions
}

// HandleBatch is [Queue.Handle] for up to Size messages at a time, in the queue's
// order. The slice is never empty, and is valid only during the call.
//
// What the handler returns settles all the deliveries that it has not settled
// itself: nil acks them, and an error rejects them. So to fail only some, it calls
// Reject or Nack on those and returns nil.
func (q *Queue) HandleBatch(ctx context.Context, handler func(context.Context, []Delivery) error, options *BatchOptions) error {
	o := orZero(options)
	size := cmp.Or(o.Size, 64)
	o.Prefetch = cmp.Or(o.Prefetch, max(defaultPrefetch, size, 2*size))
	if err := cmp.Or(checkNotNegative("Size", o.Size), checkNotNegative("Wait", o.Wait), checkNotNegative("Prefetch", o.Prefetch)); err != nil {
		return err
	}
	switch {
	case handler == nil:
		return invalid("the handler for %s is nil", q.resource())
	case o.Prefetch < size:
		return invalid("option Prefetch is %d, so a batch of %d from %s could never fill", o.Prefetch, size, q.resource())
	}
	h := handling{size: size, wait: o.Wait, handler: handler}
	return h.run(ctx, q, o.ConsumeOptions)
}

// handling is one call of Handle or HandleBatch. It reads its consumer's buffer
// directly, so that one hold of the queue's lock settles a batch and takes the next.
type handling struct {
	*Consumer
	handler func(context.Context, []Delivery) error
	size    int
	wait    time.Duration
	batch   []Delivery // the handler may reorder or filter it
	taken   []slotRef

	// Guarded by queue.mu.
	interrupted bool
	unrejected  []Delivery // they wait for the dead-letter exchange
	retry       clock.Alarm
}

func (h *handling) run(ctx context.Context, q *Queue, o ConsumeOptions) (err error) {
	if h.Consumer, err = q.consume(ctx, o, false); err != nil {
		return err
	}
	defer h.close()
	// The consumer ends only with the handler's last call, so that all which it holds
	// goes back together, and in order.
	defer context.AfterFunc(ctx, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		h.interrupted = true
		h.wakeHandlerLocked()
	})()
	for h.ackAndTake(ctx) {
		if len(h.batch) == 0 { // all were taken back
			continue
		}
		first := h.batch[0].content()
		switch err := h.call(ctx); {
		case err == nil:
		case ctx.Err() != nil && !h.autoAck && !errors.Is(err, errPanic):
			return ctx.Err()
		default:
			h.fail(first.Key(), err)
		}
	}
	return cmp.Or(ctx.Err(), h.Err())
}

func (h *handling) close() {
	h.stop(nil, true)
	h.queue.mu.Lock()
	defer h.queue.mu.Unlock()
	h.retry.Clear()
}

// ackAndTake acks what is left of the last batch, and waits for the next. It
// reports false if there will be none.
func (h *handling) ackAndTake(ctx context.Context) bool {
	q := h.queue
	q.mu.Lock()
	defer q.unlock()
	for _, r := range h.taken {
		if h.holds(r) {
			h.settleLocked(r.slot, ack)
		}
	}
	h.batch, h.taken = h.batch[:0], h.taken[:0]
	q.dispatchLocked()
	if h.buffer.Len() < h.size {
		clear(h.batch[:cap(h.batch)]) // or an idle handler would keep segments alive
		h.fillLocked()
	}
	if ctx.Err() != nil {
		return false
	}
	for len(h.batch) < h.size && h.buffer.Len() > 0 {
		if r := h.buffer.Pop(); h.holds(r) {
			h.batch, h.taken = append(h.batch, h.deliveryIn(r.slot)), append(h.taken, r)
		}
	}
	if h.autoAck {
		for _, r := range h.taken {
			h.settleLocked(r.slot, ack)
		}
		q.dispatchLocked()
	}
	return len(h.batch) > 0 || !h.ended
}

func (h *handling) fillLocked() {
	if h.buffer.Len() == 0 && h.linger.due() {
		h.lingerLocked()
	}
	h.awaitLocked(1, nil)
	if h.wait > 0 && h.buffer.Len() < h.size {
		timer := time.NewTimer(h.wait)
		defer timer.Stop()
		h.awaitLocked(h.size, timer.C)
	}
}

// awaitLocked gives up the queue's lock until the buffer has that many deliveries,
// the consumer ends or the time is up.
func (h *handling) awaitLocked(count int, timeout <-chan time.Time) {
	for late := false; !late && h.buffer.Len() < count && !h.ended && !h.interrupted; {
		h.wakeAt = count
		h.queue.unlock()
		if timeout == nil {
			<-h.filled
		} else {
			select {
			case <-h.filled:
			case <-timeout:
				late = true
			}
		}
		h.queue.mu.Lock()
	}
	h.wakeAt = 0
}

func (c *Consumer) wakeHandlerLocked() {
	c.wakeAt = 0
	select {
	case c.filled <- struct{}{}:
	default:
	}
}

var errPanic = errors.New("panic")

func (h *handling) call(ctx context.Context) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("%w: %v\n%s", errPanic, value, debug.Stack())
		}
	}()
	return h.handler(ctx, h.batch)
}

// fail rejects the batch.
func (h *handling) fail(key string, cause error) {
	attributes := []any{"queue", h.queue.name, "key", key, "error", cause}
	var kept error
	for _, d := range h.unsettled() {
		if err := d.Reject(); err != nil && !errors.Is(err, ErrAlreadySettled) {
			kept = err
			h.keep(d)
		}
	}
	if kept != nil {
		attributes = append(attributes, "kept", kept)
	}
	h.taken = h.taken[:0]
	h.queue.vhost.broker.logger().Error("warren: handler failed", attributes...)
}

func (h *handling) unsettled() (deliveries []Delivery) {
	h.queue.mu.Lock()
	defer h.queue.mu.Unlock()
	for _, r := range h.taken {
		if h.holds(r) {
			deliveries = append(deliveries, h.deliveryIn(r.slot))
		}
	}
	return deliveries
}

// keep sets aside a delivery that cannot be rejected yet, outside the prefetch.
func (h *handling) keep(d Delivery) {
	h.queue.mu.Lock()
	defer h.queue.unlock()
	if !h.holds(d.ref()) {
		return
	}
	s := h.slot(d.slot)
	s.Entry = h.queue.ready.Detach(s.Entry)
	h.unrejected = append(h.unrejected, h.deliveryIn(d.slot))
	h.changePrefetchLocked(1)
	h.scheduleRetryLocked()
	h.queue.dispatchLocked()
}

func (h *handling) changePrefetchLocked(change int) {
	if h.prefetch != Unlimited {
		h.prefetch += change
		h.joinRotation()
	}
}

func (h *handling) scheduleRetryLocked() {
	const pause = 10 * time.Second
	if b := h.queue.vhost.broker; len(h.unrejected) > 0 && !h.ended {
		h.retry.Set(&b.clock, b.now().Add(pause), h.retryRejections)
	}
}

func (h *handling) retryRejections() {
	q := h.queue
	q.mu.Lock()
	waiting, s := h.unrejected, q.settings
	h.unrejected = nil
	q.mu.Unlock()

	before := len(waiting)
	waiting = slices.DeleteFunc(waiting, func(d Delivery) bool { return q.canDeadLetter(d, s) && d.Reject() == nil })

	q.mu.Lock()
	defer q.mu.Unlock()
	h.changePrefetchLocked(len(waiting) - before)
	h.unrejected = append(waiting, h.unrejected...)
	h.retry.Clear()
	h.scheduleRetryLocked()
}
