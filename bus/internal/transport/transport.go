// Package transport is what a bus needs of a broker: queues, locks and delays.
// Retries, parking and calls are built on top, once for all transports.
package transport

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/warren/warren"
)

// Transport serves one bus, and is safe for concurrent use.
//
// One that loses its connection makes a new one, and a method waits for that
// until its context ends. A missing queue is [warren.ErrNotFound].
type Transport interface {
	// Open is called first, and Close last.
	Open(*slog.Logger) error
	Close() error
	// Durable reports whether queued events outlive the process.
	Durable() bool

	// Declare makes sure of a queue, and adds its patterns to those that it has.
	Declare(context.Context, Queue) error
	// Unbind takes a pattern off a [Group] queue.
	Unbind(ctx context.Context, queue, pattern string) error
	// Delete returns nil if the queue does not exist.
	Delete(context.Context, Queue) error
	// List returns all [Group] queues or all [Aside] queues, whoever declared them.
	List(context.Context, Kind) ([]Queue, error)

	Inspect(ctx context.Context, queue string) (State, error)
	// Oldest returns the Time of the first ready message. It returns the zero time
	// if there is none, or if looking could disturb a consumer's order.
	Oldest(ctx context.Context, queue string) (time.Time, error)
	// CountDelayed returns how many wait for Publish's and Send's delays. A
	// transport that cannot tell them apart counts all as the first. A durable
	// one is asked only when its bus has stopped.
	CountDelayed(context.Context) (published, sent int, err error)
	// Crowded reports whether private groups that hold this many bytes unsettled
	// are about to get in the way of others.
	Crowded(held int64) bool

	// Publish gives m to every queue with a pattern that matches key, and Send to
	// one queue. They return once m is safe, and honour m.Delay, which Send has only
	// for a queue with patterns. Without one, reaching no queue is
	// [warren.ErrUnroutable]. The context bounds waiting for trouble to pass, so one
	// that has ended does not stop a message.
	Publish(ctx context.Context, key string, m Message) error
	Send(ctx context.Context, queue string, m Message) error
	// Broadcast gives m to every [Inbox] queue.
	Broadcast(ctx context.Context, m Message) error

	// Consume returns a consumer that has not started.
	Consume(context.Context, Queue) (Consumer, error)
	// Browse shows visit the ready messages, in order, while it returns true. Those
	// that it does not ack keep their places. The caller holds the queue's lock.
	Browse(ctx context.Context, queue string, visit func(Delivery) bool) error

	// Retain makes sure of the [HistoryQueue], and adds to its patterns. It fails if
	// the queue has other limits.
	Retain(context.Context, Retention) error
	// AwaitRouted returns once the events that were routed before the call, from any
	// bus and after any delay, are in all their queues.
	AwaitRouted(context.Context) error
	// HistoryEnd returns an offset that is past all that the history has now.
	HistoryEnd(context.Context) (int64, error)
	// ReadHistory shows visit the messages that arrived at that time or later, and perhaps
	// earlier ones. They are not for it to settle. It must return false by the time that it
	// sees an offset that is not below an earlier HistoryEnd.
	ReadHistory(ctx context.Context, from time.Time, visit func(d Delivery, offset int64) bool) error
	// SendAll is Send for many events, in order, with no wait for memory. After an
	// error, any of them may have arrived.
	SendAll(ctx context.Context, queue string, messages []Message) error

	// Lock waits until no other caller, in any process, holds the name.
	Lock(ctx context.Context, name string) (Lock, error)
}

// HistoryQueue is the stream that retains events.
const HistoryQueue = "bus.history"

// MarkType is the Type of a message that a reader of the history puts there, so that
// it comes to an offset past its end even if no event does.
const MarkType = "bus-mark"

// Retention describes the [HistoryQueue]. A limit of zero is the transport's default.
type Retention struct {
	Patterns []string
	MaxAge   time.Duration
	MaxBytes int
}

// Arguments returns those of the stream. Unlike a limit in warren.QueueOptions, they
// count the whole of each message, however small its body.
func (r Retention) Arguments() warren.Table {
	// A stream drops whole segments, which by default have 500 MB.
	const segments, smallestSegment, largestSegment = 8, 16 << 10, 16 << 20
	arguments := warren.Table{"x-queue-type": "stream", "x-stream-max-segment-size-bytes": int64(largestSegment)}
	if r.MaxAge > 0 {
		arguments["x-max-age"] = fmt.Sprintf("%ds", r.MaxAge/time.Second)
	}
	if r.MaxBytes > 0 {
		arguments["x-max-length-bytes"] = int64(r.MaxBytes)
		arguments["x-stream-max-segment-size-bytes"] = int64(min(max(r.MaxBytes/segments, smallestSegment), largestSegment))
	}
	return arguments
}

// Queue describes a queue.
type Queue struct {
	Name string
	Kind Kind
	// Patterns select the events for a Group or Private queue. An Aside queue has
	// one, which only says what is sent to it.
	Patterns []string
	// DeadLetters names the queue for what the broker itself would drop.
	DeadLetters string
}

// Kind is what a [Queue] is for.
type Kind int

// The first three last until they are deleted.
const (
	Group    Kind = iota // a named group's events
	Aside                // a group's events of one topic, for which a member had no handler
	Parked               // a named group's parked events, or its note of where to start
	Private              // lasts about as long as the process that declared it
	Inbox                // gets broadcasts, and may go with the connection
	Method               // lasts until its last consumer goes
	Attempts             // outlives a crash, and expires after AttemptsExpiry
)

// Lasting reports whether queues of the kind last until they are deleted.
func (k Kind) Lasting() bool { return k <= Parked }

// AttemptsExpiry is how long an unused [Attempts] queue is kept.
const AttemptsExpiry = 7 * 24 * time.Hour

// State is a queue at one moment.
type State struct {
	Ready     int
	Unacked   int // zero if the transport cannot see them
	Consumers int
}

// Message is an event, a request, a reply or a notice.
type Message struct {
	ID, ContentType, Type  string
	CorrelationID, ReplyTo string
	Headers                warren.Table
	Body                   []byte
	Time                   time.Time // kept in whole seconds

	// The rest are for sending only.
	Delay      time.Duration
	Origin     Origin
	Compact    bool // the body is a form of package compact, which only the embedded transport takes
	Transient  bool // it need not survive a restart of the broker
	AtMostOnce bool // if it is not known to have arrived, that is an error
	// Original, if it is set, is sent as it is, with its own routing key. Only SendAll of the
	// embedded transport takes one, and only without a store.
	Original Delivery
}

// Origin says whether waiting for memory could keep that memory from being freed.
type Origin uint8

// The origins.
const (
	Outside     Origin = iota // it may wait
	FollowUp                  // from a handler, whose own event is freed only afterwards
	Replacement               // it takes the place of a message that is acked next
)

// Unlimited is the prefetch that takes all that there is.
const Unlimited = math.MaxInt

// Consumer is a stream of deliveries that can be stopped and started again, to
// change its prefetch, while its deliveries stay unsettled and in order.
type Consumer interface {
	// Start starts the stream. Deliveries from earlier streams may or may not
	// count towards prefetch.
	Start(ctx context.Context, prefetch int) error
	// Next waits for a delivery. It reports false once the stream is cancelled or
	// lost. What had come by then is returned first, or in the next stream.
	Next() (Delivery, bool)
	// Cancel stops a stream that has started. It does not wait.
	Cancel()
	// Finish is called after the last stream's end. It puts the given deliveries
	// back, with any that were not returned, and keeps their order if they are all. The others can still be settled.
	Finish(unhandled []Delivery)
}

// Delivery is a message from a queue. Settling one whose connection has been
// lost fails, and touches no other.
type Delivery interface {
	RoutingKey() string
	// Body returns a copy, and BodySize its length.
	Body() []byte
	BodySize() int
	Header(name string) (value any, ok bool)
	Headers() warren.Table
	Message() Message
	// Redelivered reports whether a consumer may have had it before.
	Redelivered() bool
	Ack() error
	Nack() error
}

// Compacted is a [Delivery] whose body may be held in the form of package compact.
// Its other methods give the JSON.
type Compacted interface {
	// CompactBody returns the form, or "".
	CompactBody() string
	// Envelope saves the JSON that Message would make.
	Envelope() Envelope
}

// Envelope is the part of a [Message] that takes a reply to its caller.
type Envelope struct{ Type, CorrelationID, ReplyTo string }

// EnvelopeOf returns the envelope of any delivery.
func EnvelopeOf(d Delivery) Envelope {
	if c, ok := d.(Compacted); ok {
		return c.Envelope()
	}
	m := d.Message()
	return Envelope{m.Type, m.CorrelationID, m.ReplyTo}
}

// Lock is held until it is released, or the connection that consumers use is lost.
type Lock interface {
	Held() bool
	Release()
}
