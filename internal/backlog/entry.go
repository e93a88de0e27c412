// Package backlog holds a queue's ready messages, in the order in which they will leave.
package backlog

import (
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
)

// Entry is a message's place in one queue.
type Entry struct {
	Message  *message.Packed
	Sequence uint64
	Deadline clock.Instant
	Requeues uint32 // times that it was delivered and came back
}
