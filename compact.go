package warren

import (
	"context"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/private"
)

// A bus on a broker with no store publishes typed events in the form of package
// compact. Only that bus reads the form. Everyone else gets the JSON that it stands for.

func init() {
	private.Compact = private.CompactHooks[Exchange, Message, Delivery]{
		Publish: func(ctx context.Context, x *Exchange, key string, m Message) error {
			p := publication{compact: true}
			return p.complete(ctx, x, nil, key, &m)
		},
		Body: func(d Delivery) (string, bool) { return d.content().Body(), d.content().Has(message.Compact) },
	}
}

// visibleBody returns the body that a message's readers see.
func visibleBody(body string, flags message.Flags) string {
	if flags.Has(message.Compact) {
		return message.View(compact.JSON(body))
	}
	return body
}
