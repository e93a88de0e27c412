package rabbitmq

import (
	"cmp"
	"context"
	"time"

	"github.com/warren/warren/bus/internal/transport"
)

// A glance fetches the front of a queue that has no consumer, and returns it. To keep
// the order it must take all that has ever been returned (see requeue.go), and it knows
// that it has only when it gets one more. So each glance makes the next one longer. To
// keep that slow, a bus remembers what it has seen, and raises the prefetch by small steps.

// front is what the last glance at a queue has shown.
type front struct {
	oldest   time.Time
	returned int // by that glance
	// A member may come and go unseen. So oldest is trusted only for as long again as
	// it has been the same, and while the queue is checked often and has not shrunk.
	firstSeen, trustedUntil, checked time.Time
	ready                            int
}

const longestUnchecked = 2 * time.Minute

// lastFront returns the zero front if the queue has been consumed since.
func (t *broker) lastFront(queue string, state transport.State) front {
	stored, _ := t.fronts.Load(queue)
	if last, ok := stored.(front); ok && state.Consumers == 0 && state.Ready >= last.ready {
		return last
	}
	t.fronts.Delete(queue)
	return front{}
}

func (t *broker) Oldest(ctx context.Context, queue string) (time.Time, error) {
	lock, err := t.Lock(ctx, startLock(queue))
	if err != nil {
		return time.Time{}, err
	}
	defer lock.Release()
	state, err := t.Inspect(ctx, queue)
	last := t.lastFront(queue, state)
	if err != nil || state.Ready == 0 || state.Consumers > 0 {
		return time.Time{}, err
	}
	if now := time.Now(); now.Before(last.trustedUntil) && now.Sub(last.checked) < longestUnchecked {
		last.checked, last.ready = now, state.Ready
		t.fronts.Store(queue, last)
		return last.oldest, nil
	}
	return t.glance(ctx, queue, state)
}

// glance returns when the oldest event was published. The caller has the queue's lock.
func (t *broker) glance(ctx context.Context, queue string, state transport.State) (oldest time.Time, err error) {
	const longestStep = 32
	t.glancing.Add(1)
	defer t.glancing.Add(-1)
	last := t.lastFront(queue, state)
	c, err := t.newConsumer(ctx, t.consuming, queue, true)
	if err != nil {
		return oldest, err
	}
	c.dropsBodies = true
	defer c.requeueAll()
	err = c.each(ctx, min(last.returned+1, largestPrefetch), func(d transport.Delivery) bool {
		oldest = d.Message().Time
		return false
	})
	c.fetchReturnedBy(func(held int) int {
		if last.returned == 0 {
			return longestStep
		}
		return min(1+(held-last.returned)/8, longestStep) // the glances of other buses have added a few
	})
	if err != nil {
		return oldest, err
	}
	for d := range c.early.All() { // several members may have returned events
		if published := d.delivery.Timestamp; !published.IsZero() && published.Before(oldest) {
			oldest = published
		}
	}
	now := time.Now()
	seen := front{oldest: oldest, returned: min(c.prefetch, state.Ready), firstSeen: now, checked: now, ready: state.Ready}
	if oldest.Equal(last.oldest) {
		seen.firstSeen = cmp.Or(last.firstSeen, now)
	}
	seen.trustedUntil = now.Add(now.Sub(seen.firstSeen))
	t.fronts.Store(queue, seen)
	return oldest, nil
}

// awaitGlances gives them a moment to end, as one that is cut short changes the order.
func (t *broker) awaitGlances() {
	for start := time.Now(); t.glancing.Load() > 0 && time.Since(start) < 2*time.Second; {
		time.Sleep(time.Millisecond)
	}
}
