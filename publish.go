package warren

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/private"
	"github.com/warren/warren/internal/rabbit"
)

// Publish routes a message with the given routing key. If it returns nil, at
// least one queue matched and all that matched have the message, or a delaying
// exchange holds it. Their own TTL and overflow rules then apply.
//
// With no match it returns [ErrUnroutable], unless the message is Optional.
// With [ErrQueueFull], the queues that did not refuse keep their copy; see also
// [ErrUnconfirmed]. Any other error means that no queue took the message.
//
// At the memory limit it waits for room, for ctx or for the broker's
// PublishTimeout, and then returns [ErrMemoryLimit]. The context bounds waiting
// only: a publish that need not wait succeeds even if ctx has ended.
//
// With a [Store], a message that is to be kept is on the disk by the time that
// Publish returns nil. That wait is not cut short by ctx.
func (x *Exchange) Publish(ctx context.Context, key string, m Message) error {
	return x.publish(ctx, nil, key, &m)
}

// Publish is [Exchange.Publish] through the default exchange, with the queue's
// name as the key.
func (q *Queue) Publish(ctx context.Context, m Message) error {
	return q.vhost.defaultExchange.publish(ctx, q, q.name, &m)
}

// publish goes to the queue if that is not nil, and otherwise by the key.
func (x *Exchange) publish(ctx context.Context, to *Queue, key string, m *Message) error {
	return new(publication).complete(ctx, x, to, key, m)
}

// complete publishes, and waits for the outcome.
func (p *publication) complete(ctx context.Context, x *Exchange, to *Queue, key string, m *Message) error {
	return p.finish(ctx, x, p.publish(ctx, x, to, key, m))
}

func (p *publication) finish(ctx context.Context, x *Exchange, o outcome) error {
	if p.walk != nil || p.scratch != nil {
		p.free()
	}
	if o.late() {
		return o.wait(ctx, x.vhost.broker)
	}
	return o.err
}

// origin is who sends a message to its queues. It decides how a full queue answers.
type origin uint8

const (
	fromPublisher      origin = iota
	fromDeadLetter            // which is not told of a refusal
	fromHeldDeadLetter        // which is tried again after one
	fromDelay
	fromReplay
	fromTrace
)

// publication is one message on its way to its queues. It lives on its caller's stack,
// and a small message is copied straight into each queue's log, so it costs no allocation.
type publication struct {
	message.Contents
	packed   *message.Packed // made on demand
	origin   origin
	overAMQP bool
	compact  bool      // see compact.go
	later    *workList // takes the work that queues defer; if it is nil, they do that at once

	source       *Exchange // or nil if the route is fixed
	route        route
	embedded     bool // each queue gets a copy, and not a reference
	storedCopies int
	simpleTo     *Queue // its queue, if it was found simple

	// For a dead letter.
	history     deathHistory
	closesCycle bool            // some queue was left out for that
	takenBy     *destinationSet // or nil

	// Borrowed from pools, if they are needed.
	walk    *walk
	scratch *[]byte // for the properties
}

// destinationSet is the queues and delaying exchanges that have a copy of a message.
type destinationSet map[destination]struct{}

// free ends the publication, and leaves p ready for another.
func (p *publication) free() {
	if p.walk != nil {
		p.walk.free()
	}
	if p.scratch != nil {
		scratchBuffers.Put(p.scratch)
	}
	*p = publication{}
}

func (p *publication) pack() *message.Packed {
	if p.packed == nil {
		p.packed = p.Pack()
	}
	return p.packed
}

// publish is a plain handle's, up to the wait for the outcome.
func (p *publication) publish(ctx context.Context, x *Exchange, to *Queue, key string, m *Message) outcome {
	if err := p.composePlain(x, key, m); err != nil {
		return outcome{err: cmp.Or(x.checkTarget(to), err)}
	}
	return p.publishComposed(ctx, x, to, m.Optional)
}

func (p *publication) publishComposed(ctx context.Context, x *Exchange, to *Queue, optional bool) outcome {
	if err := p.routeFrom(x, to); err != nil {
		return outcome{err: err}
	}
	b := x.vhost.broker
	if p.isSimple(b) {
		p.simpleTo = p.route.queues[0]
		if p.simpleTo.enqueueAtTail(p, true) {
			return outcome{}
		}
	}
	if p.storedCopies > 0 && b.journal.Err() != nil {
		_ = b.journal.Flush().Wait() // the disk may have recovered; send sees the result
		if err := p.routeFrom(x, to); err != nil {
			return outcome{err: err}
		}
	}
	if b.memory.Fits(p.cost()) || ctx == private.IgnoreMemoryLimit {
		return p.send(x.vhost, nil, optional, true)
	}
	p.simpleTo = nil // a wait may end with another route
	reserved, err := b.reserve(ctx, nil, p.cost, func() error { return p.routeFrom(x, to) })
	if err != nil {
		return outcome{err: err}
	}
	defer b.memory.Give(reserved)
	return p.send(x.vhost, nil, optional, true)
}

// isSimple reports whether nothing is left to do for a routed message but to copy it
// into one queue, which its key alone has chosen. Such a message may skip all later
// steps, on its own or in a batch.
func (p *publication) isSimple(b *Broker) bool {
	return len(p.route.queues) == 1 && p.embedded && p.walk == nil && p.OtherKeys == "" &&
		(p.source == nil || p.source.barrier.Load() == nil) &&
		!b.faults.armed.Load() && !b.observers.listen(EventPublished) && b.memory.Fits(p.cost())
}

// checkTarget refuses a publish to x or, if that is not nil, to the queue.
func (x *Exchange) checkTarget(to *Queue) error {
	if to != nil {
		return to.gone.err()
	}
	if err := x.gone.err(); err != nil || !x.internal {
		return err
	}
	return forbidden("cannot publish to internal %s", x.resource())
}

func (p *publication) routeFrom(x *Exchange, to *Queue) error {
	if err := x.checkTarget(to); err != nil {
		return err
	}
	if to == nil || p.OtherKeys != "" {
		return p.findRoute(x)
	}
	p.routeTo(to)
	return nil
}

func (p *publication) routeTo(q *Queue) {
	p.route.queues = q.alone[:]
	p.plan(q.vhost.broker)
}

// findRoute asks x where p goes now, and leaves out where it has been.
func (p *publication) findRoute(x *Exchange) (err error) {
	p.source, p.route = x, route{queues: x.lookUp(p.Key)}
	if p.route.queues == nil || p.OtherKeys != "" {
		err = p.walkFrom(x)
	}
	if p.history != "" || p.takenBy != nil {
		p.narrowRoute()
	}
	p.plan(x.vhost.broker)
	return err
}

func (p *publication) walkFrom(x *Exchange) error {
	if p.walk == nil {
		p.walk = walks.Get().(*walk)
	} else {
		p.walk.reset()
	}
	w := p.walk
	w.own, w.overAMQP, w.fromPublisher = p.Contents, p.overAMQP, p.origin == fromPublisher
	err := w.run(x, &w.own)
	p.route = *w.route()
	return err
}

func (p *publication) narrowRoute() {
	has := func(d destination) bool {
		_, found := orZero(p.takenBy)[d]
		return found
	}
	leftOut := func(q *Queue) bool {
		isCycle := p.history.isCycle(q.name)
		p.closesCycle = p.closesCycle || isCycle
		return isCycle || has(destination{queue: q})
	}
	if slices.ContainsFunc(p.route.queues, leftOut) {
		p.route.queues = slices.DeleteFunc(slices.Clone(p.route.queues), leftOut)
	}
	p.route.delayers = slices.DeleteFunc(slices.Clone(p.route.delayers), func(d *delayer) bool { return has(destination{exchange: d.exchange}) })
}

// plan decides the form in which the queues on the route get the message.
func (p *publication) plan(b *Broker) {
	p.storedCopies = 0
	if b.journal != nil {
		p.storedCopies = p.route.storedCopies(p.Flags)
	}
	p.embedded = p.storedCopies+len(p.route.delayers) == 0 && backlog.Embeds(p.Size(), len(p.route.queues))
}

// cost returns what p will add to the broker's memory.
func (p *publication) cost() int64 { return backlog.Cost(p.Size(), p.route.copies(), p.embedded) }

// send puts a publisher's message, which has room, in its queues. It never waits.
// Faults, and a store that fails, refuse it only if somebody is to hear the outcome.
func (p *publication) send(v *VirtualHost, from *Connection, optional, confirmed bool) (o outcome) {
	b := v.broker
	if b.faults.armed.Load() {
		o = b.faults.apply(p, from, confirmed)
	}
	if confirmed && p.storedCopies > 0 {
		o.err = cmp.Or(o.err, b.journal.Err())
	}
	if o.err != nil {
		v.countRefusal()
		v.discard(p.pack(), "", ReasonRefused)
		return o
	}
	if b.observers.want(EventPublished) {
		p.observe(v, &Event{Kind: EventPublished})
	}
	returned := p.route.seemsEmpty() && !optional
	r := p.distribute()
	if confirmed && r.stored && r.accepted > 0 {
		o.receipt = b.journal.Flush()
	}
	switch {
	case r.full != nil:
		o.err = &QueueFullError{Queues: r.full}
		if r.accepted == 0 {
			v.countRefusal()
		}
	case r.accepted > 0 && returned:
		o.err = refusal(rabbit.NoRoute, ErrUnroutable, "the message is delayed, and in no queue yet")
	case r.accepted > 0:
	case v.gone.err() != nil:
		o.err = v.gone.err()
	default:
		v.discard(p.pack(), "", ReasonUnroutable)
		b.totals.traffic.countUnroutable(optional)
		if !optional {
			o.err = refusal(rabbit.NoRoute, ErrUnroutable, "%s routes the key '%s' to no queue", v.exchangeNamed(p.Exchange), p.Key)
		}
	}
	return o
}

// answers are what the queues on a route said.
type answers struct {
	accepted int
	full     []string
	stored   bool
}

func (r answers) unroutable() bool { return r.accepted == 0 && r.full == nil }

// distribute gives p to each queue on its route, one lock at a time. If one has
// been deleted since, another may have been bound in its place, so it routes again.
func (p *publication) distribute() (r answers) {
	if p.source != nil && p.source.barrier.Load() != nil {
		return p.distributeCounted(p.source.barrier.Load())
	}
	if p.distributeOnce(&r) && p.source != nil {
		p.distributeAgain(&r)
	}
	return r
}

func (p *publication) distributeAgain(r *answers) {
	kept := p.takenBy
	tried := maps.Clone(orZero(kept))
	for stale := true; stale; stale = p.distributeOnce(r) {
		for _, q := range p.route.queues {
			insert(&tried, destination{queue: q}, struct{}{})
		}
		for _, d := range p.route.delayers {
			insert(&tried, destination{exchange: d.exchange}, struct{}{})
		}
		p.takenBy = &tried
		_ = p.findRoute(p.source) // which leaves no route if it fails
		p.takenBy = kept
	}
}

// distributeOnce reports whether part of the route had gone.
func (p *publication) distributeOnce(r *answers) (stale bool) {
	r.stored = r.stored || p.storedCopies > 0
	for _, q := range p.route.queues {
		switch q.enqueue(p, r.accepted == 0 && (p.origin == fromPublisher || p.origin == fromDelay)) {
		case accepted:
			r.accepted++
			p.takenBy.add(destination{queue: q})
		case refusedAsFull:
			r.full = append(r.full, q.name)
		case deleted:
			stale = true
		}
	}
	for _, d := range p.route.delayers {
		if d.add(p.pack()) {
			r.accepted++
			p.takenBy.add(destination{exchange: d.exchange})
		} else {
			stale = true
		}
	}
	return stale
}

// add does nothing to a nil set.
func (t *destinationSet) add(d destination) {
	if t != nil {
		insert(t, d, struct{}{})
	}
}

// outcome is what became of a publish. It is not to be reported until nothing is pending.
type outcome struct {
	err      error
	withheld <-chan struct{}  // or nil
	receipt  *journal.Receipt // or nil
}

func (o outcome) late() bool { return o.withheld != nil || o.receipt != nil }

func (o outcome) wait(ctx context.Context, b *Broker) error {
	if o.withheld != nil {
		select {
		case <-o.withheld:
		case <-b.done:
			return refusal(rabbit.ConnectionForced, ErrUnconfirmed, "the broker closed while it withheld the outcome of a publish").and(ErrClosed)
		case <-ctx.Done():
			return refusal(rabbit.InternalError, ErrUnconfirmed, "the outcome of the publish is withheld: %v", ctx.Err()).and(ctx.Err())
		}
	}
	return cmp.Or(o.receipt.Wait(), o.err)
}

// pending returns something that the outcome still waits for, or nil.
func (o outcome) pending() <-chan struct{} {
	switch {
	case o.withheld != nil && !isClosed(o.withheld):
		return o.withheld
	case o.receipt != nil && !isClosed(o.receipt.Done()):
		return o.receipt.Done()
	}
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
