package warrentest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/match"
)

// Filter narrows a wait to some messages, or aims a fault. Of several, all must match.
type Filter struct {
	call            string
	matches         func(*subject) bool
	needsMessage    bool
	needsConnection bool
}

// subject is what filters look at: a method, a publish or an event.
type subject struct {
	exchanges, queues, keys []string
	connection              string
	message                 warren.Delivery
}

func subjectOf(d warren.Delivery, queues ...string) *subject {
	return &subject{exchanges: []string{d.Exchange()}, keys: []string{d.RoutingKey()}, queues: queues, message: d}
}

// ByExchange matches what is published to an exchange, and methods that name it.
func ByExchange(name string) Filter {
	return Filter{call: fmt.Sprintf("ByExchange(%q)", name), matches: func(s *subject) bool { return slices.Contains(s.exchanges, name) }}
}

// ByQueue matches what is routed to a queue, methods that name it, and the acks,
// nacks and cancels of a channel that has consumed from it.
func ByQueue(name string) Filter {
	return Filter{call: fmt.Sprintf("ByQueue(%q)", name), matches: func(s *subject) bool { return slices.Contains(s.queues, name) }}
}

// ByKey matches a routing key. The pattern may have a topic exchange's * and #.
func ByKey(pattern string) Filter {
	return Filter{call: fmt.Sprintf("ByKey(%q)", pattern), matches: func(s *subject) bool {
		return slices.ContainsFunc(s.keys, func(key string) bool { return match.Topic(pattern, key) })
	}}
}

// ByConnection aims a fault at the connections with that "connection_name". Waits
// refuse it.
func ByConnection(name string) Filter {
	return Filter{call: fmt.Sprintf("ByConnection(%q)", name), needsConnection: true, matches: func(s *subject) bool { return s.connection == name }}
}

// Where matches the messages for which f is true. It must not call the server.
// FailNext and DropOnNext refuse it, since they come before the message does.
func Where(f func(warren.Delivery) bool) Filter {
	return Filter{call: "Where(...)", needsMessage: true, matches: func(s *subject) bool { return f(s.message) }}
}

type filterList []Filter

func (l filterList) match(s *subject) bool {
	return !slices.ContainsFunc(l, func(f Filter) bool { return !f.matches(s) })
}

// check refuses filters that ask for what the subjects will not have.
func (l filterList) check(hasMessage, hasConnection bool) error {
	for _, f := range l {
		switch {
		case f.matches == nil:
			return fmt.Errorf("a Filter must come from a function such as ByKey")
		case f.needsMessage && !hasMessage:
			return fmt.Errorf("%s cannot aim at a method, which comes before its message", f.call)
		case f.needsConnection && !hasConnection:
			return fmt.Errorf("%s is for faults: a message does not remember its connection", f.call)
		}
	}
	return nil
}

// String is empty if l is, and otherwise begins with a space.
func (l filterList) String() string {
	if len(l) == 0 {
		return ""
	}
	calls := make([]string, len(l))
	for i, f := range l {
		calls[i] = f.call
	}
	return " matching " + strings.Join(calls, " and ")
}
