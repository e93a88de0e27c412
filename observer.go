package warren

import (
	"cmp"
	"context"
	"math/bits"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/rabbit"
)

// EventKind is what an [Event] reports. Kinds can be joined with | to select several.
type EventKind uint16

// The kinds of event.
const (
	EventPublished    EventKind = 1 << iota // a publisher's message was routed, perhaps to no queue
	EventUnroutable                         // it was dropped for matching no queue
	EventDelivered                          // a queue assigned a message to a consumer or a get
	EventAcked                              // that was settled as done
	EventRequeued                           // or went back to the queue
	EventRejected                           // or was rejected
	EventDeadLettered                       // a queue sent a message to its dead-letter exchange
	EventDiscarded                          // the broker dropped a message
	EventTopology                           // something was declared, bound, started, set or removed
)

var eventNames = [...]string{
	"published", "unroutable", "delivered", "acked", "requeued", "rejected", "dead-lettered", "discarded", "topology",
}

// String returns the kind's name, or those of several joined with |.
func (k EventKind) String() string {
	var names []string
	for i, name := range eventNames {
		if k&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, "|")
}

// Event is one thing that happened in the broker. Fields that do not apply are zero.
type Event struct {
	Kind        EventKind
	Time        time.Time
	VirtualHost string
	Exchange    string
	RoutingKey  string   // or a binding's key
	Queue       string   // where it happened
	Queues      []string // where a published or dead-lettered message was routed
	Consumer    string   // a consumer's tag
	Reason      Reason
	Change      string // of topology, such as "queue declared"
	// Delivery lets the message be read. It cannot be settled.
	Delivery Delivery
}

// ObserveOptions configure an observer. The zero value gives the defaults.
type ObserveOptions struct {
	// Kinds selects the events. The default is all.
	Kinds EventKind
	// Buffer is the most events that wait to be read; further ones are dropped
	// and counted. The default is 1,024, and [Unlimited] loses none.
	//
	// A waiting event keeps its message in memory, outside the broker's limit. So unless
	// the buffer is Unlimited, it holds at most 32 MiB of messages that are over 4 KiB,
	// or a single larger one, and drops the events of further ones.
	Buffer int
}

// Observer is a private buffer of events. An event is in the buffer before the call that
// caused it returns, and a slow reader holds nobody up. It is safe for concurrent use.
type Observer struct {
	observers *observers
	kinds     EventKind
	capacity  int
	vhost     *VirtualHost // or nil for all
	search    search
	selects   func(Event) bool // or nil
	onFull    func()           // or nil
	full      atomic.Bool
	dropped   [len(eventNames)]dropCount // by kind, so that publishers and consumers share none

	mu      sync.Mutex
	events  fifo.Queue[Event]
	large   map[*message.Packed]struct{} // the large messages among the events
	bytes   int                          // their size
	arrival chan struct{}                // made by a reader that waits, and closed to wake it
	closed  bool
}

// dropCount has a cache line to itself.
type dropCount struct {
	_ [56]byte
	atomic.Uint64
}

// observers are read without a lock, so events cost one load when nobody listens.
type observers struct {
	kinds atomic.Uint32
	list  atomic.Pointer[[]*Observer]

	mu     sync.Mutex
	closed bool
}

// Observe starts recording events. Options may be nil. The caller must call
// [Observer.Close].
func (b *Broker) Observe(options *ObserveOptions) (*Observer, error) {
	return b.observe(orZero(options), new(Observer))
}

// observe starts o, in which the caller may have set what ObserveOptions does not offer.
func (b *Broker) observe(opts ObserveOptions, o *Observer) (*Observer, error) {
	if err := checkNotNegative("Buffer", opts.Buffer); err != nil {
		return nil, err
	}
	all := &b.observers
	o.observers, o.kinds, o.capacity = all, cmp.Or(opts.Kinds, ^EventKind(0)), cmp.Or(opts.Buffer, 1024)
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.closed {
		return nil, errBrokerClosed
	}
	all.setLocked(append(slices.Clone(all.current()), o))
	return o, nil
}

func (all *observers) current() []*Observer { return orZero(all.list.Load()) }

func (all *observers) setLocked(list []*Observer) {
	var kinds EventKind
	for _, o := range list {
		kinds |= o.kinds
	}
	all.list.Store(&list)
	all.kinds.Store(uint32(kinds))
}

func (all *observers) closeAll() {
	all.mu.Lock()
	all.closed = true
	all.mu.Unlock()
	for _, o := range all.current() {
		o.Close()
	}
}

// want reports whether to build an event of that kind.
func (all *observers) want(kind EventKind) bool {
	return all.listen(kind) && all.haveRoom(kind)
}

func (all *observers) listen(kind EventKind) bool { return all.kinds.Load()&uint32(kind) != 0 }

// haveRoom counts the drop if all who want the event are full.
func (all *observers) haveRoom(kind EventKind) bool {
	list := all.current()
	for _, o := range list {
		if o.kinds&kind != 0 && !o.full.Load() {
			return true
		}
	}
	for _, o := range list {
		if o.kinds&kind != 0 {
			o.drop(kind)
		}
	}
	return false
}

// mayTake reports whether an event is worth building for o.
func (o *Observer) mayTake(v *VirtualHost, e *Event, c *message.Contents, route *route) bool {
	return o.kinds&e.Kind != 0 && (o.vhost == nil || o.vhost == v) && o.search.finds(e, c, route)
}

// observe records an event that is wanted, about p if that is not nil.
func (v *VirtualHost) observe(e *Event, p *message.Packed, route *route) {
	c := message.Contents{Exchange: e.Exchange, Key: e.RoutingKey}
	if p != nil {
		c = p.Unpack()
	}
	for _, o := range v.broker.observers.current() {
		if !o.mayTake(v, e, &c, route) {
			continue
		}
		if e.Time.IsZero() {
			e.VirtualHost = v.name
			e.setMessage(p)
		}
		if route != nil {
			e.Queues = route.queueNames() // a list for each, since its reader may change it at once
		}
		if o.selects != nil && !o.selects(*e) {
			continue
		}
		if e.Time.IsZero() { // an event that nobody selects costs no clock and no copy
			e.Time = time.Now()
			if p != nil {
				e.setMessage(p.Detached())
			}
		}
		o.record(*e)
	}
}

func (e *Event) setMessage(p *message.Packed) {
	if p != nil {
		e.Exchange, e.RoutingKey, e.Delivery.message = p.Exchange(), p.Key(), p
	}
}

func (v *VirtualHost) announce(e Event) {
	e.Kind = EventTopology
	if v.broker.observers.want(e.Kind) {
		v.observe(&e, nil, nil)
	}
}

// observe packs the message only if somebody may take the event.
func (p *publication) observe(v *VirtualHost, e *Event) {
	for _, o := range v.broker.observers.current() {
		if o.mayTake(v, e, &p.Contents, &p.route) {
			v.observe(e, p.pack(), &p.route)
			return
		}
	}
}

func (u *unackedSet) observe(kind EventKind, held backlog.Entry) {
	e := Event{Kind: kind, Queue: u.queue.name}
	e.Delivery.requeues = held.Requeues
	if u.consumer != nil {
		e.Consumer = u.consumer.tag
	}
	u.queue.vhost.observe(&e, held.Message, nil)
}

func (o *Observer) record(e Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.events.Len() == o.capacity || !o.makeRoomLocked(e.Delivery.content()) {
		o.drop(e.Kind)
		return
	}
	o.events.Push(e)
	if o.events.Len() == o.capacity {
		o.full.Store(true)
		if o.onFull != nil {
			go o.onFull()
		}
	}
	wake(&o.arrival)
}

// makeRoomLocked counts a large message, once, and reports false if it does not fit.
func (o *Observer) makeRoomLocked(p *message.Packed) bool {
	const largestUncounted, mostBytes = 4 << 10, 32 << 20
	if p.Size() <= largestUncounted || o.capacity == Unlimited {
		return true
	}
	if _, counted := o.large[p]; counted {
		return true
	}
	if o.bytes > 0 && o.bytes+p.Size() > mostBytes {
		return false
	}
	insert(&o.large, p, struct{}{})
	o.bytes += p.Size()
	return true
}

// wake releases all who wait on a channel that is made only when somebody does.
func wake(waiting *chan struct{}) {
	if *waiting != nil {
		close(*waiting)
		*waiting = nil
	}
}

// await returns the channel that the next wake closes.
func await(waiting *chan struct{}) <-chan struct{} {
	if *waiting == nil {
		*waiting = make(chan struct{})
	}
	return *waiting
}

// Take removes and returns the events that are waiting, oldest first.
func (o *Observer) Take() []Event {
	o.mu.Lock()
	events := o.events
	o.events, o.large, o.bytes = fifo.Queue[Event]{}, nil, 0
	o.full.Store(false)
	o.mu.Unlock()
	return slices.AppendSeq(make([]Event, 0, events.Len()), events.All())
}

// Wait returns nil once there is an event to take. Otherwise it returns the
// error of ctx, or [ErrClosed] if the observer or its broker is closed.
func (o *Observer) Wait(ctx context.Context) error {
	for {
		o.mu.Lock()
		waiting, closed, arrival := o.events.Len(), o.closed, await(&o.arrival)
		o.mu.Unlock()
		if waiting > 0 {
			return nil
		}
		if closed {
			return refusal(rabbit.ChannelError, ErrClosed, "the observer is closed")
		}
		select {
		case <-arrival:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Dropped returns how many events have found the buffer full.
func (o *Observer) Dropped() (count uint64) {
	for i := range o.dropped {
		count += o.dropped[i].Load()
	}
	return count
}

func (o *Observer) drop(kind EventKind) { o.dropped[bits.TrailingZeros16(uint16(kind))].Add(1) }

// Close stops the recording. What is in the buffer can still be taken.
func (o *Observer) Close() {
	all := o.observers
	all.mu.Lock()
	all.setLocked(slices.DeleteFunc(slices.Clone(all.current()), func(other *Observer) bool { return other == o }))
	all.mu.Unlock()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	wake(&o.arrival)
}
