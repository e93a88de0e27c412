package warren

// deferredWork is what a change to a queue leaves to be done without its lock.
type deferredWork struct {
	queue         *Queue
	deadLetters   int             // that the holder of this work has claimed, and must route
	routedByOther <-chan struct{} // closed when another has routed them instead
	unrouted      error           // a dead letter to log
	autoDelete    bool
	warnOfGrowth  bool
}

// workList keeps a long chain of dead letters off the stack.
type workList []deferredWork

// run must be called with no lock held. It waits for others only once it has no
// claim left that they could be waiting for.
func (l *workList) run() {
	var last workList
	for len(*l) > 0 {
		work := (*l)[0]
		*l = (*l)[1:]
		if work.deadLetters > 0 {
			work.unrouted = work.queue.routeDeadLetters(work.deadLetters, l)
		}
		if work.routedByOther != nil || work.unrouted != nil || work.autoDelete || work.warnOfGrowth {
			last = append(last, work)
		}
	}
	for _, work := range last {
		q := work.queue
		if work.routedByOther != nil {
			<-work.routedByOther
		}
		if work.unrouted != nil {
			q.vhost.broker.logger().Warn("warren: a dead letter has nowhere to go; later ones of this queue are not logged", "queue", q.name, "error", work.unrouted)
		}
		if work.warnOfGrowth {
			q.warnOfGrowth()
		}
		if work.autoDelete {
			q.drop(func() bool { return q.consumers.count == 0 })
		}
	}
}

// runDeferredWork does what changes under the virtual host's lock have left to do.
func (v *VirtualHost) runDeferredWork() {
	v.mu.Lock()
	later := v.deferred
	v.deferred = nil
	v.mu.Unlock()
	later.run()
}
