package warren

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/rabbit"
)

// Binding asks an exchange for the messages that match a key or arguments. It
// is safe for concurrent use.
type Binding struct {
	source *Exchange
	bindingID
	position int // in its bindingList
	storedAs recordID
}

// bindingID is what makes two bindings from one exchange the same.
type bindingID struct {
	destination
	key  string
	args field.Table
}

// destination is a queue or an exchange.
type destination struct {
	queue    *Queue
	exchange *Exchange
}

func (d destination) resource() resource {
	if d.queue != nil {
		return d.queue.resource()
	}
	return d.exchange.resource()
}

func (d destination) incoming() *bindings {
	if d.queue != nil {
		return &d.queue.incoming
	}
	return &d.exchange.incoming
}

func (d destination) err() error {
	if d.queue != nil {
		return d.queue.gone.err()
	}
	return cmp.Or(d.exchange.gone.err(), checkNotDefault(d.exchange.name))
}

// bindings are those that lead to one destination.
type bindings map[*Binding]struct{}

func (all bindings) removeAllLocked() {
	for b := range all {
		b.removeLocked()
	}
}

// Bind makes source route to the queue the messages that match key or, on a
// headers exchange, args, which may be nil. Binding again returns the same
// binding, and however many match, the queue gets one copy.
//
// It returns [ErrInvalid] if source is in another virtual host or broker, and
// [ErrAccessRefused] if it is the default exchange.
func (q *Queue) Bind(source *Exchange, key string, args Table) (*Binding, error) {
	return q.vhost.bind(source, destination{queue: q}, key, args)
}

// Bind makes source route to this exchange, as [Queue.Bind] does to a queue.
// Each exchange on the way matches the original key. Cycles are harmless.
func (x *Exchange) Bind(source *Exchange, key string, args Table) (*Binding, error) {
	return x.vhost.bind(source, destination{exchange: x}, key, args)
}

func newBindingID(to destination, key string, args Table) (bindingID, error) {
	a := newArguments(to.resource(), args)
	return bindingID{to, key, a.given}, cmp.Or(checkName("binding key", key), a.err)
}

func (v *VirtualHost) bind(source *Exchange, to destination, key string, args Table) (_ *Binding, err error) {
	if to.survives() {
		defer v.broker.journal.AwaitDefinitions(&err)
	}
	if source == nil {
		return nil, invalid("cannot bind %s to a nil exchange", to.resource())
	}
	if source.vhost != v {
		return nil, invalid("cannot bind %s to %s: it belongs to another virtual host or broker", to.resource(), source.resource())
	}
	id, err := source.checkBinding(to, key, args)
	if err != nil {
		return nil, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return source.addBindingLocked(id)
}

// checkBinding refuses a key or arguments that the exchange's type cannot use.
func (x *Exchange) checkBinding(to destination, key string, args Table) (bindingID, error) {
	id, err := newBindingID(to, key, args)
	if err = cmp.Or(err, x.checkBindingKey(key)); err != nil {
		return id, err
	}
	switch router := x.router.(type) {
	case *headersRouter:
		_, _, err = parseHeadersBinding(id.args)
	case *customRouter:
		err = router.checkBinding(id)
	}
	return id, err
}

func (x *Exchange) addBindingLocked(id bindingID) (*Binding, error) {
	if err := cmp.Or(destination{exchange: x}.err(), id.err()); err != nil {
		return nil, err
	}
	if b := x.outgoing[id]; b != nil {
		return b, nil
	}
	b := &Binding{source: x, bindingID: id}
	if err := x.router.bind(b); err != nil {
		return nil, err
	}
	insert(&x.outgoing, id, b)
	insert(id.incoming(), b, struct{}{})
	if b.survives() {
		x.vhost.broker.save(&b.storedAs, b)
	}
	b.announce("bound")
	return b, nil
}

// Key returns the binding key.
func (b *Binding) Key() string { return b.key }

// Args returns a copy of the binding's arguments, or nil if it has none.
func (b *Binding) Args() Table { return b.args.Decode() }

// Queue returns the queue that the binding leads to, or nil if it leads to an exchange.
func (b *Binding) Queue() *Queue { return b.queue }

// Unbind removes the binding. It returns [ErrNotFound] if it was removed already.
func (b *Binding) Unbind() (err error) {
	v := b.source.vhost
	if b.survives() {
		defer v.broker.journal.AwaitDefinitions(&err)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if err := v.gone.err(); err != nil {
		return err
	}
	if b.source.outgoing[b.bindingID] != b {
		return refusal(rabbit.NotFound, ErrNotFound, "no binding '%s' from %s to %s", b.key, b.source.resource(), b.resource())
	}
	b.removeLocked()
	return nil
}

func (b *Binding) removeLocked() {
	x := b.source
	x.vhost.broker.journal.DeleteDefinition(b.storedAs)
	x.router.unbind(b)
	delete(x.outgoing, b.bindingID)
	delete(*b.incoming(), b)
	b.announce("unbound")
	if len(x.outgoing) == 0 {
		x.outgoing = nil
		if x.autoDelete && x.gone.err() == nil {
			x.deleteLocked()
		}
	}
}

func (b *Binding) announce(change string) {
	e := Event{Change: change, Exchange: b.source.name, RoutingKey: b.key}
	if b.queue != nil {
		e.Queue = b.queue.name
	}
	b.source.vhost.announce(e)
}

// bindingSet is bindings that match together. It is changed under the virtual
// host's lock and read without it, and is small because each node of a trie has one.
type bindingSet struct {
	onlyQueue atomic.Pointer[Queue]       // set if there is one binding, to a queue
	list      atomic.Pointer[bindingList] // nil if there are none
}

func (s *bindingSet) add(b *Binding) {
	list := s.list.Load()
	if list == nil {
		list = new(bindingList)
	}
	list.add(b)
	s.update(list)
}

func (s *bindingSet) remove(b *Binding) {
	list := s.list.Load()
	list.remove(b)
	s.update(list)
}

func (s *bindingSet) update(list *bindingList) {
	var only *Queue
	switch len(list.members) {
	case 0:
		list = nil
	case 1:
		only = list.members[0].queue
	}
	s.list.Store(list)
	s.onlyQueue.Store(only)
}

func (s *bindingSet) empty() bool { return s.list.Load() == nil }

// queuesAlone returns nil if s is nil or empty, or leads to an exchange too.
func (s *bindingSet) queuesAlone() []*Queue {
	if s == nil {
		return nil
	}
	if q := s.onlyQueue.Load(); q != nil {
		return q.alone[:]
	}
	if list := s.list.Load(); list != nil {
		if to := list.destinations(); len(to.exchanges) == 0 {
			return to.queues
		}
	}
	return nil
}

// bindingList is bindings in no order. A change costs the same however many
// there are, since their destinations are worked out on demand.
type bindingList struct {
	cached atomic.Pointer[destinations]

	mu      sync.Mutex
	members []*Binding
}

// destinations are those of a bindingList, without repeats. They never change.
type destinations struct {
	queues    []*Queue
	exchanges []*Exchange
}

func (l *bindingList) add(b *Binding) {
	l.mu.Lock()
	defer l.mu.Unlock()
	b.position = len(l.members)
	l.members = append(l.members, b)
	l.cached.Store(nil)
}

func (l *bindingList) remove(b *Binding) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := len(l.members) - 1
	l.members[b.position] = l.members[last]
	l.members[b.position].position = b.position
	l.members[last] = nil
	l.members = l.members[:last]
	l.cached.Store(nil)
}

func (l *bindingList) destinations() *destinations {
	if to := l.cached.Load(); to != nil {
		return to
	}
	return l.findDestinations()
}

func (l *bindingList) findDestinations() *destinations {
	l.mu.Lock()
	defer l.mu.Unlock()
	var queues set[*Queue]
	var exchanges set[*Exchange]
	for _, b := range l.members {
		if b.queue != nil {
			queues.add(b.queue)
		} else {
			exchanges.add(b.exchange)
		}
	}
	to := &destinations{queues.items, exchanges.items}
	l.cached.Store(to)
	return to
}
