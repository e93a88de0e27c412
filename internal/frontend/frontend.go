// Package frontend gives Warren's own front ends the part of the broker that other
// programs may not use.
package frontend

import (
	"net"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/private"
)

// Broker has the broker's hooks.
var Broker = private.Registered.(private.Hooks[warren.Connection, warren.Channel, warren.Delivery, warren.Credentials])

// WatchedSocket is a socket whose owner wants to know the connection that the AMQP
// server opens for it.
type WatchedSocket interface {
	net.Conn
	// Opened is called before the client is told.
	Opened(*warren.Connection)
}

// Inspection has the hooks for the management page.
var Inspection = private.RegisteredInspection.(private.Inspection[
	warren.VirtualHost, warren.Exchange, warren.Queue, warren.Delivery, warren.Totals, warren.Event, warren.Observer, warren.BindingSpec,
])
