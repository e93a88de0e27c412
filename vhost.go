package warren

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/warren/warren/internal/index"
	"github.com/warren/warren/internal/queuetype"
	"github.com/warren/warren/internal/rabbit"
)

// DefaultVirtualHost is the name of the virtual host that a new broker has.
const DefaultVirtualHost = "/"

// VirtualHostOptions configure a virtual host.
type VirtualHostOptions struct {
	Description string
	// DefaultQueueType is the type of queues that are declared without one and
	// have the flags that it needs.
	DefaultQueueType QueueType
	// Tags are labels for whoever manages the broker.
	Tags []string
}

func (o VirtualHostOptions) clone() VirtualHostOptions {
	o.Tags = slices.Clone(o.Tags)
	return o
}

// VirtualHost is an isolated namespace of exchanges, queues and policies. It is
// safe for concurrent use. Once it is deleted, its methods give [ErrNotFound].
type VirtualHost struct {
	broker          *Broker
	name            string
	defaultExchange *Exchange
	storedAs        recordID

	// Broker.mu guards these, which spare a search of the whole broker.
	users       map[*account]struct{} // with permissions here
	connections map[*Connection]struct{}
	topics      map[string]topicGrants // by user
	tracer      *Observer              // or nil

	limits Limits // changed under both locks

	// mu orders all changes of topology. Routing reads the two maps, and the
	// exchanges' routers, without it.
	mu        sync.Mutex
	exchanges index.Map[Exchange]
	queues    index.Map[Queue]
	options   VirtualHostOptions
	policies  policySet
	deferred  workList // for runDeferredWork
	gone      tombstone

	totals totals
}

var predeclared = [...]struct {
	name     string
	kind     ExchangeType
	internal bool
}{
	{"", Direct, false},
	{"amq.direct", Direct, false},
	{"amq.fanout", Fanout, false},
	{"amq.topic", Topic, false},
	{"amq.headers", Headers, false},
	{"amq.match", Headers, false},
	{traceExchange, Topic, true},
}

func newVirtualHost(b *Broker, name string, options VirtualHostOptions) *VirtualHost {
	v := &VirtualHost{broker: b, name: name, options: options}
	for _, p := range predeclared {
		spec := exchangeSpec{kind: p.kind, durable: true, internal: p.internal}
		router, _ := exchangeTypes[p.kind](spec) // only arguments can make it fail
		v.exchanges.Set(p.name, newExchange(v, p.name, spec, router))
	}
	v.defaultExchange = v.exchanges.Get("")
	v.defaultExchange.router = defaultRouter{vhost: v}
	return v
}

// DeclareVirtualHost creates a virtual host. If it exists, options that are not
// nil replace the ones that it has.
//
// It returns [ErrInvalid] for an empty name or an unknown queue type.
func (b *Broker) DeclareVirtualHost(name string, options *VirtualHostOptions) (_ *VirtualHost, err error) {
	defer b.journal.AwaitDefinitions(&err)
	o := orZero(options).clone()
	if err := checkRequiredName("virtual host name", name); err != nil {
		return nil, err
	}
	if t := string(o.DefaultQueueType); t != "" && queuetype.Named(t).Name != t {
		return nil, invalid("invalid default queue type for vhost '%s': unsupported queue type '%s'", name, t)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed.Load() {
		return nil, errBrokerClosed
	}
	v := b.vhosts.Get(name)
	if v == nil {
		v = newVirtualHost(b, name, o)
		b.save(&v.storedAs, v)
		b.vhosts.Set(name, v)
		v.announce(Event{Change: "virtual host declared"})
	} else if options != nil {
		v.mu.Lock()
		v.options = o
		b.save(&v.storedAs, v)
		v.mu.Unlock()
	}
	return v, nil
}

func checkRequiredName(what, name string) error {
	if name == "" {
		return invalid("the %s is empty", what)
	}
	return checkName(what, name)
}

// VirtualHost looks a virtual host up, and returns [ErrNotFound] if there is none.
func (b *Broker) VirtualHost(name string) (*VirtualHost, error) {
	if b.closed.Load() {
		return nil, errBrokerClosed
	}
	if v := b.vhosts.Get(name); v != nil {
		return v, nil
	}
	return nil, vhostNotFound(name)
}

func vhostNotFound(name string) error {
	return refusal(rabbit.NotAllowed, ErrNotFound, "vhost %s not found", name)
}

// VirtualHosts lists the virtual hosts by name.
func (b *Broker) VirtualHosts() []*VirtualHost { return sortedByName(b.vhosts.All()) }

// Name returns the virtual host's name.
func (v *VirtualHost) Name() string { return v.name }

// Exchange looks an exchange up, and returns [ErrNotFound] if there is none.
// The default exchange, which routes to the queue that the key names, is "".
func (v *VirtualHost) Exchange(name string) (*Exchange, error) {
	if x := v.exchanges.Get(name); x != nil {
		return x, nil
	}
	return nil, v.missing(v.exchangeNamed(name))
}

// Queue looks a queue up, and returns [ErrNotFound] if there is none.
func (v *VirtualHost) Queue(name string) (*Queue, error) {
	if q := v.queues.Get(name); q != nil && !q.forReplies {
		return q, nil
	}
	return nil, v.missing(v.queueNamed(name))
}

func (v *VirtualHost) missing(r resource) error {
	return cmp.Or(v.gone.err(), checkName(r.kind+" name", r.name), notFound(r))
}

func (v *VirtualHost) exchangeNamed(name string) resource { return resource{"exchange", name, v.name} }
func (v *VirtualHost) queueNamed(name string) resource    { return resource{"queue", name, v.name} }

// Exchanges lists the exchanges by name, the predeclared ones included.
func (v *VirtualHost) Exchanges() []*Exchange { return sortedByName(v.exchanges.All()) }

// Queues lists the queues by name.
func (v *VirtualHost) Queues() []*Queue {
	return slices.DeleteFunc(sortedByName(v.queues.All()), func(q *Queue) bool { return q.forReplies })
}

func sortedByName[T interface{ Name() string }](all iter.Seq[T]) []T {
	return slices.SortedFunc(all, func(a, b T) int { return cmp.Compare(a.Name(), b.Name()) })
}

// Delete removes the virtual host with all that is in it and the permissions
// for it, and closes its connections.
func (v *VirtualHost) Delete() (err error) {
	b := v.broker
	defer b.journal.AwaitDefinitions(&err)
	b.mu.Lock()
	if current, _ := b.VirtualHost(v.name); current != v {
		b.mu.Unlock()
		return cmp.Or(v.gone.err(), vhostNotFound(v.name))
	}
	b.vhosts.Delete(v.name)
	b.journal.DeleteDefinition(v.storedAs)
	for a := range v.users {
		b.revokeLocked(a, v)
	}
	for user := range v.topics {
		v.forgetTopicsLocked(user)
	}
	v.stopTracingLocked()
	inside := slices.SortedFunc(maps.Keys(v.connections), func(x, y *Connection) int { return cmp.Compare(x.serial, y.serial) })
	b.mu.Unlock()

	closeConnections(inside, refusal(rabbit.ConnectionForced, ErrClosed, "vhost '%s' is deleted", v.name))
	v.shut(vhostNotFound(v.name), ReasonQueueDeleted)
	v.announce(Event{Change: "virtual host deleted"})
	return nil
}

// shut ends everything in the virtual host. Its handles then give cause.
func (v *VirtualHost) shut(cause error, reason Reason) {
	defer v.runDeferredWork()
	v.mu.Lock()
	defer v.mu.Unlock()
	v.gone.set(cause)
	j := v.broker.journal
	for _, p := range v.policies.byID {
		j.DeleteDefinition(p.storedAs)
	}
	for x := range v.exchanges.All() {
		j.DeleteDefinition(x.storedAs)
		for _, b := range x.outgoing {
			j.DeleteDefinition(b.storedAs)
		}
		x.shut(cause, reason)
		v.exchanges.Delete(x.name)
	}
	for q := range v.queues.All() {
		j.DeleteDefinition(q.storedAs)
		q.lockBothEnds()
		q.shutLocked(cause, reason)
		q.unlockInto(&v.deferred)
		v.queues.Delete(q.name)
		v.broker.totals.traffic.queuesDeleted.Add(1)
	}
}

// endReason returns why messages can go nowhere in v, or 0 if it is open.
func (v *VirtualHost) endReason() Reason {
	switch {
	case v.broker.closed.Load():
		return ReasonBrokerClosed
	case v.gone.err() != nil:
		return ReasonQueueDeleted
	}
	return 0
}
