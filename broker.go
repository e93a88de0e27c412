package warren

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/index"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/memory"
	"github.com/warren/warren/internal/rabbit"
)

// Unlimited lifts a limit that has a default: a prefetch, or the broker's memory.
const Unlimited = math.MaxInt

const largestBody = 512 << 20

// Options configure a broker. The zero value gives the defaults.
type Options struct {
	// MemoryLimit is the most bytes of messages that the broker holds, headers
	// and overhead included. The default is 512 MiB. With a Store, stored messages
	// leave memory, so a backlog may be larger.
	MemoryLimit int
	// PublishTimeout is how long a publish waits for room under MemoryLimit
	// before it gives [ErrMemoryLimit]. The default is 5 seconds.
	PublishTimeout time.Duration
	// MaxBodySize is the most bytes in one body. The default is 16 MiB and, as in
	// RabbitMQ, the most is 512 MiB.
	MaxBodySize int
	// Logger receives failed handlers and dropped messages. Nothing is logged in normal
	// running. The default is [slog.Default].
	Logger *slog.Logger
	// Store, if there is one, keeps all that would survive [Broker.Restart] for
	// the next broker that opens it. The broker closes it, even if Open fails.
	Store Store
	// DiskFreeLimit is the free space, in bytes, that the Store's disk must have for
	// publishers to go on. Below it they wait as they do at MemoryLimit. The default is
	// 50 MB, as in RabbitMQ.
	DiskFreeLimit int
	// Release is the release of RabbitMQ to follow: "4.2", the default, or "4.3".
	// Release 4.3 refuses more, such as a queue that a [Channel] declares as neither
	// durable nor exclusive. [Broker.DeclareQueue] can still declare one.
	Release string
	// RemoteGuest lets the user "guest" log in from other machines too, as
	// RabbitMQ's container image does.
	RemoteGuest bool
	// ExchangeTypes are exchange types of the program's own, by name. A broker
	// that opens a store needs those that its exchanges have.
	ExchangeTypes map[ExchangeType]Router
}

// Broker is a set of virtual hosts with their users. It is safe for concurrent
// use, and has no goroutine or timer running while it has nothing to do.
type Broker struct {
	options        Options
	release        *rabbit.Release
	clock          clock.Clock
	memory         *memory.Budget
	incoming       incomingMessages
	observers      observers
	faults         Faults
	journal        *journal.Journal // or nil
	pager          pager
	storedUnacked  storedUnacked
	diskAlarm      diskAlarm
	totals         totals
	workers        sync.WaitGroup
	moving         gate
	unretained     atomic.Int64 // the memory of the streams that have no retention
	closed         atomic.Bool
	draining       atomic.Int32 // calls of Drain
	restarts       restartCount
	stalledReaders stalledReaders
	done           chan struct{} // closed when Close begins
	stopped        chan struct{} // and when it ends

	mu          sync.Mutex
	vhosts      index.Map[VirtualHost] // read without mu
	users       map[string]*account
	parameters  map[string]*globalParameter
	connections map[*Connection]struct{}
	connected   uint64 // connections ever opened
}

// New returns a broker with the default options.
func New() *Broker { return newBroker(Options{}) }

// Open returns a broker with the given options, which may be nil.
//
// It returns [ErrInvalid] for an option that is out of range, and [ErrStore] if
// the store cannot be loaded.
func Open(options *Options) (*Broker, error) {
	o := orZero(options)
	b, err := newBroker(o), o.check()
	if err == nil && o.Store != nil {
		err = b.recover(o.Store)
	}
	if err != nil {
		if o.Store != nil {
			err = errors.Join(err, o.Store.Close())
		}
		return nil, err
	}
	return b, nil
}

func (o Options) check() error {
	if o.MaxBodySize > largestBody {
		return invalid("option MaxBodySize is %d, over the limit of %d", o.MaxBodySize, largestBody)
	}
	return cmp.Or(
		checkRelease(o.Release),
		checkNotNegative("MemoryLimit", o.MemoryLimit),
		checkNotNegative("DiskFreeLimit", o.DiskFreeLimit),
		checkNotNegative("PublishTimeout", o.PublishTimeout),
		checkNotNegative("MaxBodySize", o.MaxBodySize),
		checkRouters(o.ExchangeTypes),
	)
}

func newBroker(o Options) *Broker {
	o.MemoryLimit = cmp.Or(o.MemoryLimit, 512<<20)
	o.DiskFreeLimit = cmp.Or(o.DiskFreeLimit, defaultDiskFreeLimit)
	o.PublishTimeout = cmp.Or(o.PublishTimeout, 5*time.Second)
	o.MaxBodySize = cmp.Or(o.MaxBodySize, 16<<20)
	o.ExchangeTypes = maps.Clone(o.ExchangeTypes)
	b := &Broker{options: o, clock: clock.New(), done: make(chan struct{})}
	b.release = cmp.Or(rabbit.ReleaseNamed(o.Release), rabbit.Default)
	b.options.Release = b.release.Name
	b.faults.broker = b
	b.memory, b.stopped = memory.NewBudget(int64(o.MemoryLimit)), make(chan struct{})
	if o.MemoryLimit == Unlimited {
		b.memory = memory.NewBudget(math.MaxInt64)
	}
	b.memory.WhenLow = b.serveHeldBack
	b.vhosts.Set(DefaultVirtualHost, newVirtualHost(b, DefaultVirtualHost, VirtualHostOptions{}))
	b.users = map[string]*account{guest: newGuest(b.vhosts.Get(DefaultVirtualHost))}
	return b
}

// Options returns the options in force, with the defaults filled in.
func (b *Broker) Options() Options {
	o := b.options
	o.Logger = b.logger()
	o.ExchangeTypes = maps.Clone(o.ExchangeTypes)
	return o
}

// DeclareExchange is [VirtualHost.DeclareExchange] on the default virtual host.
func (b *Broker) DeclareExchange(name string, kind ExchangeType, options *ExchangeOptions) (*Exchange, error) {
	v, err := b.VirtualHost(DefaultVirtualHost)
	if err != nil {
		return nil, err
	}
	return v.DeclareExchange(name, kind, options)
}

// DeclareQueue is [VirtualHost.DeclareQueue] on the default virtual host.
func (b *Broker) DeclareQueue(name string, options *QueueOptions) (*Queue, error) {
	v, err := b.VirtualHost(DefaultVirtualHost)
	if err != nil {
		return nil, err
	}
	return v.DeclareQueue(name, options)
}

// Exchange is [VirtualHost.Exchange] on the default virtual host.
func (b *Broker) Exchange(name string) (*Exchange, error) {
	v, err := b.VirtualHost(DefaultVirtualHost)
	if err != nil {
		return nil, err
	}
	return v.Exchange(name)
}

// Queue is [VirtualHost.Queue] on the default virtual host.
func (b *Broker) Queue(name string) (*Queue, error) {
	v, err := b.VirtualHost(DefaultVirtualHost)
	if err != nil {
		return nil, err
	}
	return v.Queue(name)
}

// Close ends every connection and consumer, wakes blocked callers with
// [ErrClosed], and drops the messages that remain and are not stored, logging
// how many. It does not wait for consumers: call [Broker.Drain] first for that.
// A further call waits for the first to finish.
//
// It returns [ErrStore] if the last changes could not be written.
func (b *Broker) Close() (err error) {
	b.mu.Lock()
	again := b.closed.Swap(true)
	b.mu.Unlock()
	if again {
		<-b.stopped
		return nil
	}
	close(b.done)
	closeConnections(b.Connections(), errShutdown)
	losing := b.unstoredBacklogs()
	if b.journal != nil {
		for q := range b.queues {
			q.evict(errBrokerClosed) // so that the store has the last word on what they held
		}
		b.moving.close()
		err = b.journal.Close()
		b.diskAlarm.stop()
	}
	for v := range b.vhosts.All() {
		v.shut(errBrokerClosed, ReasonBrokerClosed)
	}
	b.stalledReaders.check()
	b.workers.Wait()
	b.observers.closeAll()
	close(b.stopped)
	if dropped := b.totals.discarded[ReasonBrokerClosed].Load(); dropped > 0 {
		text := "warren: broker closed with messages still in it"
		if b.journal != nil {
			text += "; its store keeps only persistent messages in Durable queues"
		}
		details := []any{"dropped", dropped}
		if len(losing) > 0 {
			details = append(details, "unstored_queues", losing)
		}
		b.logger().Warn(text, details...)
	}
	return err
}

// unstoredBacklogs names the first few queues that have messages and are not stored.
func (b *Broker) unstoredBacklogs() (names []string) {
	const most = 10
	for q := range b.queues {
		if stats := q.Stats(); q.storedAs == 0 && stats.Ready+stats.Unacked > 0 {
			names = append(names, q.name)
		}
	}
	slices.Sort(names)
	return names[:min(len(names), most)]
}

var (
	errBrokerClosed error = refusal(rabbit.ConnectionForced, ErrClosed, "the broker is closed")
	errShutdown     error = refusal(rabbit.ConnectionForced, ErrClosed, shutdownText)
)

const shutdownText = "broker forced connection closure with reason 'shutdown'"

// queues yields every queue of every virtual host. It takes no lock.
func (b *Broker) queues(yield func(*Queue) bool) {
	for v := range b.vhosts.All() {
		for q := range v.queues.All() {
			if !yield(q) {
				return
			}
		}
	}
}

func (b *Broker) now() clock.Instant { return b.clock.Now() }

func (b *Broker) logger() *slog.Logger { return cmp.Or(b.options.Logger, slog.Default()) }

func orZero[T any](options *T) (value T) {
	if options != nil {
		value = *options
	}
	return value
}

func checkNotNegative[T int | time.Duration](option string, value T) error {
	if value < 0 {
		return invalid("option %s is negative: %v", option, value)
	}
	return nil
}

// gate lets Close wait for the messages that are moving from one queue to another,
// so that the store hears of each both as added and as removed.
type gate struct {
	mu      sync.Mutex
	inside  int
	closed  bool
	emptied chan struct{}
}

// enter reports false if the gate is closed.
func (g *gate) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.inside++
	}
	return !g.closed
}

func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inside--
	if g.inside == 0 {
		wake(&g.emptied)
	}
}

// close waits for all who have entered to leave.
func (g *gate) close() {
	g.mu.Lock()
	g.closed = true
	inside, emptied := g.inside, await(&g.emptied)
	g.mu.Unlock()
	if inside > 0 {
		<-emptied
	}
}
