package private

import "context"

// Compact holds the root package's [CompactHooks].
var Compact any

// CompactHooks let package bus use the form of package compact for a body.
type CompactHooks[Exchange, Message, Delivery any] struct {
	// Publish is Exchange.Publish for such a body, on a broker that has no store.
	Publish func(ctx context.Context, x *Exchange, key string, m Message) error
	// Body returns a body as the broker holds it, and whether that is such a form.
	Body func(Delivery) (body string, isCompact bool)
}
