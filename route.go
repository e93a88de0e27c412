package warren

import (
	"slices"
	"sync"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/message"
)

// walk is the routing of one message: from exchange to exchange, each visited
// once, collecting queues. It is kept and used again, so routing allocates nothing.
//
// Every binding that matches passes through add or addAll.
type walk struct {
	contents      *message.Contents
	otherKeys     []string // from CC and BCC
	origin        *Exchange
	overAMQP      bool // set before a run, for the quirks of the delayed-message plugin
	fromPublisher bool // likewise: somebody can be told that a delay makes no sense
	matched       bool // the exchange being visited has a matching binding
	// borrowed is true while result.queues is the list of the one bindingSet that
	// has matched, which saves copying it. Otherwise the queues are in found.
	borrowed  bool
	err       error
	result    route
	found     set[*Queue]
	exchanges set[*Exchange] // after the origin, in order of visit
	trie      trieWalk
	trace     *routeTrace      // or nil
	spare     []*Queue         // room for the results of Route
	own       message.Contents // for Route, which has no publication
}

var walks = sync.Pool{New: func() any { return new(walk) }}

// run finds where c goes from x. It may call a user's [Router], so the caller
// holds no lock. After an error the route is empty, and a Router's is logged.
func (w *walk) run(x *Exchange, c *message.Contents) error {
	w.contents, w.origin = c, x
	if c.OtherKeys != "" {
		w.otherKeys = texts(c.OtherKeys)
	}
	for visited := 0; ; visited++ {
		w.matched = false
		if x.delayer == nil || !w.delay(x) {
			x.router.route(w)
		}
		if !w.matched {
			w.addAlternate(x)
		}
		if err := w.err; err != nil {
			w.reset()
			return err
		}
		if visited == len(w.exchanges.items) {
			return nil
		}
		x = w.exchanges.items[visited]
	}
}

func (w *walk) addAlternate(x *Exchange) {
	var alternate *Exchange
	// In RabbitMQ the default exchange routes only what is sent straight to it.
	if name := x.alternate.Load(); name != nil && *name != "" {
		alternate = x.vhost.exchanges.Get(*name)
	}
	if alternate != nil {
		w.addExchange(alternate)
	}
	if w.trace != nil {
		w.trace.addUnmatched(x, alternate)
	}
}

// add takes in one matching binding.
func (w *walk) add(b *Binding) {
	if w.trace != nil {
		w.trace.add(b)
	}
	if b.queue != nil {
		w.addQueue(b.queue)
	} else {
		w.addExchange(b.exchange)
	}
}

// addAll takes in a set of matching bindings.
func (w *walk) addAll(s *bindingSet) {
	if w.trace != nil {
		w.trace.addAll(s)
	}
	if q := s.onlyQueue.Load(); q != nil {
		w.addQueue(q)
		return
	}
	list := s.list.Load()
	if list == nil {
		return
	}
	to := list.destinations()
	if len(to.queues) > 0 && !w.borrowed && len(w.found.items) == 0 {
		w.matched, w.borrowed, w.result.queues = true, true, to.queues
	} else {
		for _, q := range to.queues {
			w.addQueue(q)
		}
	}
	for _, x := range to.exchanges {
		w.addExchange(x)
	}
}

func (w *walk) addQueue(q *Queue) {
	w.matched = true
	if w.borrowed {
		w.borrowed, w.found.items = false, append(w.found.items, w.result.queues...)
	}
	if len(w.found.items) == 0 {
		w.found.items = append(w.found.items, q)
	} else {
		w.found.add(q)
	}
}

func (w *walk) addExchange(x *Exchange) {
	w.matched = true
	if x != w.origin {
		w.exchanges.add(x)
	}
}

// route is valid until the walk is reset. Its lists must not be written.
func (w *walk) route() *route {
	if !w.borrowed {
		w.result.queues = w.found.items
	}
	return &w.result
}

// reset makes the walk ready for another run.
func (w *walk) reset() {
	w.contents, w.otherKeys, w.origin, w.err, w.result = nil, nil, nil, nil, route{}
	w.overAMQP, w.fromPublisher, w.borrowed = false, false, false
	w.found.reset()
	if len(w.exchanges.items) > 0 {
		w.exchanges.reset()
	}
}

func (w *walk) free() {
	w.reset()
	w.own = message.Contents{}
	walks.Put(w)
}

// route is where a message is to go.
type route struct {
	queues   []*Queue
	delayers []*delayer
	// delayedOverAMQP is true if the delayers act as the plugin does, which tells
	// the publisher that it routed the message nowhere.
	delayedOverAMQP bool
}

// seemsEmpty reports whether a mandatory message is to be returned, although it is held.
func (r *route) seemsEmpty() bool { return r.delayedOverAMQP && len(r.queues) == 0 }

func (r route) clone() route {
	r.queues, r.delayers = slices.Clone(r.queues), slices.Clone(r.delayers)
	return r
}

func (r *route) copies() int { return len(r.queues) + len(r.delayers) }

func (r *route) queueNames() []string {
	names := make([]string, len(r.queues))
	for i, q := range r.queues {
		names[i] = q.name
	}
	return names
}

// Route returns the queues that a message with this key and these headers
// would reach, after any delay, and publishes nothing. Headers may be nil.
// There are none if the exchange is deleted, the key or headers are illegal, or
// a [Router] fails.
func (x *Exchange) Route(key string, headers Table) []*Queue {
	if x.gone.err() != nil || len(key) > maxName {
		return nil
	}
	w := walks.Get().(*walk)
	w.own.Key = key
	if len(headers) > 0 {
		if x.composeInto(&w.own, new([]byte), key, &Message{Headers: headers}) != nil {
			w.free()
			return nil
		}
		markDelayServed(&w.own)
	}
	_ = w.run(x, &w.own) // a failure leaves no queues
	queues := w.cloneQueues()
	w.free()
	return queues
}

// cloneQueues returns a list of the route's queues that the caller may keep. Cutting
// several from one allocation takes a sixth off the cost of a Route with a hot key.
func (w *walk) cloneQueues() []*Queue {
	found := w.route().queues
	count := len(found)
	if count == 0 {
		return nil
	}
	if len(w.spare) < count {
		w.spare = make([]*Queue, max(count, 32))
	}
	queues := w.spare[:count:count]
	w.spare = w.spare[count:]
	copy(queues, found)
	return queues
}

func (w *walk) headers() field.Table { return w.contents.Properties.Headers() }

// keys yields the routing key, and then the other keys.
func (w *walk) keys(yield func(string) bool) {
	key := w.contents.Key
	for i := 0; yield(key) && i < len(w.otherKeys); i++ {
		key = w.otherKeys[i]
	}
}

// lookUp returns the queues for a key, or nil if it takes a walk to find them.
func (x *Exchange) lookUp(key string) []*Queue {
	if r, ok := x.router.(keyedRouter); ok && x.delayer == nil {
		return r.lookUp(key)
	}
	return nil
}

// set is a list without repeats that searches while it is short, and keeps a
// map once it is not.
type set[T comparable] struct {
	items []T
	known map[T]struct{} // a prefix of items
}

func (s *set[T]) add(item T) bool {
	const longestSearch = 16
	if len(s.items) <= longestSearch {
		if slices.Contains(s.items, item) {
			return false
		}
	} else {
		for _, other := range s.items[len(s.known):] {
			insert(&s.known, other, struct{}{})
		}
		if _, found := s.known[item]; found {
			return false
		}
	}
	s.items = append(s.items, item)
	return true
}

// reset costs what was added, not what the set has ever held.
func (s *set[T]) reset() {
	if s.known != nil {
		for _, item := range s.items[:len(s.known)] {
			delete(s.known, item)
		}
	}
	var zero T
	for i := len(s.items) - 1; i >= 0; i-- { // for the usual one or two, quicker than clear
		s.items[i] = zero
	}
	s.items = s.items[:0]
}

// insert adds to a map that is made on first use.
func insert[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}
