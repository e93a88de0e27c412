package warren

import (
	"slices"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/private"
)

// injector is the test kit's. Unlike [Faults], it can tell one client from another.
type injector = private.Injector[Connection, Delivery]

func init() {
	private.RegisteredFaults = private.Faults[Broker, Connection, Exchange, Queue, Message, Delivery]{
		Inject:          func(b *Broker, i injector) { b.faults.inject(i) },
		Seed:            (*Exchange).seed,
		Restart:         (*Broker).restartFor,
		CancelConsumers: (*Connection).cancelConsumers,
	}
}

func (f *Faults) inject(i injector) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.injector.Store(&i)
	f.armLocked()
}

// injectInto returns what the injector does to a publish.
func (f *Faults) injectInto(p *publication, from *Connection, confirmed bool) outcome {
	i := f.injector.Load()
	if i == nil {
		return outcome{}
	}
	size := int64(len(p.Body))
	full := slices.DeleteFunc(slices.Clone(p.route.queues), func(q *Queue) bool { return !q.overflowsToDeadLetter(size) })
	hold := func(late bool) {
		for _, q := range full {
			q.holdDeadLetters(late)
		}
	}
	fault := (*i).Publishing(from, private.Publish[Delivery]{
		Message: Delivery{message: p.pack()}, Queues: p.route.queueNames(), Routed: p.route.copies() > 0, Confirmed: confirmed,
		Overflows: len(full) > 0, Finish: func() { hold(false) },
	})
	if fault.HoldDeadLetters {
		hold(true)
	}
	if fault.Persist && !p.Has(message.Persistent) {
		p.Flags |= message.Persistent
		p.packed = nil
		p.plan(f.broker)
	}
	if fault.Nack {
		return outcome{err: errRefusedOnPurpose}
	}
	return outcome{withheld: fault.Withhold}
}

// overflowsToDeadLetter reports whether one more message of that size would make one.
func (q *Queue) overflowsToDeadLetter(size int64) bool {
	q.mu.Lock()
	defer q.unlock()
	q.collectLocked()
	s := q.settings
	return s.limited && s.deadLetterExchange != "" && s.overflow != RejectPublish && s.exceeds(q.ready.Len()+1, q.ready.BodyBytes()+size)
}

func (q *Queue) holdDeadLetters(late bool) {
	q.mu.Lock()
	defer q.unlock()
	q.deadLettersLocked().late, q.hasDeferredWork = late, true
}

// injectLocked returns how a slot is to be settled after all, and false if that is put off.
func (u *unackedSet) injectLocked(i injector, slot int32, how settlement) (settlement, bool) {
	q, held := u.queue, slotRef{slot, u.slots[slot].generation}
	if u.autoAck || q.stream != nil || u.endCause() != nil || q.gone.err() != nil || how == putBack {
		return how, true
	}
	s := private.Settle{
		Queue: q.name, Held: u.count,
		Acked: how == ack, DeadLetters: how == reject && q.settings.deadLetterExchange != "",
	}
	s.Requeued = how != ack && how != reject
	if u.consumer != nil {
		s.Consumer = u.consumer.tag
	}
	s.Finish = func() { u.finishRequeue(held, how) }
	if s.DeadLetters {
		s.Finish = func() { q.holdDeadLetters(false) }
	}
	var c *Connection
	if u.channel != nil {
		c = u.channel.connection
	}
	switch fault := i.Settling(c, s); {
	case fault == private.LoseAck:
		return requeue, true
	case fault == private.PutOff && s.DeadLetters:
		q.deadLettersLocked().late = true
	case fault == private.PutOff:
		return how, false
	}
	return how, true
}

func (u *unackedSet) finishRequeue(held slotRef, how settlement) {
	q := u.queue
	q.mu.Lock()
	defer q.unlock()
	if u.holds(held) {
		u.settleLocked(held.slot, how) // the injector is asked again, and has no more to do
		q.rebalanceLocked()
	}
}

func (x *Exchange) seed(key string, m Message, announce func(Delivery)) error {
	p := new(publication)
	defer p.free()
	if err := p.composePlain(x, key, &m); err != nil {
		return err
	}
	if err := p.routeFrom(x, nil); err != nil {
		return err
	}
	announce(Delivery{message: p.pack()})
	return p.send(x.vhost, nil, m.Optional, false).err
}

func (b *Broker) restartFor(connections []*Connection, doomed func(*Queue) bool) {
	closeConnections(connections, errRestarted)
	for q := range b.queues {
		if q.survives() || doomed(q) {
			q.restart()
		}
	}
}

func (c *Connection) cancelConsumers() (count int) {
	for _, q := range c.vhost.Queues() {
		count += q.cancelOnPurpose(func(consumer *Consumer) bool {
			return q.owner == nil && consumer.channel != nil && consumer.channel.connection == c
		})
	}
	return count
}
