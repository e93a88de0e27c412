package warren

import (
	"cmp"
	"context"

	"github.com/warren/warren/internal/private"
)

func init() {
	private.RegisteredInspection = private.Inspection[VirtualHost, Exchange, Queue, Delivery, Totals, Event, Observer, BindingSpec]{
		Totals: (*VirtualHost).sum,
		Trace:  (*Exchange).trace,
		Observe: func(v *VirtualHost, buffer int, selects func(Event) bool) (*Observer, error) {
			return v.broker.observe(ObserveOptions{Buffer: buffer}, func(e Event) bool { return e.VirtualHost == v.name && selects(e) })
		},
		Readable: func(v *VirtualHost, user string) func(queue, exchange, key string) bool {
			g := v.grantOf(user)
			return func(queue, exchange, key string) bool {
				if g == nil || !g.patterns[read].Match(cmp.Or(queue, exchange)) {
					return false
				}
				topic := g.topics[exchange]
				return queue != "" || topic == nil || topic.patterns[read].Match(key)
			}
		},
		Peek:     (*Queue).peek,
		Sequence: func(d Delivery) uint64 { return d.generation },
		Find:     (*Queue).find,
		Sift: func(ctx context.Context, q *Queue, s private.Sifting[Delivery]) (private.Sifted, error) {
			result, err := q.sift(ctx, s)
			return private.Sifted{Removed: result.Replayed, Left: result.Left, Reason: result.Reason}, err
		},
	}
}
