package warren

import "github.com/warren/warren/internal/index"

type directRouter struct {
	byKey index.Map[bindingSet] // with a sync.Map, a message takes 15% longer from publish to ack
}

func (r *directRouter) bind(b *Binding) error {
	s := r.byKey.Get(b.key)
	if s == nil {
		s = new(bindingSet)
		r.byKey.Set(b.key, s)
	}
	s.add(b)
	return nil
}

func (r *directRouter) unbind(b *Binding) {
	s := r.byKey.Get(b.key)
	s.remove(b)
	if s.empty() {
		r.byKey.Delete(b.key)
	}
}

func (r *directRouter) route(w *walk) {
	for key := range w.keys {
		if s := r.byKey.Get(key); s != nil {
			w.addAll(s)
		}
	}
}

func (r *directRouter) lookUp(key string) []*Queue { return r.byKey.Get(key).queuesAlone() }

// defaultRouter has every queue bound by its name, and takes no other binding.
type defaultRouter struct {
	vhost *VirtualHost
}

func (defaultRouter) bind(*Binding) error { return errDefaultExchange }
func (defaultRouter) unbind(*Binding)     {}

func (r defaultRouter) route(w *walk) {
	for key := range w.keys {
		if q := r.vhost.queues.Get(key); q != nil {
			w.addQueue(q)
		}
	}
}

func (r defaultRouter) lookUp(key string) []*Queue {
	if q := r.vhost.queues.Get(key); q != nil {
		return q.alone[:]
	}
	return nil
}

type fanoutRouter struct {
	all bindingSet
}

func (r *fanoutRouter) bind(b *Binding) error {
	r.all.add(b)
	return nil
}

func (r *fanoutRouter) unbind(b *Binding) { r.all.remove(b) }
func (r *fanoutRouter) route(w *walk)     { w.addAll(&r.all) }

func (r *fanoutRouter) lookUp(string) []*Queue { return r.all.queuesAlone() }
