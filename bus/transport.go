package bus

import (
	"context"
	"log/slog"
	"time"

	"github.com/warren/warren"
)

// MaxDelay is the longest that an event can be delayed, or wait for a retry.
const MaxDelay = 30 * 24 * time.Hour

// Transport is queues, as a bus needs them. Retries, parking and calls are built
// on top. It must be safe for concurrent use, and serves one bus.
//
// A transport that loses its connection makes a new one: a method waits for that
// until its context ends. A missing queue is [warren.ErrNotFound].
type Transport interface {
	// Open is called first, and Close last.
	Open(*slog.Logger) error
	Close() error
	// Durable reports whether queued events outlive the process.
	Durable() bool

	// Declare makes sure of a queue, and adds its patterns to those that it has.
	Declare(context.Context, Queue) error
	// Delete is content if there is no such queue.
	Delete(ctx context.Context, queue string) error
	// Count returns how many messages are in a queue, with the unsettled ones if
	// the transport can see them.
	Count(ctx context.Context, queue string) (int, error)
	// CountDelayed returns how many wait for Publish's and Send's delays. A
	// transport that cannot tell them apart counts all as the first.
	CountDelayed(context.Context) (published, sent int, err error)

	// Publish gives m to every queue with a pattern that matches key, and Send to
	// one queue. They return once m is safe, and honour m.Delay, which Send has only
	// for a queue with patterns. Without one, reaching no queue is [warren.ErrUnroutable].
	Publish(ctx context.Context, key string, m warren.Message) error
	Send(ctx context.Context, queue string, m warren.Message) error

	Consume(ctx context.Context, queue string, prefetch int) (Consumer, error)
	// Browse shows visit the messages that are in a queue, in order, while it
	// returns true. Those that it does not ack keep their places.
	Browse(ctx context.Context, queue string, visit func(Delivery) bool) error
}

// Queue describes one of a [Transport]'s queues.
type Queue struct {
	Name     string
	Patterns []string
	Lifetime Lifetime
}

// Lifetime is how long a [Queue] lasts, if it is not deleted.
type Lifetime int

// The lifetimes.
const (
	Lasting       Lifetime = iota // for ever
	Private                       // about as long as the process that declared it
	WhileConsumed                 // until its last consumer goes
)

// Consumer is a stream of a [Transport]'s deliveries.
type Consumer interface {
	// Next waits for a delivery. It reports false once the consumer is cancelled or
	// lost, and all that had come has been returned.
	Next() (Delivery, bool)
	// Cancel stops the stream. It does not wait.
	Cancel()
	// Finish is called after the stream's end. It puts the given deliveries back in
	// their places before it returns. The others can still be settled.
	Finish(unhandled []Delivery)
}

// Delivery is a message from a [Transport]. Settling one whose connection has
// been lost must fail, and touch no other.
type Delivery interface {
	RoutingKey() string
	Body() []byte
	Header(name string) (value any, ok bool)
	Message() warren.Message
	Ack() error
	Nack() error
}
