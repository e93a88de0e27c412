package private

import (
	"context"
	"sync/atomic"

	"github.com/warren/warren/internal/message"
)

// RegisteredBus holds the root package's [Bus].
var RegisteredBus any

// Bus is what package bus needs of a broker in its process. The root package imports
// this one, so its types are parameters here.
type Bus[Exchange, Queue, Consumer, Message, Delivery any] struct {
	// Publish is Exchange.Publish. If isCompact is true, the body is a form of package
	// compact, and the broker must have no store.
	Publish func(ctx context.Context, x *Exchange, key string, m Message, isCompact bool) error
	// PublishEncoded is Publish for properties that stand as in AMQP's content header. It
	// does not read them, so the flags must say all that the broker is to act on.
	PublishEncoded func(ctx context.Context, x *Exchange, key string, properties, body []byte, flags message.Flags) error
	// BeginPublish is Exchange.Publish up to its wait for the store. If err is nil the
	// queues have the message, and wait returns once the store has it too.
	BeginPublish func(ctx context.Context, x *Exchange, key string, m Message) (wait func() error, err error)
	// Copy puts a delivery's message in a queue, with the exchange, key and properties that it
	// has. The broker acts on none of those, does not wait for memory, and must have no store.
	Copy func(Delivery, *Queue) error
	// Content returns a message as the broker holds it.
	Content func(Delivery) *message.Packed

	// Consume starts a consumer that has no Go channel, for Take.
	Consume func(q *Queue, prefetch int) (*Consumer, error)
	// Take waits for a consumer's next deliveries. It returns none once the consumer
	// has ended, and all that it had has been taken. If unlimited is true, the prefetch
	// follows the number of unacked deliveries, so that there is always room for more.
	Take func(c *Consumer, unlimited bool) []Taken[Delivery]
	// IsLost reports whether the broker has ended a consumer, or has taken back the
	// deliveries of one that was cancelled before.
	IsLost func(*Consumer) bool
	// WatchRestarts returns a test for whether the queue's broker is restarting now, or
	// has begun to since.
	WatchRestarts func(*Queue) (restarted func() bool)

	// CountDelayed returns how many messages a delaying exchange holds. Unless the context
	// ends, it leaves out any that a consumer has received before the call.
	CountDelayed func(context.Context, *Exchange) int

	// EnableBarrier makes an exchange count its publishes from now on. AwaitBarrier returns
	// once each of those that was routed before the call is in all its queues.
	EnableBarrier, AwaitBarrier func(*Exchange)
}

// Taken is a delivery that can be acked without its queue's lock, by marking it, until
// its consumer's next Take. The broker acks those that are marked before it counts
// them or takes them back, so nobody can tell the difference.
type Taken[Delivery any] struct {
	Delivery Delivery
	state    atomic.Uint32
}

const (
	unmarked = iota
	marked
	tooLate
)

// Mark reports false if the delivery must be acked in the ordinary way.
func (t *Taken[Delivery]) Mark() bool { return t.state.CompareAndSwap(unmarked, marked) }

// Collect reports whether the delivery has been marked. It cannot be from now on.
func (t *Taken[Delivery]) Collect() (isMarked bool) {
	if t.state.Load() == unmarked {
		t.state.CompareAndSwap(unmarked, tooLate)
	}
	return t.state.Load() == marked
}
