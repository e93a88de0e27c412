package warren

import "math/rand/v2"

type randomRouter struct {
	all bindingSet
}

func (r *randomRouter) bind(b *Binding) error {
	r.all.add(b)
	return nil
}

func (r *randomRouter) unbind(b *Binding) { r.all.remove(b) }

func (r *randomRouter) route(w *walk) {
	list := r.all.list.Load()
	if list == nil {
		return
	}
	list.mu.Lock()
	defer list.mu.Unlock()
	if count := len(list.members); count > 0 {
		w.add(list.members[rand.N(count)])
	}
}

// localRandomRouter chooses among the queues on this node, which all of them are.
type localRandomRouter struct {
	randomRouter
}

func (r *localRandomRouter) bind(b *Binding) error {
	switch {
	case b.key != "":
		return invalid("Non empty binding '%s' key not permitted", b.key)
	case b.queue == nil:
		return invalid("Destination not found")
	case b.queue.queueType() != Classic:
		return invalid("Queue type rabbit_%s_queue not valid for this exchange type", b.queue.queueType())
	}
	return r.randomRouter.bind(b)
}
