// Package rabbitmq runs a [bus.Bus] on RabbitMQ, which needs no plugin:
//
//	events, err := bus.Open(&bus.Options{Transport: rabbitmq.New(url, nil)})
//
// Groups, parked events and delays are in quorum queues, and a publish returns when
// the broker has confirmed it. Publishing and consuming have a connection each, and
// both are made again, for as long as it takes, if they are lost. A publish that
// was in flight then is sent again, so an event can arrive twice.
package rabbitmq

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bus"
)

// New returns a transport to the broker at url. [bus.Open] connects, and fails
// if it cannot. The config may be nil. Its Recovery is ignored: the transport
// reconnects by itself.
func New(url string, config *amqp.Config) bus.Transport {
	t := &broker{url: url, opening: make(chan struct{}, 1), locks: map[string]chan struct{}{}}
	if config != nil {
		t.config = *config
	}
	t.config.Recovery = nil // it would ack a delivery on a channel other than its own
	t.stamps.sender = rand.Text()[:13]
	t.alive, t.stop = context.WithCancel(context.Background())
	t.consuming, t.publishing = t.newGuardedLink(), &link{transport: t}
	return t
}

// broker is the transport.
type broker struct {
	url     string
	config  amqp.Config
	logger  *slog.Logger
	alive   context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	// A broker short of memory stops reading a connection that publishes. Acks, which
	// would free some, must not be stuck behind that.
	consuming, publishing *link
	relay                 *relay
	replaced              sync.Map // of queue names: see declarePrivate
	fronts                sync.Map // by queue name: see glance.go
	glancing              atomic.Int32
	stamps                stamper

	opening   chan struct{} // held to use the next field; not a mutex, as opening one waits
	publisher *publisher

	mu      sync.Mutex
	private []*link                  // for private groups, which may need any number of channels
	locks   map[string]chan struct{} // those held here; each is closed on release
	closed  bool

	delayDeclared [delayQueues]atomic.Bool
}

func (t *broker) newGuardedLink() *link {
	return &link{transport: t, guard: "bus.connection." + rand.Text()}
}

func (t *broker) Open(logger *slog.Logger) error {
	t.logger = logger
	err := t.consuming.dial()
	if err == nil {
		err = t.publishing.dial()
	}
	if err != nil {
		return errors.Join(err, t.Close())
	}
	t.relay = t.startRelay()
	return nil
}

func (t *broker) Close() error {
	t.awaitGlances()
	t.mu.Lock()
	t.closed = true
	links := append([]*link{t.publishing, t.consuming}, t.private...)
	t.mu.Unlock()
	t.stop()
	for _, l := range links {
		l.close()
	}
	t.running.Wait()
	return nil
}

// spawn runs f on a goroutine that Close waits for, unless it is too late.
func (t *broker) spawn(f func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.running.Go(f)
	}
	return !t.closed
}

func (t *broker) Durable() bool { return true }

// Crowded bounds the copies in this process. The broker keeps its own on disk.
func (t *broker) Crowded(held int64) bool { return held > 256<<20 }
