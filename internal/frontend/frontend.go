// Package frontend gives Warren's own front ends the part of the broker that other
// programs may not use.
package frontend

import (
	"github.com/warren/warren"
	"github.com/warren/warren/internal/private"
)

// Broker has the broker's hooks.
var Broker = private.Registered.(private.Hooks[warren.Connection, warren.Channel, warren.Delivery, warren.Credentials])
