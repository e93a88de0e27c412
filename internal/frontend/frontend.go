// Package frontend gives Warren's own front ends the part of the broker that other
// programs may not use.
package frontend

import (
	"github.com/warren/warren"
	"github.com/warren/warren/internal/private"
)

// Broker has the broker's hooks.
var Broker = private.Registered.(private.Hooks[warren.Connection, warren.Channel, warren.Delivery, warren.Credentials])

// Inspection has the hooks for the management page.
var Inspection = private.RegisteredInspection.(private.Inspection[
	warren.VirtualHost, warren.Exchange, warren.Queue, warren.Delivery, warren.Totals, warren.Event, warren.Observer, warren.BindingSpec,
])

// Management has the hooks for the management API.
var Management = private.RegisteredManagement.(private.Management[warren.Broker, warren.VirtualHost, warren.ConnectOptions, warren.Observer])
