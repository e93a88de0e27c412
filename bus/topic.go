package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// Topic is the name of events of type T: words between dots, as in
//
//	var OrderPaid = bus.Topic[Order]("order.paid")
//
// To subscribe, it may also be a pattern, in which * stands for exactly one word
// and # for any number.
type Topic[T any] string

// PublishOptions are the details of one event.
type PublishOptions struct {
	// Delay, up to [MaxDelay], holds the event back. It goes to the groups that
	// there are when it is due. A negative delay means now.
	Delay   time.Duration
	Headers map[string]string
	// ID replaces the one that the bus would make up.
	ID string
}

// Publish gives an event to every group that has subscribed to it, and returns
// once it is safe with them. To have no subscriber is no error. The context
// bounds only the wait for a full or unreachable broker, so an event is published
// even if a request's context has just ended.
//
// While the bus shuts down, only its handlers may publish, and they must pass
// their own context; others get [ErrClosed].
func (t Topic[T]) Publish(ctx context.Context, b *Bus, value T) error {
	return t.PublishWith(ctx, b, value, nil)
}

// PublishWith is Publish with options, which may be nil.
func (t Topic[T]) PublishWith(ctx context.Context, b *Bus, value T, options *PublishOptions) error {
	o := orZero(options)
	if o.Delay > MaxDelay {
		return invalid("the longest delay is %v, not %v", MaxDelay, o.Delay)
	}
	o.Delay = max(o.Delay, 0)
	topic := b.topics.forKey(string(t))
	out, err := encode(topic, value)
	if err != nil {
		return err
	}
	defer out.free()
	if o.ID == "" {
		o.ID = b.newID()
	}
	var e Event // a literal would be built aside, and copied
	e.Key, e.ID, e.Headers, e.Body = string(t), o.ID, o.Headers, out.body
	if len(topic.publish) == 0 {
		return b.publish(ctx, &e, out, o.Delay)
	}
	return topic.throughMiddleware(ctx, e, func(ctx context.Context, e *Event) error {
		return b.publish(ctx, e, out, o.Delay)
	})
}

// throughMiddleware gives it headers that it can write to.
func (t *topicSettings) throughMiddleware(ctx context.Context, e Event, last Step) error {
	if given := e.Headers; len(t.publish) > 0 {
		e.Headers = make(map[string]string, len(given))
		maps.Copy(e.Headers, given)
	}
	return runThrough(ctx, t.publish, &e, last)
}

func (b *Bus) publish(ctx context.Context, e *Event, out encoded, delay time.Duration) error {
	headers, err := e.headerTable()
	if err != nil {
		return err
	}
	if b.refuses(ctx) {
		return ErrClosed
	}
	b.publishing.Add(1)
	defer b.publishing.Add(-1)
	if b.refuses(ctx) { // Shutdown may have looked at the count just before
		return ErrClosed
	}
	var m transport.Message
	out.fill(&m)
	m.Body, m.Headers, m.ID = e.Body, headers, e.ID
	m.Time, m.Delay, m.Origin = b.clock.after(delay), delay, b.originOf(ctx)
	if err := b.route(ctx, e.Key, &m); err != nil {
		return fmt.Errorf("bus: cannot publish %q: %w", e.Key, err)
	}
	return nil
}

// route gives a message to the groups for its key, and counts it.
func (b *Bus) route(ctx context.Context, key string, m *transport.Message) error {
	b.monitor.arm(b)
	if err := b.publishCounted(ctx, key, m); err != nil {
		if !errors.Is(err, warren.ErrUnroutable) {
			return err
		}
		b.unrouted.Add(1)
	}
	b.published.Add(1)
	return nil
}

func (b *Bus) originOf(ctx context.Context) transport.Origin {
	if ctx.Value(busKey{}) == b {
		return transport.FollowUp
	}
	return transport.Outside
}

// refuses reports whether it is too late to publish or call with ctx.
func (b *Bus) refuses(ctx context.Context) bool {
	return b.draining.Load() && (b.originOf(ctx) == transport.Outside || b.alive.Err() != nil)
}

// longestName leaves room for the bus's prefixes in AMQP's 255 bytes.
const longestName = 200

func checkName(what, name string) error {
	if name == "" || len(name) > longestName {
		return invalid("the name of a %s must have 1 to %d bytes, not %d", what, longestName, len(name))
	}
	// RabbitMQ refuses the first, and takes line breaks out of a queue's name.
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return invalid("the name of a %s must be UTF-8 with no control character, not %q", what, name)
	}
	return nil
}

// checkPattern refuses on every transport what RabbitMQ 4.3 does, so that a test finds it.
func checkPattern(pattern string) error {
	hashes := 0
	for word := range strings.SplitSeq(pattern, ".") {
		if word == "#" {
			hashes++
		}
	}
	if hashes > 2 {
		return invalid("a pattern may have two #, and %q has %d", pattern, hashes)
	}
	return checkName("topic or method", pattern)
}

// Subscribe makes handler a member of the named group, which from now on gets
// this topic's events, until the group is deleted. With an empty name the group
// is private, and ends with the subscription. Options may be nil.
//
// It is short for [Bus.Subscribe] with one [Topic.Handler].
func (t Topic[T]) Subscribe(b *Bus, group string, handler func(context.Context, T) error, options *SubscribeOptions) (*Subscription, error) {
	return b.Subscribe(group, options, t.Handler(handler))
}

// Handler is a function with the topic that it is for.
type Handler struct {
	pattern string
	check   func(*coder) error
	handle  func(context.Context, payload) error
	orderBy func(payload) string // or nil
	batch   *batching            // or nil
}

// Handler pairs the topic with a function, for [Bus.Subscribe].
//
// The function's context comes from the bus, never from the publisher: see
// [EventFrom]. It ends at the subscription's Timeout, and when the function
// returns. After an error or a panic, the event is retried and at last parked;
// see also [Permanent] and [RetryAfter].
func (t Topic[T]) Handler(handle func(context.Context, T) error) Handler {
	if handle == nil {
		return Handler{}
	}
	return Handler{pattern: string(t), check: checkType[T], handle: func(ctx context.Context, p payload) error {
		value, err := decode[T](p)
		if err != nil {
			return err
		}
		return handle(ctx, value)
	}}
}

// KeyedHandler is Handler for a subscription with several workers, in which the
// events that have the same key are handled one at a time, in order. The key is
// taken before any middleware runs.
func (t Topic[T]) KeyedHandler(key func(T) string, handle func(context.Context, T) error) Handler {
	if key == nil {
		return Handler{}
	}
	h := t.Handler(handle)
	h.orderBy = func(p payload) string {
		value, err := decode[T](p)
		if err != nil {
			return "" // middleware may yet make it readable
		}
		return key(value)
	}
	return h
}
