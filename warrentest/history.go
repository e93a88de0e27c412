package warrentest

import (
	"context"
	"slices"
	"sync"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/frontend"
)

const (
	recentEvents = 30
	// olderMisses is how many unroutable messages are kept after they have ceased
	// to be recent, for they are often the cause of what follows.
	olderMisses = 5
	// largestHistory bounds the bytes of published messages that are remembered.
	largestHistory = 64 << 20
)

// history follows the broker's events, and keeps what assertions need of them.
type history struct {
	observer *warren.Observer

	mu        sync.Mutex
	recent    fifo.Queue[warren.Event] // about messages
	misses    fifo.Queue[warren.Event]
	published fifo.Queue[warren.Delivery]
	bytes     int
	forgotten map[string]bool // exchanges whose oldest messages have gone
	changed   chan struct{}   // closed at the next event, if somebody waits
}

func newHistory(b *warren.Broker) (*history, error) {
	observer, err := b.Observe(&warren.ObserveOptions{Buffer: warren.Unlimited})
	return &history{observer: observer, forgotten: map[string]bool{}}, err
}

// follow returns when the broker closes.
func (h *history) follow() {
	for h.observer.Wait(context.Background()) == nil {
		h.mu.Lock()
		h.catchUpLocked()
		h.mu.Unlock()
	}
}

func (h *history) catchUpLocked() {
	events := h.observer.Take()
	for i := range events {
		e := &events[i]
		if e.Kind == warren.EventPublished {
			h.rememberLocked(e.Delivery)
		}
		if e.Kind != warren.EventTopology {
			h.noteLocked(e)
		}
	}
	if len(events) > 0 && h.changed != nil {
		close(h.changed)
		h.changed = nil
	}
}

func (h *history) noteLocked(e *warren.Event) {
	if h.recent.Push(*e); h.recent.Len() <= recentEvents {
		return
	}
	if oldest := h.recent.Pop(); oldest.Kind == warren.EventUnroutable {
		if h.misses.Push(oldest); h.misses.Len() > olderMisses {
			h.misses.Pop()
		}
	}
}

func (h *history) rememberLocked(d warren.Delivery) {
	size := func(d warren.Delivery) int {
		return 64 + len(d.BodyString()) + len(frontend.Broker.EncodedProperties(d))
	}
	h.published.Push(d)
	for h.bytes += size(d); h.bytes > largestHistory; {
		oldest := h.published.Pop()
		h.bytes -= size(oldest)
		h.forgotten[oldest.Exchange()] = true
	}
}

func (h *history) next() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.changed == nil {
		h.changed = make(chan struct{})
	}
	return h.changed
}

func (h *history) publishedTo(exchange string) (all []warren.Delivery, complete bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.catchUpLocked()
	for d := range h.published.All() {
		if d.Exchange() == exchange {
			all = append(all, d)
		}
	}
	return all, !h.forgotten[exchange]
}

func (h *history) recentEvents() []warren.Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.catchUpLocked()
	return slices.AppendSeq(slices.Collect(h.misses.All()), h.recent.All())
}

func (h *history) forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.observer.Take()
	h.recent, h.misses = fifo.Queue[warren.Event]{}, fifo.Queue[warren.Event]{}
	h.published, h.bytes = fifo.Queue[warren.Delivery]{}, 0
	clear(h.forgotten)
}
