package bus

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/field"
)

// Event is an event, or a request, without its type: what middleware sees.
type Event struct {
	Key string // the topic's or the method's name
	// ID is the same in every group and on every attempt, so it can show a duplicate.
	ID string
	// Headers are the application's own. Names may not start with "bus-" or "x-",
	// nor be "CC" or "BCC".
	Headers map[string]string
	Body    []byte

	// The rest are set for handlers only.

	// Published is when the event was published or, with a delay, became due. Like
	// AMQP's timestamp it is in whole seconds. It is zero for a request.
	Published time.Time
	Group     string
	Attempt   int // counts from 1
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
	return &eventContext{ctx, e}
}

// eventContext takes one allocation, where context.WithValue would take two.
type eventContext struct {
	context.Context
	event Event
}

func (c *eventContext) Value(key any) any {
	if key == (eventKey{}) {
		return c.event
	}
	return c.Context.Value(key)
}

// The bus's own headers.
const (
	keyHeader       = "bus-key"           // of an event that is sent to a queue, not published
	attemptHeader   = "bus-attempt"       // the one that is due
	triedHeader     = "bus-attempts-made" // before it was parked
	publishedHeader = "bus-published"     // of a parked event, whose own time is that of parking
	errorHeader     = "bus-error"
	codeHeader      = "bus-error-code"
	fromHeader      = "bus-from" // where a group starts in the history
	deadlineHeader  = "bus-deadline"
)

const (
	ownPrefix   = "bus-"
	deathHeader = "x-death"
)

// reserved reports whether a header is the bus's, the transport's or the broker's.
func reserved(header string) bool {
	return strings.HasPrefix(header, ownPrefix) || strings.HasPrefix(header, "x-") || header == "CC" || header == "BCC"
}

// header returns the zero value if the header is absent or of another type.
func header[T string | int64](d transport.Delivery, name string) T {
	value, _ := d.Header(name)
	typed, _ := value.(T)
	return typed
}

// labelOf returns the key that d was published with, and the attempt that is due.
func labelOf(d transport.Delivery) (key string, attempt int) {
	if key := header[string](d, keyHeader); key != "" {
		return key, int(max(header[int64](d, attemptHeader), 1))
	}
	key = d.RoutingKey()
	if strings.HasPrefix(key, parkedPrefix) { // the broker itself has parked it
		if keys, _ := lastDeath(d)["routing-keys"].([]any); len(keys) > 0 {
			key, _ = keys[0].(string)
		}
	}
	return key, 1
}

// lastDeath returns the latest entry of the "x-death" header, or nil.
func lastDeath(d transport.Delivery) (death warren.Table) {
	value, _ := d.Header(deathHeader)
	if deaths, _ := value.([]any); len(deaths) > 0 {
		death, _ = deaths[0].(warren.Table)
	}
	return death
}

func keyOf(d transport.Delivery) string {
	key, _ := labelOf(d)
	return key
}

func publishedAt(m transport.Message) time.Time {
	if seconds, ok := m.Headers[publishedHeader].(int64); ok {
		return time.Unix(seconds, 0)
	}
	return m.Time
}

// markParked makes m a parked event. It is an ordinary dead letter, so that any
// tool which replays those can send it back to the queue.
func markParked(m *transport.Message, queue string, attempts int, text string, at time.Time) {
	if !m.Time.IsZero() {
		m.Headers[publishedHeader] = m.Time.Unix()
	}
	m.Headers[triedHeader], m.Headers[errorHeader], m.Time = int64(attempts), text, at
	m.Headers[deathHeader] = []any{warren.Table{"queue": queue, "reason": "rejected", "count": int64(1), "time": at, "exchange": "", "routing-keys": []any{queue}}}
}

func eventOf(d transport.Delivery, group string, attempt int) Event {
	e := Event{Headers: map[string]string{}, Group: group, Attempt: attempt}
	if o, ok := asOrdinary(d); ok {
		e.Key, e.ID, e.Body, e.Published = o.key, strings.Clone(o.id), d.Body(), o.published
		for name, value := range field.Table(strings.Clone(string(o.headers))).All() {
			_, repeated := e.Headers[name] // the first counts, as in a Table
			if text, ok := value.Text(); ok && !reserved(name) && !repeated {
				e.Headers[name] = text
			}
		}
		return e
	}
	m := d.Message()
	e.Key, e.ID, e.Body, e.Published = keyOf(d), m.ID, m.Body, publishedAt(m)
	for name, value := range m.Headers {
		if text, ok := value.(string); ok && !reserved(name) {
			e.Headers[name] = text
		}
	}
	return e
}

// mostHeaderBytes leaves room in AMQP's frame for what a retry or parking adds.
const mostHeaderBytes = 64 << 10

// check is for an event that is about to leave.
func (e *Event) check() error {
	if err := checkKey(e.Key); err != nil {
		return err
	}
	if len(e.ID) > longestName {
		return invalid("an ID may have %d bytes, not %d", longestName, len(e.ID))
	}
	size := 0
	for name, value := range e.Headers {
		const framing = 6
		if size += len(name) + len(value) + framing; size > mostHeaderBytes {
			return invalid("the headers have more than %d bytes", mostHeaderBytes)
		}
		if reserved(name) {
			return invalid("the header %q is reserved", name)
		}
	}
	return nil
}

// tableOf returns nil if there are no headers.
func tableOf(headers map[string]string) warren.Table {
	if len(headers) == 0 {
		return nil
	}
	table := make(warren.Table, len(headers))
	for name, value := range headers {
		table[name] = value
	}
	return table
}

// copyOf returns a message that is to take the place of d. As d is then acked,
// it need not wait for memory.
func copyOf(d transport.Delivery, own warren.Table) transport.Message {
	m := d.Message()
	own[keyHeader] = keyOf(d)
	for name, value := range m.Headers {
		if !reserved(name) || name == rowHeader {
			own[name] = value
		}
	}
	return transport.Message{ID: m.ID, ContentType: m.ContentType, Headers: own, Body: m.Body, Time: publishedAt(m), Origin: transport.Replacement}
}

// errorText keeps a long error from making a message too large to send.
func errorText(err error) string {
	const longest = 4 << 10
	text := fmt.Sprint(err) // which survives a nil pointer
	return strings.ToValidUTF8(text[:min(len(text), longest)], "")
}
