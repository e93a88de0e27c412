package warren

import (
	"cmp"
	"context"

	"github.com/warren/warren/internal/private"
)

func init() {
	private.Registered = private.Hooks[Connection, Channel, Delivery, Credentials]{
		Trust:             func(c *Credentials) { c.trusted = true },
		Attach:            func(c *Connection, notify func()) { c.notify = notify },
		Pending:           (*Connection).takePending,
		DisconnectAll:     func(all []*Connection) { closeConnections(all, errShutdown) },
		Reserve:           reserveIncoming,
		Unreserve:         (*Connection).unreserveIncoming,
		Publish:           publishEncoded,
		EncodedProperties: Delivery.encodedProperties,
		Retain:            func(c *Connection, d Delivery) { c.vhost.broker.memory.Retain(d.content()) },
		Release:           func(c *Connection, d Delivery) { c.vhost.broker.memory.Release(d.content()) },
	}
}

func init() {
	private.RegisteredInspection = private.Inspection[VirtualHost, Exchange, Queue, Delivery, Totals, Event, Observer, BindingSpec]{
		Totals: (*VirtualHost).sum,
		Trace:  (*Exchange).trace,
		Observe: func(v *VirtualHost, buffer int, text string, selects func(Event) bool) (*Observer, error) {
			return v.broker.observe(ObserveOptions{Buffer: buffer}, &Observer{vhost: v, search: newSearch(text), selects: selects})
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
