package warren

import (
	"cmp"
	"slices"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/property"
)

// deadLetter is a message that has died and is still to be routed. That needs
// other queues' locks, so it happens once this queue's is released.
type deadLetter struct {
	backlog.Entry
	reason   Reason
	settings *settings
	buried   bool // some queue has taken it
}

func (q *Queue) deadLetterLocked(e backlog.Entry, reason Reason) {
	if q.settings.deadLetterExchange == "" {
		q.discardLocked(e, reason)
		return
	}
	q.dead = append(q.dead, deadLetter{Entry: e, reason: reason, settings: q.settings})
	q.dying++
	q.chores = true
}

// buryAll routes the queue's dead letters, and those that they cause in turn. A
// work list keeps a long chain off the stack, and one queue's locks apart from
// the next one's.
func (q *Queue) buryAll() {
	work := []*Queue{q}
	for len(work) > 0 {
		next := work[0]
		work = work[1:]
		next.bury(&work)
	}
}

func (q *Queue) bury(work *[]*Queue) {
	q.burying.Lock()
	defer q.burying.Unlock()
	q.lock()
	letters := q.dead
	q.dead = nil
	q.mu.Unlock()

	for batch := range slices.Chunk(letters, 256) { // memory comes back as a long run goes
		for i := range batch {
			q.forward(&batch[i], work)
		}
		q.lock()
		for _, l := range batch {
			if q.dying--; l.buried {
				q.counters.DeadLettered++
				q.retireLocked(l.Entry, true)
			} else {
				q.discardLocked(l.Entry, l.reason)
			}
		}
		q.unlockLeavingDead() // whoever added more is waiting to bury them
		clear(batch)
	}
}

// forward records the death, routes the message, drops the routes that close a
// cycle, and delivers it. If that fails, it leaves the reason in l.
func (q *Queue) forward(l *deadLetter, work *[]*Queue) {
	v := q.vhost
	name, _ := l.settings.deadLetterExchange.Text()
	x := v.exchanges.Get(name)
	if x == nil {
		l.reason = cmp.Or(v.endReason(), ReasonNoDeadLetterRoute)
		return
	}
	deaths := recordDeath(l.Message, q.name, l.reason)
	p := l.rewrite(x, deaths)
	w := x.walk(p)
	defer w.free()
	r := w.route()
	matched := r.copies()
	r.queues = slices.DeleteFunc(slices.Clone(r.queues), func(to *Queue) bool { return isCycle(deaths, to.name) })
	if matched > 0 && r.copies() == 0 {
		l.reason = ReasonCycle
		return
	}
	if r.copies() > 0 && v.broker.observers.want(EventDeadLettered) {
		v.observe(Event{Kind: EventDeadLettered, Queue: q.name, Reason: l.reason, Queues: r.queueNames()}, p)
	}
	if l.buried = !v.distribute(p, r, work).unroutable(); !l.buried {
		l.reason = cmp.Or(v.endReason(), ReasonNoDeadLetterRoute)
	}
}

// rewrite returns the message as it goes to the dead-letter exchange.
func (l *deadLetter) rewrite(x *Exchange, deaths []Death) *message.Packed {
	tables := make([]any, len(deaths))
	for i, death := range deaths {
		tables[i] = death.table()
	}
	last := deaths[0]
	headers := Table{
		deathHeader:             tables,
		"x-last-death-queue":    last.Queue,
		"x-last-death-reason":   last.Reason,
		"x-last-death-exchange": l.Message.Exchange(),
	}
	if !l.Message.Has(message.Died) {
		headers["x-first-death-queue"] = last.Queue
		headers["x-first-death-reason"] = last.Reason
		headers["x-first-death-exchange"] = last.Exchange
	}
	c := l.Message.Unpack()
	if l.Message.Has(message.Expires) {
		c.Properties = c.Properties.Without(property.Expiration)
	}
	c.Exchange, c.Properties, c.Flags = x.name, withHeaders(c.Properties, headers), c.Flags&^(message.Expires|message.Recovered)|message.Died
	if key, replaced := l.settings.deadLetterKey.Text(); replaced {
		c.Key, c.OtherKeys = key, ""
	}
	return c.Pack()
}

// isCycle reports whether a message has died in queue before, and no consumer
// has rejected it since. Such a loop would never end.
func isCycle(deaths []Death, queue string) bool {
	for _, death := range deaths {
		if death.Reason == ReasonRejected.String() {
			return false
		}
		if death.Queue == queue {
			return true
		}
	}
	return false
}
