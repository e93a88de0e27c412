package warren

// lookUp is routing for the commonest case, in which one look-up by the key finds
// queues and nothing else. It returns nil for any other, which takes a walk.
func (x *Exchange) lookUp(key string) []*Queue {
	if x.delayer != nil {
		return nil
	}
	var matching *bindingSet
	switch r := x.router.(type) {
	case *directRouter:
		matching = r.byKey.Get(key)
	case *fanoutRouter:
		matching = &r.all
	case defaultRouter:
		if q := r.vhost.queues.Get(key); q != nil {
			return q.alone[:]
		}
	}
	if matching == nil {
		return nil
	}
	if q := matching.onlyQueue.Load(); q != nil {
		return q.alone[:]
	}
	if list := matching.list.Load(); list != nil {
		if to := list.destinations(); len(to.exchanges) == 0 {
			return to.queues
		}
	}
	return nil
}
