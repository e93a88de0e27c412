package warren

import "github.com/warren/warren/internal/private"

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
