package bus

import (
	"context"
	"slices"
	"strings"

	"github.com/warren/warren"
)

// Event is an event, or a request, without its type: what middleware sees.
type Event struct {
	Key string // the topic's or the method's name
	// ID is the same in every group and on every attempt, so it can show a duplicate.
	ID string
	// Headers are the application's own. Names may not start with "bus-" or "x-".
	Headers map[string]string
	Body    []byte

	// Group and Attempt, which counts from 1, are set for handlers only.
	Group   string
	Attempt int
}

// Step publishes or handles an event.
type Step func(context.Context, *Event) error

// Middleware wraps a step. It may change the event and the context that it passes on.
type Middleware func(next Step) Step

func chain(middleware []Middleware, last Step) Step {
	for _, wrap := range slices.Backward(middleware) {
		last = wrap(last)
	}
	return last
}

type eventKey struct{}

// EventFrom returns the event that a handler's context is for.
func EventFrom(ctx context.Context) (Event, bool) {
	e, ok := ctx.Value(eventKey{}).(Event)
	return e, ok
}

// ContextWithEvent returns a context as a handler gets it, for a test that calls
// the handler itself.
func ContextWithEvent(ctx context.Context, e Event) context.Context {
	return context.WithValue(ctx, eventKey{}, e)
}

// The bus's own headers.
const (
	keyHeader      = "bus-key" // of an event that is sent to a queue, not published
	attemptHeader  = "bus-attempt"
	errorHeader    = "bus-error"
	deadlineHeader = "bus-deadline"
)

// reserved reports whether a header is the bus's, the transport's or the broker's.
func reserved(header string) bool {
	return strings.HasPrefix(header, "bus-") || strings.HasPrefix(header, "x-") || header == "CC" || header == "BCC"
}

// header returns the zero value if the header is absent or of another type.
func header[T string | int64](d Delivery, name string) T {
	value, _ := d.Header(name)
	typed, _ := value.(T)
	return typed
}

func keyOf(d Delivery) string {
	if key := header[string](d, keyHeader); key != "" {
		return key
	}
	return d.RoutingKey()
}

func eventOf(d Delivery, group string, attempt int) Event {
	m := d.Message()
	e := Event{Key: keyOf(d), ID: m.MessageID, Headers: map[string]string{}, Body: m.Body, Group: group, Attempt: attempt}
	for name, value := range m.Headers {
		if text, ok := value.(string); ok && !reserved(name) {
			e.Headers[name] = text
		}
	}
	return e
}

func (e *Event) headerTable() (table warren.Table, _ error) {
	for name, value := range e.Headers {
		if reserved(name) {
			return nil, invalid("the header %q is reserved", name)
		}
		if table == nil {
			table = make(warren.Table, len(e.Headers))
		}
		table[name] = value
	}
	return table, nil
}

// copyOf returns a message that is to take the place of d. As d is then acked,
// it need not wait for memory.
func copyOf(d Delivery, own warren.Table) warren.Message {
	m := d.Message()
	own[keyHeader] = keyOf(d)
	for name, value := range m.Headers {
		if !reserved(name) {
			own[name] = value
		}
	}
	m.Headers, m.Expiration, m.UserID, m.IgnoreMemoryLimit = own, 0, "", true
	return m
}

// errorText keeps a long error from making a message too large to send.
func errorText(err error) string {
	const longest = 4 << 10
	text := err.Error()
	return strings.ToValidUTF8(text[:min(len(text), longest)], "")
}
