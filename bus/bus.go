// Package bus is an event bus with typed events, workers, retries and calls, for
// programs that do not want to know about AMQP.
//
//	var OrderPaid = bus.Topic[Order]("order.paid")
//
//	events := bus.New()
//	sub, err := OrderPaid.Subscribe(events, "billing", charge, nil)
//	err = OrderPaid.Publish(ctx, events, order)
//
// Every named group gets every event that it has subscribed to, and the members
// of a group share them. A handler that returns nil is done with the event. One
// that fails is tried again. After the last attempt the event is parked: it waits
// in a queue of its own, to be looked at and replayed. Delivery is at least once.
//
// By default the bus runs on a broker inside the process. With the transport in
// package [github.com/warren/warren/bus/rabbitmq], the same code runs on
// RabbitMQ.
package bus

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

var (
	// ErrClosed means that the bus has been shut down, or is shutting down.
	ErrClosed = errors.New("bus: closed")
	// ErrInvalid means that a name, an option, a type or an event cannot be used.
	ErrInvalid = warren.ErrInvalid
	// ErrNotFound means that there is no such group.
	ErrNotFound = warren.ErrNotFound
	// ErrNoServer means that nobody serves a [Method].
	ErrNoServer = errors.New("nobody serves the method")
	// ErrInterrupted means that a connection was lost during a call. The handler may or
	// may not have run.
	ErrInterrupted = errors.New("a connection was lost, and the request may have been handled")
	// ErrTooSlow means that a private subscription was ended, and its backlog dropped,
	// because it had fallen too far behind.
	ErrTooSlow = errors.New("bus: the subscriber is too slow")
	// ErrUnfinished means that Shutdown has left events that are only in memory.
	ErrUnfinished = errors.New("bus: shut down with events in memory")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// MaxDelay is the longest that an event can be delayed, or wait for a retry.
const MaxDelay = 30 * 24 * time.Hour

// Transport carries the events of one bus. [Embedded] and package rabbitmq provide
// them; its methods are not for others to call or implement.
type Transport = transport.Transport

// Options configure a bus. The zero value gives the defaults.
type Options struct {
	// Transport carries the events. The default is a broker of the bus's own.
	Transport Transport
	// Codec encodes all values except []byte. The default is [JSON].
	Codec Codec
	// PublishMiddleware wraps each publish and call, and HandleMiddleware each
	// attempt to handle one. The first is the outermost.
	PublishMiddleware, HandleMiddleware []Middleware
	// Topics give some topics or methods a codec or middleware of their own. The first
	// that matches counts.
	Topics []TopicOptions
	// History, if it is set, retains some topics for groups that start later.
	History *History
	// ParkLimit is the most events that a group has parked. The default is 10,000.
	// At the limit nothing is dropped: one more stays where it is until there is
	// room, and that is logged.
	ParkLimit int
	// Logger is told about failed and parked events, and trouble with the transport.
	// The default is [slog.Default].
	Logger *slog.Logger
}

// Bus carries events from publishers to subscribers. It is safe for concurrent
// use, also from its own handlers.
type Bus struct {
	options     Options
	transport   Transport
	inProcess   bool // the transport is Embedded
	clock       quickClock
	idPrefix    string
	maxBodySize int // of an embedded broker
	inboxName   string
	topics      topicTable
	inbox       inbox
	monitor     monitor
	outbox      outboxReports
	// alone is held while handling an event that may have killed a process.
	alone chan struct{}

	// Handlers' contexts come from handling, which ends at the deadline of
	// Shutdown. What is to be done about their results has until alive ends.
	handling, alive       context.Context
	interrupt, disconnect context.CancelFunc
	running               sync.WaitGroup
	draining              atomic.Bool
	lastAttempts          atomic.Bool  // Shutdown waits for no more retries
	wiring                atomic.Int32 // the calls of Wire that are running or have failed

	// Publishers and handlers each write to cache lines of their own.
	_                             [64]byte
	sequence, published, unrouted atomic.Uint64
	publishing                    atomic.Int64 // the publishes under way
	_                             [64]byte
	handled, retried, parked      atomic.Uint64
	privateBytes                  atomic.Int64 // that private groups hold
	makingRoom                    atomic.Bool  // one of them is being ended for that

	changing chan struct{} // held to change who is subscribed; not a mutex, as that waits for the transport
	mu       sync.Mutex
	groups   map[string]*group
	known    map[string]bool          // the groups whose events Shutdown counts
	serving  map[string][]*group      // by method
	retries  map[string]uint64        // by named group
	private  []string                 // groups that Shutdown has ended, and is to delete
	servers  map[string]*Subscription // by method, those that Shutdown has closed
	stopped  bool
}

// New returns a bus inside the process, with the default options.
func New() *Bus {
	b, err := Open(nil)
	if err != nil {
		panic(err) // a new broker refuses nothing that the default transport asks
	}
	return b
}

// Open returns a bus with the given options, which may be nil. It fails if the
// transport cannot be opened. The caller must call [Bus.Shutdown].
func Open(options *Options) (*Bus, error) {
	o := orZero(options)
	if o.ParkLimit < 0 {
		return nil, invalid("ParkLimit is negative: %d", o.ParkLimit)
	}
	for _, topic := range o.Topics {
		if err := checkPattern(topic.Pattern); err != nil {
			return nil, fmt.Errorf("bus: Options.Topics: %w", err)
		}
	}
	if o.History != nil {
		if err := o.History.check(); err != nil {
			return nil, err
		}
	}
	o.ParkLimit = cmp.Or(o.ParkLimit, 10_000)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.Codec == nil {
		o.Codec = JSON{}
	}
	if o.Transport == nil {
		o.Transport = Embedded(nil)
	}
	if err := o.Transport.Open(o.Logger); err != nil {
		return nil, fmt.Errorf("bus: cannot open the transport: %w", err)
	}
	b := &Bus{
		options: o, transport: o.Transport, idPrefix: rand.Text()[:13] + "-",
		alone: make(chan struct{}, 1), changing: make(chan struct{}, 1), groups: map[string]*group{}, known: map[string]bool{},
		retries: map[string]uint64{}, serving: map[string][]*group{},
	}
	_, b.inProcess = o.Transport.(*embedded)
	b.inboxName = "bus.replies." + b.idPrefix
	if b.inProcess {
		b.maxBodySize = b.Broker().Options().MaxBodySize
	}
	compactLimit := 0
	if !b.transport.Durable() {
		compactLimit = b.maxBodySize
	}
	b.topics = newTopicTable(&o, compactLimit)
	b.alive, b.disconnect = context.WithCancel(context.Background())
	b.handling, b.interrupt = context.WithCancel(b.alive)
	if err := b.openHistory(); err != nil {
		b.disconnect()
		return nil, errors.Join(err, b.transport.Close())
	}
	return b, nil
}

// Broker returns the broker in this process that the bus runs on, for package admin
// or amqpserver. It returns nil on RabbitMQ. The default one closes at Shutdown.
func (b *Bus) Broker() *warren.Broker {
	if t, ok := b.transport.(*embedded); ok {
		return t.broker
	}
	return nil
}

const longestID = 32

// newID is unique among all buses: the prefix has 65 random bits.
func (b *Bus) newID() string {
	var id [longestID]byte
	return string(b.appendID(id[:0]))
}

func (b *Bus) appendID(dst []byte) []byte {
	return strconv.AppendUint(append(dst, b.idPrefix...), b.sequence.Add(1), 32)
}

// Stats count what one bus has done.
type Stats struct {
	Published uint64
	Unrouted  uint64 // published with no delay while nobody had subscribed
	Handled   uint64
	Retried   uint64
	Parked    uint64
}

// Stats returns the counts so far.
func (b *Bus) Stats() Stats {
	return Stats{b.published.Load(), b.unrouted.Load(), b.handled.Load(), b.retried.Load(), b.parked.Load()}
}

func orZero[T any](options *T) (value T) {
	if options != nil {
		value = *options
	}
	return value
}
