package bus

import (
	"context"
	"errors"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/private"
	"github.com/warren/warren/internal/property"
)

func (t *embedded) Consume(_ context.Context, spec transport.Queue) (transport.Consumer, error) {
	q, err := t.broker.Queue(spec.Name)
	if err != nil {
		return nil, err
	}
	// A store must hear of an ack at once, and whoever acks a request needs to know the result.
	marks := !t.Durable() && spec.Kind != transport.Method
	return &embeddedConsumer{queue: q, marks: marks, restarted: brokerHooks.WatchRestarts(q)}, nil
}

type embeddedConsumer struct {
	queue     *warren.Queue
	marks     bool // its deliveries may be acked by marking them
	restarted func() bool
	stream    *warren.Consumer
	unlimited bool // the stream's prefetch
	taken     []private.Taken[warren.Delivery]
	next      int // in taken
}

// Start fails after a restart, as it does over a connection that has been lost. The restart
// has taken back the earlier streams' deliveries, and any lock that guarded them.
func (c *embeddedConsumer) Start(_ context.Context, prefetch int) error {
	stream, err := brokerHooks.Consume(c.queue, prefetch)
	if err != nil {
		return err
	}
	if c.restarted() {
		_ = stream.Close() // it cannot fail
		return warren.ErrRestarted
	}
	c.stream, c.unlimited = stream, prefetch == transport.Unlimited
	return nil
}

// Next passes on nothing once the broker has ended the stream, and taken its deliveries back.
func (c *embeddedConsumer) Next() (transport.Delivery, bool) {
	for {
		if c.next == len(c.taken) {
			c.taken, c.next = nil, 0 // so that they are not kept during the wait
			if c.taken = brokerHooks.Take(c.stream, c.unlimited); len(c.taken) == 0 {
				return nil, false
			}
		}
		d := c.pop()
		if !brokerHooks.IsLost(c.stream) {
			return d, true
		}
		_ = d.Nack() // unless it has gone back already
	}
}

func (c *embeddedConsumer) pop() embeddedDelivery {
	t := &c.taken[c.next]
	c.next++
	if !c.marks {
		t.Collect()
	}
	return embeddedDelivery{t}
}

// nextPlain is Next for a delivery that is at hand, has that key and ordinary headers, and
// comes for the first time. Otherwise it reports false.
func (c *embeddedConsumer) nextPlain(key string) (d embeddedDelivery, ok bool) {
	if c.next == len(c.taken) || brokerHooks.IsLost(c.stream) {
		return d, false
	}
	next := c.taken[c.next].Delivery
	m := brokerHooks.Content(next)
	headers, hasHeaders := m.Properties().Get(property.Headers)
	if m.Key() != key || next.Redelivered() || hasHeaders && !areOrdinary(field.Table(headers)) {
		return d, false
	}
	return c.pop(), true
}

func (c *embeddedConsumer) Cancel()                               { _ = c.stream.Cancel() } // it cannot fail
func (c *embeddedConsumer) Finish(unhandled []transport.Delivery) { requeue(unhandled) }

// requeue passes over those that are settled already, or have gone back.
func requeue(deliveries []transport.Delivery) {
	for _, d := range deliveries {
		_ = d.Nack()
	}
}

func (t *embedded) Browse(_ context.Context, queue string, visit func(transport.Delivery) bool) error {
	q, err := t.broker.Queue(queue)
	if err != nil {
		return err
	}
	if t.Durable() {
		return browseInPlace(q, visit)
	}
	var seen []transport.Delivery
	defer func() { requeue(seen) }()
	for range q.Stats().Ready {
		d, ok, err := q.Get()
		if !ok {
			return err
		}
		seen = append(seen, newEmbeddedDelivery(d))
		if !visit(seen[len(seen)-1]) {
			break
		}
	}
	return nil
}

// browseInPlace holds one message at a time. Those that were taken and requeued would
// stay in memory, which a stored queue may be larger than.
func browseInPlace(q *warren.Queue, visit func(transport.Delivery) bool) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	_, err := frontend.Inspection.Sift(ctx, q, private.Sifting[warren.Delivery]{Discard: true, Select: func(d warren.Delivery) bool {
		shown := &shownDelivery{embeddedDelivery: newEmbeddedDelivery(d)}
		if !visit(shown) {
			stop()
		}
		return shown.acked
	}})
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// shownDelivery is a ready message, which leaves its queue after the visit if it is acked.
type shownDelivery struct {
	embeddedDelivery
	acked bool
}

func (d *shownDelivery) Ack() error {
	d.acked = true
	return nil
}
