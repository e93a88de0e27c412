package bus

import (
	"context"
	"encoding/json"
	"time"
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
	topic := b.topics.forKey(string(t))
	var out encoded
	defer out.free()
	if err := encode(&out, topic, &value); err != nil {
		return err
	}
	if options == nil && len(topic.publish) == 0 && b.inProcess {
		return b.publishPlain(ctx, string(t), &out)
	}
	return b.publishWith(ctx, topic, string(t), &out, orZero(options))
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
// taken before any middleware runs. If a field of the JSON does not fit the type, as
// after a deploy that has changed it, the key is taken from the fields that do.
func (t Topic[T]) KeyedHandler(key func(T) string, handle func(context.Context, T) error) Handler {
	if key == nil {
		return Handler{}
	}
	h := t.Handler(handle)
	h.orderBy = func(p payload) string {
		value, err := decode[T](p)
		if err != nil { // middleware may yet make it readable
			if !p.coder.isJSON || !json.Valid(p.bytes()) {
				return ""
			}
			defer func() { _ = recover() }() // the key may be in what is missing
		}
		return key(value)
	}
	return h
}
