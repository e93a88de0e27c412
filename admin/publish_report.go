package admin

import (
	"errors"
	"slices"
	"sync"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

// publishReport says what became of a message in each queue that it was routed to.
type publishReport struct {
	Queues  []queueOutcome `json:"queues"`
	Delayed bool           `json:"delayed"` // an exchange holds it, and no queue has it yet
}

type queueOutcome struct {
	Name      string `json:"name"`
	Outcome   string `json:"outcome"`             // "taken", "refused", "discarded" or "dead-lettered"
	Reason    string `json:"reason,omitempty"`    // for the last two
	Displaced int    `json:"displaced,omitempty"` // older messages that a length limit pushed out
}

// publishWatch hears what the queues do during one publish. A confirm does not tell:
// a queue that drops its head confirms a message, and may drop that very one.
type publishWatch struct {
	key, body string

	mu      sync.Mutex
	routed  bool
	queues  []string
	drops   map[string]int          // for a length limit, by queue
	dropped map[string]queueOutcome // of the queues whose last drop has the message's body
}

// hear runs under the broker's locks, and selects nothing.
func (w *publishWatch) hear(e warren.Event) bool {
	if e.Kind&(warren.EventPublished|warren.EventDiscarded|warren.EventDeadLettered) == 0 {
		return false
	}
	same := e.Delivery.BodyString() == w.body
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case !w.routed:
		if e.Kind == warren.EventPublished && same && e.RoutingKey == w.key {
			w.routed, w.queues = true, slices.Sorted(slices.Values(e.Queues))
		}
	case slices.Contains([]warren.Reason{warren.ReasonMaxLength, warren.ReasonExpired, warren.ReasonNoDeadLetterRoute, warren.ReasonCycle}, e.Reason):
		if e.Reason == warren.ReasonMaxLength {
			w.drops[e.Queue]++
		}
		delete(w.dropped, e.Queue)
		if same {
			w.dropped[e.Queue] = queueOutcome{Name: e.Queue, Outcome: e.Kind.String(), Reason: e.Reason.String()}
		}
	}
	return false
}

// publishAndReport is publish, with an answer that tells more than whether it was routed.
func (c *call) publishAndReport() (any, error) {
	key, m, err := c.readPublish()
	if err != nil {
		return nil, err
	}
	w := &publishWatch{key: key, body: string(m.Body), drops: map[string]int{}, dropped: map[string]queueOutcome{}}
	observer, err := frontend.Inspection.Observe(c.vhost, 1, "", w.hear)
	if err != nil {
		return nil, err
	}
	err = c.publishConfirmed(key, m)
	observer.Close()
	full := new(warren.QueueFullError)
	if err != nil && !errors.As(err, &full) && !errors.Is(err, warren.ErrUnroutable) {
		return nil, err
	}

	w.mu.Lock()
	names, drops, dropped := w.queues, w.drops, w.dropped
	w.drops, w.dropped = map[string]int{}, map[string]queueOutcome{} // for an event that is still on its way
	w.mu.Unlock()
	report := publishReport{Queues: []queueOutcome{}, Delayed: err == nil && len(names) == 0}
	for _, name := range names {
		outcome, suspect := dropped[name]
		switch {
		case slices.Contains(full.Queues, name):
			outcome = queueOutcome{Name: name, Outcome: "refused"}
		case !suspect || c.mayStillHold(name, m):
			outcome = queueOutcome{Name: name, Outcome: "taken", Displaced: drops[name]}
		}
		report.Queues = append(report.Queues, outcome)
	}
	return report, nil
}

// mayStillHold tells a queue that dropped an older copy of m from one that dropped m.
// Queues drop from the front, so the latter has nothing left of m's priority or above.
func (c *call) mayStillHold(name string, m warren.Message) bool {
	q, err := c.vhost.Queue(name)
	if err != nil {
		return false
	}
	next, _ := q.Peek(1)
	if len(next) == 0 {
		return false
	}
	_, prioritised := q.Info().Args["x-max-priority"]
	return !prioritised || next[0].Message().Priority >= m.Priority
}
