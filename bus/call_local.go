package bus

// On a broker of the bus's own, no other bus can serve a method. So a request goes
// straight to the method's only server if that has a worker free. That saves a queue
// and a goroutine's turn, and nearly half the time of a call.

// handOver reports false if the request has to go through the method's queue.
func (b *Bus) handOver(r *request) bool {
	if t, ok := b.transport.(*embedded); !ok || !t.owned || len(r.message.Body) > b.maxBodySize {
		return false
	}
	var g *group
	b.mu.Lock()
	if servers := b.serving[r.method]; len(servers) == 1 {
		g = servers[0]
	}
	b.mu.Unlock()
	if g == nil {
		return false
	}
	d, topic := newLocalDelivery(&r.message, r.deadline), b.topics.forKey(r.method)

	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.routes.choose(r.method, false)
	if s == nil || s.load >= s.size || !g.session.consuming || g.session.stopping {
		return false
	}
	g.session.arrivals++
	f := g.session.feeds[0]
	j := f.spares.take()
	j.feed, j.delivery, j.topic, j.attempt = f, d, topic, 1
	j.subscription, j.handler, j.arrival = s, &s.handlers[0], g.session.arrivals
	s.addJobLocked(j)
	s.runnable.Push(j)
	s.startWorkerLocked()
	return true
}
