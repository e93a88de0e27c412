package warren

import (
	"sync"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/message"
)

// walk is the routing of one message: from exchange to exchange, each visited
// once, collecting queues. Walks are pooled, so routing allocates nothing.
type walk struct {
	key       string
	contents  *message.Contents
	exchanges set[*Exchange] // in order of visit
	queues    set[*Queue]
	own       message.Contents // for whoever has nowhere else to keep them
	result    route
	matched   bool // the exchange being visited has a matching binding
	trie      trieWalk
}

var walks = sync.Pool{New: func() any { return new(walk) }}

// walk finds where p goes from x. The caller frees the result.
func (x *Exchange) walk(p *message.Packed) *walk {
	w := walks.Get().(*walk)
	w.own = p.Unpack()
	_ = w.run(x, &w.own)
	return w
}

// run finds where c goes from x. Only an exchange type of the user's can fail.
func (w *walk) run(x *Exchange, c *message.Contents) error {
	w.key, w.contents = c.Key, c
	w.exchanges.items = append(w.exchanges.items, x)
	for i := 0; i < len(w.exchanges.items); i++ {
		w.visit(w.exchanges.items[i])
	}
	return nil
}

func (w *walk) visit(x *Exchange) {
	if x.delayer != nil && delayOf(w.contents.Properties) > 0 {
		w.result.delayers = append(w.result.delayers, x.delayer)
		return
	}
	w.matched = false
	x.router.route(w, w.key)
	if w.contents.OtherKeys != "" {
		for _, key := range texts(w.contents.OtherKeys) {
			x.router.route(w, key)
		}
	}
	if w.matched {
		return
	}
	// In RabbitMQ the default exchange routes only what is sent straight to it.
	if name := x.alternate.Load(); name != nil && *name != "" {
		if alternate := x.vhost.exchanges.Get(*name); alternate != nil {
			w.exchanges.add(alternate)
		}
	}
}

// add takes in one matching binding.
func (w *walk) add(to destination) {
	w.matched = true
	if to.queue != nil {
		w.queues.add(to.queue)
	} else {
		w.exchanges.add(to.exchange)
	}
}

// addAll takes in a set of matching bindings.
func (w *walk) addAll(s *bindingSet) {
	t := s.targets()
	if t == &noTargets {
		return
	}
	w.matched = true
	if len(w.queues.items) == 0 && len(t.queues) > 1 {
		w.queues.items = append(w.queues.items, t.queues...) // already distinct
	} else {
		for _, q := range t.queues {
			w.queues.add(q)
		}
	}
	for _, x := range t.exchanges {
		w.exchanges.add(x)
	}
}

// route is valid until the walk is reset.
func (w *walk) route() *route {
	w.result.queues = w.queues.items
	return &w.result
}

// reset makes the walk ready for another run.
func (w *walk) reset() {
	w.key, w.contents, w.result.queues, w.result.delayers = "", nil, nil, nil
	w.own = message.Contents{}
	w.exchanges.reset()
	w.queues.reset()
}

func (w *walk) free() {
	w.reset()
	walks.Put(w)
}

// route is where a message is to go.
type route struct {
	queues   []*Queue
	delayers []*delayer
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
// There are none if the exchange is deleted, or the key or headers are illegal.
func (x *Exchange) Route(key string, headers Table) []*Queue {
	if x.gone.err() != nil || len(key) > maxName {
		return nil
	}
	w := walks.Get().(*walk)
	w.own.Key = key
	if len(headers) > 0 {
		if x.composeInto(&w.own, nil, key, &Message{Headers: headers}) != nil {
			w.free()
			return nil
		}
		markDelayServed(&w.own)
	}
	_ = w.run(x, &w.own)
	var queues []*Queue
	if found := w.queues.items; len(found) > 0 {
		queues = make([]*Queue, len(found)) // quicker than slices.Clone
		copy(queues, found)
	}
	w.free()
	return queues
}

func (w *walk) headers() field.Table { return w.contents.Properties.Headers() }
