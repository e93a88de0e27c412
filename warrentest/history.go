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
	// largestHistory bounds the bytes of published messages that are remembered, and
	// again those of settled ones.
	largestHistory = 64 << 20
)

// history follows the broker's events, and keeps what assertions need of them.
type history struct {
	observer   *warren.Observer
	mostRecent int

	mu                  sync.Mutex
	recent              fifo.Queue[warren.Event] // about messages
	misses              fifo.Queue[warren.Event]
	published, outcomes ledger
	seeds               map[warren.Delivery]bool // that Publish is sending
	ownAcks             map[string]int           // that Next is making, by queue
	defaultHostUsed     bool                     // something was published in "/"
	changed             chan struct{}            // closed at the next event, if somebody waits
}

// topic is what a wait asks about: one kind of event, at an exchange or a queue.
type topic struct {
	kind warren.EventKind
	name string
}

// ledger remembers the latest messages of some topics.
type ledger struct {
	entries   fifo.Queue[entry]
	bytes     int
	forgotten map[topic]bool // whose oldest messages have gone
}

type entry struct {
	topic
	message warren.Delivery
	queues  []string
}

func (e entry) size() int {
	return 128 + len(e.message.BodyString()) + len(frontend.Broker.EncodedProperties(e.message))
}

func (l *ledger) add(e entry) {
	l.entries.Push(e)
	for l.bytes += e.size(); l.bytes > largestHistory; {
		oldest := l.entries.Pop()
		l.bytes -= oldest.size()
		if l.forgotten == nil {
			l.forgotten = map[topic]bool{}
		}
		l.forgotten[oldest.topic] = true
	}
}

func newHistory(b *warren.Broker, mostRecent int) (*history, error) {
	observer, err := b.Observe(&warren.ObserveOptions{Buffer: warren.Unlimited})
	return &history{observer: observer, mostRecent: mostRecent, seeds: map[warren.Delivery]bool{}, ownAcks: map[string]int{}}, err
}

// follow returns when the broker closes.
func (h *history) follow() {
	for h.observer.Wait(context.Background()) == nil {
		h.update(func() {})
	}
}

// update runs f under the lock, once all events so far are in.
func (h *history) update(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	events := h.observer.Take()
	for i := range events {
		if e := &events[i]; e.Kind != warren.EventTopology {
			h.rememberLocked(e)
			h.noteLocked(e)
		}
	}
	if len(events) > 0 && h.changed != nil {
		close(h.changed)
		h.changed = nil
	}
	f()
}

func (h *history) noteLocked(e *warren.Event) {
	h.recent.Push(*e)
	if h.recent.Len() <= h.mostRecent {
		return
	}
	if oldest := h.recent.Pop(); oldest.Kind == warren.EventUnroutable {
		h.misses.Push(oldest)
	}
	if h.misses.Len() > olderMisses {
		h.misses.Pop()
	}
}

func (h *history) rememberLocked(e *warren.Event) {
	if e.Kind == warren.EventPublished && e.VirtualHost == warren.DefaultVirtualHost {
		h.defaultHostUsed = true
	}
	switch {
	case e.Kind == warren.EventPublished && h.seeds[e.Delivery]:
		delete(h.seeds, e.Delivery)
	case e.Kind == warren.EventPublished:
		h.published.add(entry{topic{e.Kind, e.Exchange}, e.Delivery, e.Queues})
	case e.Kind == warren.EventDiscarded && e.Reason == warren.ReasonRefused:
		h.outcomes.add(entry{topic{e.Kind, e.Exchange}, e.Delivery, []string{e.Queue}})
	case e.Kind == warren.EventAcked && e.Consumer == "" && h.ownAcks[e.Queue] > 0:
		h.ownAcks[e.Queue]--
	case e.Kind == warren.EventDeadLettered:
		h.outcomes.add(entry{topic{e.Kind, e.Queue}, e.Delivery, e.Queues})
	case e.Kind&(warren.EventAcked|warren.EventRequeued|warren.EventRejected) != 0:
		h.outcomes.add(entry{topic{e.Kind, e.Queue}, e.Delivery, []string{e.Queue}})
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

func (h *history) find(t topic, filters filterList) (all []warren.Delivery, complete bool) {
	h.update(func() {
		l := &h.outcomes
		if t.kind == warren.EventPublished {
			l = &h.published
		}
		for e := range l.entries.All() {
			if e.topic == t && (len(filters) == 0 || filters.match(subjectOf(e.message, e.queues...))) {
				all = append(all, e.message)
			}
		}
		complete = !l.forgotten[t]
	})
	return all, complete
}

func (h *history) expectSeed(d warren.Delivery) { h.update(func() { h.seeds[d] = true }) }

// ack settles what Next has taken, so that it does not count as the application's.
func (h *history) ack(queue string, d warren.Delivery) error {
	h.update(func() { h.ownAcks[queue]++ })
	err := d.Ack()
	if err != nil {
		h.update(func() { h.ownAcks[queue]-- })
	}
	return err
}

func (h *history) usedDefaultHost() (used bool) {
	h.update(func() { used = h.defaultHostUsed })
	return used
}

func (h *history) forgetDefaultHost() { h.update(func() { h.defaultHostUsed = false }) }

func (h *history) recentEvents() (events []warren.Event) {
	h.update(func() { events = slices.AppendSeq(slices.Collect(h.misses.All()), h.recent.All()) })
	return events
}

func (h *history) forget() {
	h.update(func() {
		h.recent, h.misses = fifo.Queue[warren.Event]{}, fifo.Queue[warren.Event]{}
		h.published, h.outcomes, h.defaultHostUsed = ledger{}, ledger{}, false
	})
}
