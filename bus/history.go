package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/match"
)

// History says which events a bus retains, for groups that start later: see
// [SubscribeOptions].From. They are kept on one stream, in the order of publishing.
//
// All buses on a broker share that stream, so they must agree on its limits.
type History struct {
	// Topics may be patterns. Once one has been added, it stays retained until the
	// queue "bus.history" is deleted.
	Topics []string
	// MaxAge, if it is set, is the age of the oldest event that a group gets, in whole
	// seconds. The broker deletes older ones some time later.
	MaxAge time.Duration
	// MaxBytes is about how much is kept; the oldest events go first. The default is
	// an eighth of the memory limit if events are only in memory, and otherwise none.
	MaxBytes int
}

// Beginning is a [SubscribeOptions].From that gives all that is retained.
var Beginning = time.Unix(0, 0)

func (h *History) check() (err error) {
	switch {
	case len(h.Topics) == 0:
		return invalid("History has no Topics")
	case h.MaxBytes < 0 || h.MaxAge < 0:
		return invalid("a limit of History is negative")
	case h.MaxAge%time.Second != 0:
		return invalid("the MaxAge of History must be in whole seconds, not %v", h.MaxAge)
	}
	for _, topic := range h.Topics {
		err = cmp.Or(err, checkPattern(topic))
	}
	return err
}

func (b *Bus) openHistory() error {
	h := b.options.History
	if h == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(b.alive, setUpTimeout)
	defer cancel()
	err := b.transport.Retain(ctx, transport.Retention{Patterns: h.Topics, MaxAge: h.MaxAge, MaxBytes: h.MaxBytes})
	if err != nil {
		return fmt.Errorf("bus: cannot retain the History; if its limits have changed, go back to the old ones or delete the queue %q: %w", transport.HistoryQueue, err)
	}
	return nil
}

// mayRetain reports whether some key may match both the pattern and the history.
// It is exact for a key, and h may be nil.
func (h *History) mayRetain(pattern string) bool {
	return h != nil && slices.ContainsFunc(h.Topics, func(topic string) bool {
		return match.Topic(topic, pattern) || match.HasWildcard(pattern) && (match.HasWildcard(topic) || match.Topic(pattern, topic))
	})
}

// checkFrom refuses a start in the past that would give the subscription nothing.
func (b *Bus) checkFrom(kind transport.Kind, handlers []Handler) error {
	if kind != transport.Group {
		return invalid("From is for a named group")
	}
	if !slices.ContainsFunc(handlers, func(h Handler) bool { return b.options.History.mayRetain(h.pattern) }) {
		return invalid("From is set, but Options.History retains none of the subscription's topics, such as %q", handlers[0].pattern)
	}
	return nil
}

// rowsHeader is on the retained copy of an event from an outbox in memory. It lists,
// a line each, the groups that get the event from their own rows.
const rowsHeader = "bus-rows-for"

// retainRelayed is for an event that reaches its groups without being published.
func (b *Bus) retainRelayed(m transport.Message, key string, groups []string) error {
	m.Headers[keyHeader], m.Headers[rowsHeader] = key, strings.Join(groups, "\n")
	m.Origin = transport.Replacement // MaxBytes bounds this
	err := b.transport.Send(b.alive, transport.HistoryQueue, m)
	if errors.Is(err, warren.ErrUnroutable) {
		return fmt.Errorf("the queue %q has been deleted", transport.HistoryQueue)
	}
	return err
}
