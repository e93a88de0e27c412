package bus

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// routingTime is how long another bus's publish may take from being routed to being in
// all its queues. For this bus's own, a copy of the history waits until they are.
const routingTime = 500 * time.Millisecond

// publishes counts those that have started since awaitRouted last ran, and have not returned.
type publishes struct {
	count   atomic.Int64
	awaited context.Context // ends when awaitRouted starts to wait for them
	await   context.CancelFunc
}

func newPublishes() *publishes {
	p := new(publishes)
	p.awaited, p.await = context.WithCancel(context.Background())
	return p
}

// publishCounted is the transport's Publish, which is counted if the bus has a history.
//
// A publish that waits for memory has not been routed, and the room may have to come from
// the very group that is starting. So it leaves the count, and waits again in the next.
func (b *Bus) publishCounted(ctx context.Context, key string, m *transport.Message) error {
	for {
		p := b.unfinished.Load()
		if p == nil {
			return b.transport.Publish(ctx, key, *m)
		}
		err := p.publish(ctx, b.transport, key, m)
		if !errors.Is(err, warren.ErrMemoryLimit) || p.awaited.Err() == nil || ctx.Err() != nil {
			return err
		}
	}
}

func (p *publishes) publish(ctx context.Context, to Transport, key string, m *transport.Message) error {
	p.count.Add(1)
	defer p.count.Add(-1)
	t, ok := to.(*embedded)
	if !ok {
		return to.Publish(ctx, key, *m)
	}
	if err := t.Publish(t.noWait, key, *m); !errors.Is(err, warren.ErrMemoryLimit) {
		return err
	}
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.awaited, cancel)()
	return t.Publish(waiting, key, *m)
}

// awaitRouted returns once the publishes that have been routed are in their queues.
func (b *Bus) awaitRouted(ctx context.Context) error {
	if !sleep(routingTime, ctx.Done()) {
		return ctx.Err()
	}
	select {
	case b.awaitingRouted <- struct{}{}: // or one would miss the publishes that another has swapped out
		defer func() { <-b.awaitingRouted }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if b.options.History == nil {
		return nil
	}
	earlier := b.unfinished.Swap(newPublishes())
	earlier.await()
	for earlier.count.Load() > 0 {
		if !sleep(time.Millisecond, b.alive.Done()) {
			return ErrClosed
		}
	}
	return nil
}
