package warren

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/rabbit"
)

// ConnectOptions configure a connection. The zero value gives one on the default virtual
// host, with no user and no checks of permissions.
type ConnectOptions struct {
	VirtualHost string
	// Credentials log a user in, whose permissions are then checked.
	Credentials *Credentials
	// Label, Properties and Network tell the connection from others in a [Snapshot].
	Label      string
	Properties Table
	Network    Network
	// AckTimeout is the default [ConsumeOptions.AckTimeout] for all that its channels
	// deliver.
	AckTimeout time.Duration
	// OnBlocked is called when the connection's publishing starts to wait for memory,
	// with the reason, and when it stops, with "". While the broker is nearly full, it
	// counts as stopped only after half a second with no wait. It runs with no lock
	// held, one call at a time.
	OnBlocked func(reason string)

	ignoreLimits bool // for the management API
}

// Network describes how a client has reached the broker. It is zero for one in
// this process.
type Network struct {
	Protocol    string // such as "AMQP 0-9-1"
	Local, Peer string // addresses, as host:port where they have those
	TLS         bool
	Mechanism   string // of the login, such as "PLAIN"
	Heartbeat   time.Duration
	FrameMax    int
	ChannelMax  int
}

// Connection is one client's session with a virtual host. It owns channels and
// exclusive queues, and is safe for concurrent use. Only code that wants what a
// [Channel] offers needs one.
type Connection struct {
	vhost        *VirtualHost
	options      ConnectOptions
	properties   field.Table
	serial       uint64
	opened       time.Time
	user         string // or "", if trusted
	impersonates bool
	grant        atomic.Pointer[grant]
	gone         tombstone
	done         chan struct{}
	blocked      blockedState
	uncommitted  atomic.Int64 // the memory of its channels' transactions
	incoming     atomic.Int64 // what is reserved for messages that are still arriving
	notify       func()       // nil unless a server has attached itself

	mu         sync.Mutex // taken after a channel's
	channels   map[*Channel]struct{}
	lastNumber int
	queues     map[*Queue]struct{} // the exclusive ones
	pending    []*Channel
}

// Connect opens a connection. Options may be nil.
//
// It returns [ErrAccessRefused] for wrong credentials or a user with no
// permissions in the virtual host, and [ErrNotFound] if that does not exist.
func (b *Broker) Connect(options *ConnectOptions) (*Connection, error) {
	o := orZero(options)
	properties, err := field.Encode(o.Properties)
	if err != nil {
		return nil, invalid("invalid connection properties: %v", err)
	}
	if err := checkNotNegative("AckTimeout", o.AckTimeout); err != nil {
		return nil, err
	}
	c := &Connection{
		options: o, properties: properties, opened: time.Now(),
		done: make(chan struct{}),
	}
	c.options.Credentials, c.options.Properties = nil, nil
	if err := b.change(func() error { return b.admitLocked(c, o.Credentials) }); err != nil {
		return nil, err
	}
	c.vhost.announce(Event{Change: "connection opened"})
	return c, nil
}

func (b *Broker) admitLocked(c *Connection, credentials *Credentials) (err error) {
	var a *account
	if credentials != nil && credentials.trusted {
		a = &account{User: User{Name: credentials.User}, grants: map[string]*grant{cmp.Or(c.options.VirtualHost, DefaultVirtualHost): {}}}
	} else if credentials != nil {
		if a, err = b.authenticateLocked(*credentials); err != nil {
			return err
		}
	}
	if c.vhost, err = b.VirtualHost(cmp.Or(c.options.VirtualHost, DefaultVirtualHost)); err != nil {
		return err
	}
	if a != nil {
		g := a.grants[c.vhost.name]
		if g == nil {
			return refusal(rabbit.NotAllowed, ErrAccessRefused, "access to vhost '%s' refused for user '%s'", c.vhost.name, a.Name)
		}
		c.user, c.impersonates = a.Name, slices.Contains(a.Tags, impersonator)
		c.grant.Store(g)
	}
	if err := c.checkLimitsLocked(); err != nil {
		return err
	}
	b.connected++
	c.serial = b.connected
	insert(&b.connections, c, struct{}{})
	insert(&c.vhost.connections, c, struct{}{})
	return nil
}

// Connections lists the open connections, oldest first.
func (b *Broker) Connections() []*Connection {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.connectionsLocked(func(*Connection) bool { return true })
}

func (b *Broker) connectionsLocked(wanted func(*Connection) bool) (list []*Connection) {
	for c := range b.connections {
		if wanted(c) {
			list = append(list, c)
		}
	}
	slices.SortFunc(list, func(a, b *Connection) int { return cmp.Compare(a.serial, b.serial) })
	return list
}

// Done returns a channel that is closed when the connection is.
func (c *Connection) Done() <-chan struct{} { return c.done }

// Err returns nil while the connection is open, and then an [ErrClosed] that says why it is not.
func (c *Connection) Err() error { return c.gone.err() }

// takePending appends to buffer the channels that have been listed since the last call.
func (c *Connection) takePending(buffer []*Channel) []*Channel {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ch := range c.pending {
		ch.listed.Store(false)
	}
	buffer = append(buffer, c.pending...)
	clear(c.pending)
	c.pending = c.pending[:0]
	return buffer
}

func (c *Connection) list(ch *Channel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !ch.listed.Swap(true) {
		ch.listedAt, c.pending = len(c.pending), append(c.pending, ch)
	}
	c.notify()
}

// adopt makes c, if it is not nil, the owner of a new exclusive queue.
func (c *Connection) adopt(q *Queue) error {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.gone.err(); err != nil {
		return err
	}
	insert(&c.queues, q, struct{}{})
	return nil
}

func (c *Connection) disown(q *Queue) {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.queues, q)
	}
}

// checkOwner refuses a queue that is exclusive to another connection.
func (c *Connection) checkOwner(q *Queue) error {
	if q.owner != nil && q.owner != c {
		return q.lockedError()
	}
	return nil
}

func (q *Queue) lockedError() error {
	return refusal(rabbit.ResourceLocked, ErrAccessRefused, "cannot obtain exclusive access to locked %s. It could be originally declared on "+
		"another connection or the exclusive property value does not match that of the original declaration.", q.resource())
}

var errConnectionClosed error = refusal(rabbit.ConnectionForced, ErrClosed, "the connection is closed")

// Close closes the connection's channels, which requeues what they hold, and
// deletes its exclusive queues. Closing again does nothing.
func (c *Connection) Close() error {
	closeConnections([]*Connection{c}, errConnectionClosed)
	return nil
}

// Kick is Close for an operator: the client is told the reason.
func (c *Connection) Kick(reason string) {
	closeConnections([]*Connection{c}, refusal(rabbit.ConnectionForced, ErrClosed, "%s", reason))
}

// closeConnections stops all their channels before any lets go of a message, so
// that none is handed to a channel which is about to close.
func closeConnections(connections []*Connection, cause error) {
	var remains closedChannels
	var queues []*Queue
	var closed []*Connection
	for _, c := range connections {
		c.mu.Lock()
		if c.gone.err() != nil {
			c.mu.Unlock()
			continue
		}
		c.gone.set(cause)
		close(c.done)
		channels := c.channelsLocked()
		queues = slices.AppendSeq(queues, maps.Keys(c.queues))
		c.mu.Unlock()
		closed = append(closed, c)
		for _, ch := range channels {
			ch.halt(cause, &remains)
		}
	}
	remains.release(cause)
	for _, q := range queues {
		q.drop(nil)
	}
	for _, c := range closed {
		c.blocked.stopAlarm()
		b := c.vhost.broker
		b.mu.Lock()
		delete(b.connections, c)
		delete(c.vhost.connections, c)
		b.mu.Unlock()
		c.vhost.announce(Event{Change: "connection closed"})
	}
}

func (c *Connection) channelsLocked() []*Channel {
	return slices.SortedFunc(maps.Keys(c.channels), func(a, b *Channel) int { return cmp.Compare(a.number, b.number) })
}
