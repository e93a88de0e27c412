package warren

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// admit returns once there is room for cost, on behalf of a channel or, if
// that is nil, a plain handle. The caller gives back what was reserved as soon
// as the queues have counted the message for themselves.
func (b *Broker) admit(ctx context.Context, cost int64, ch *Channel) (reserved int64, err error) {
	m := &b.memory
	if batch := m.batch.Load(); cost < batch && cost <= m.limit-m.used.Load() {
		return 0, nil
	}
	if m.tryReserve(cost) {
		return cost, nil
	}
	if w := b.joinWaiters(cost); w != nil {
		if err := b.awaitRoom(ctx, w, ch); err != nil {
			return 0, err
		}
	}
	return cost, nil
}

// joinWaiters makes the count exact. It returns nil if cost then fits after all.
func (b *Broker) joinWaiters(cost int64) *memoryWaiter {
	m := &b.memory
	m.collecting.Lock()
	defer m.collecting.Unlock()
	m.mu.Lock()
	wasExact := m.exact.Swap(true)
	m.setBatchLocked()
	m.mu.Unlock()
	if !wasExact {
		for q := range b.queues {
			q.lock()
			q.release(m, 0)
			q.mu.Unlock()
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.blocks) == 0 && m.reserve(cost) {
		return nil
	}
	w := &memoryWaiter{cost: cost, granted: make(chan struct{})}
	m.waiters = append(m.waiters, w)
	m.smallest = min(m.smallest, cost)
	return w
}

func (b *Broker) awaitRoom(ctx context.Context, w *memoryWaiter, ch *Channel) error {
	var timeout <-chan time.Time
	if ch == nil || !ch.connection.options.WaitWithoutLimit {
		timer := time.NewTimer(b.options.PublishTimeout)
		defer timer.Stop()
		timeout = timer.C
	}
	closed := b.done
	if ch != nil {
		closed = ch.done
		defer ch.connection.noteBlocked(cmp.Or(b.memory.blockReason(), "low on memory"))()
	}
	var err error
	select {
	case <-w.granted:
		return nil
	case <-timeout:
		err = b.memoryError()
	case <-ctx.Done():
		err = b.memoryError().and(ctx.Err())
	case <-closed:
		if err = errBrokerClosed; ch != nil {
			err = ch.gone.err()
		}
	}
	if !b.memory.leave(w) {
		return nil // room came at the last moment
	}
	return err
}

// leave reports whether w was still waiting.
func (m *memory) leave(w *memoryWaiter) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.Index(m.waiters, w)
	if i >= 0 {
		m.waiters = slices.Delete(m.waiters, i, i+1)
	}
	return i >= 0
}

func (m *memory) state() (used int64, blocked bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used.Load(), len(m.waiters)+len(m.blocks) > 0
}

func (m *memory) blockReason() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.blocks) == 0 {
		return ""
	}
	return *m.blocks[0]
}

func (b *Broker) memoryError() *Error {
	if reason := b.memory.blockReason(); reason != "" {
		return refusal(codeResourceError, ErrMemoryLimit, "publishers are blocked: %s", reason)
	}
	type load struct {
		holder resource
		bytes  int64
	}
	var loads []load
	for v := range b.vhosts.All() {
		for q := range v.queues.All() {
			q.lock()
			loads = append(loads, load{q.resource(), q.bytes})
			q.mu.Unlock()
		}
		for x := range v.exchanges.All() {
			_, bytes := x.delayer.load()
			loads = append(loads, load{x.resource(), bytes})
		}
	}
	loads = slices.DeleteFunc(loads, func(l load) bool { return l.bytes == 0 })
	slices.SortFunc(loads, func(a, b load) int { return cmp.Compare(b.bytes, a.bytes) })
	var largest strings.Builder
	for _, l := range loads[:min(len(loads), 3)] {
		fmt.Fprintf(&largest, "; %s holds %d", l.holder, l.bytes)
	}
	return refusal(codeResourceError, ErrMemoryLimit, "no room under the memory limit of %d bytes%s", b.memory.limit, &largest)
}
