package warren

import "github.com/warren/warren/internal/index"

type directRouter struct {
	byKey index.Map[bindingSet]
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
	if s.remove(b); s.empty() {
		r.byKey.Delete(b.key)
	}
}

func (r *directRouter) route(w *walk, key string) {
	if s := r.byKey.Get(key); s != nil {
		w.addAll(s)
	}
}

// defaultRouter has every queue bound by its name, and takes no other binding.
type defaultRouter struct {
	vhost *VirtualHost
}

func (defaultRouter) bind(*Binding) error { return errDefaultExchange }
func (defaultRouter) unbind(*Binding)     {}

func (r defaultRouter) route(w *walk, key string) {
	if q := r.vhost.queues.Get(key); q != nil {
		w.add(destination{queue: q})
	}
}
