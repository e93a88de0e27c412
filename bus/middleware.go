package bus

import (
	"bytes"
	"context"
	"maps"
	"sync"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/message"
)

// Step publishes or handles an event.
type Step func(context.Context, *Event) error

// Middleware runs around a step, which it calls as next. It may change the event
// and the context that it passes on.
type Middleware func(ctx context.Context, e *Event, next Step) error

func runThrough(ctx context.Context, middleware []Middleware, e *Event, last Step) error {
	switch len(middleware) {
	case 0:
		return last(ctx, e)
	case 1:
		return middleware[0](ctx, e, last)
	}
	return middleware[0](ctx, e, func(ctx context.Context, e *Event) error {
		return runThrough(ctx, middleware[1:], e, last)
	})
}

// latest brings a reply out through middleware, which may call next more than once, from
// other goroutines, and after it has returned.
type latest[T any] struct {
	mu    sync.Mutex
	value T
}

func (l *latest[T]) set(value T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.value = value
}

func (l *latest[T]) get() T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.value
}

// Middleware sees JSON, and may change it. Most does not, and then the compact form goes
// on in its place, which spares the handler the decoding.

// throughMiddleware runs the publish middleware on e, with the body in out and with headers
// that it can write to. last gets the body that the middleware passes on.
func (t *topicSettings) throughMiddleware(ctx context.Context, e Event, out *encoded, last func(context.Context, *Event, encoded) error) error {
	given := e.Headers
	e.Headers, e.Body = make(map[string]string, len(given)), out.body
	maps.Copy(e.Headers, given)
	var form, shown []byte
	if out.isCompact {
		form = bytes.Clone(out.body) // middleware may outlast the buffer
		shown = compact.JSON(message.View(form))
		e.Body = bytes.Clone(shown)
	}
	contentType := out.contentType
	return runThrough(ctx, t.publish, &e, func(ctx context.Context, e *Event) error {
		if form != nil && bytes.Equal(e.Body, shown) {
			return last(ctx, e, encoded{body: form, contentType: contentType, isCompact: true})
		}
		return last(ctx, e, encoded{body: e.Body, contentType: contentType})
	})
}

// shownAs is called before middleware gets e. It keeps a copy of the JSON, in which
// passedOnAs can see a change.
func (p payload) shownAs(e *Event) payload {
	shown := payload{coder: p.coder, form: p.form}
	if p.form != "" {
		shown.body = bytes.Clone(e.Body)
	}
	return shown
}

// passedOnAs returns the payload of e after middleware. p is from shownAs.
func (p payload) passedOnAs(e *Event) payload {
	if !bytes.Equal(e.Body, p.body) {
		p.form = ""
	}
	p.body = e.Body
	return p
}
