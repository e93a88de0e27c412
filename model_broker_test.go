package warren_test

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren"
)

type model struct {
	now      time.Time
	queues   []*modelQueue
	channels []*modelChannel
	policies map[modelPolicyKey]modelLimits
	held     []*modelDelivery // oldest first
	delayed  []modelPublish   // by due time
	dead     []modelDeadLetter
	died     int

	// contested means that the outcome depends on an order which RabbitMQ leaves
	// open, such as that of two queues' work, so the model can say no more.
	contested bool
	stirred   map[*modelQueue]bool // since the last dead letters were routed
}

type modelPolicyKey struct {
	host, queue string
	operator    bool
}

type modelRoute struct{ host, exchange, key string }

type modelDeadLetter struct {
	modelMessage
	from *modelQueue
}

type modelPublish struct {
	modelMessage
	route  modelRoute
	queues []*modelQueue
	delay  time.Duration
	due    time.Time
}

type modelConnection struct{ host string }

type modelClaim struct {
	*modelDelivery
	verdict modelVerdict
}

type modelOutcome struct {
	Kind     warren.NoticeKind
	Sequence uint64
}

type modelChannel struct {
	model                 *model
	connection            *modelConnection
	confirms, transacts   bool
	closed                bool
	shared, settling      int // the limit, and the room that is about to be freed
	gets                  int // outstanding when the limit was set
	lastTag, lastSequence uint64
	outcomes              []modelOutcome
	publishes             []modelPublish // uncommitted, as are the claims
	claims                []modelClaim
}

func (m *model) queue(host, name string) *modelQueue {
	for _, q := range m.queues {
		if q.host == host && q.name == name {
			return q
		}
	}
	return nil
}

func (m *model) route(r modelRoute) []*modelQueue {
	return modelWhere(m.queues, func(q *modelQueue) bool {
		for b := range q.bindings {
			if b.host == r.host && b.exchange == r.exchange && (b.key == r.key || b.exchange == "amq.fanout") {
				return true
			}
		}
		return r == modelRoute{q.host, "", q.name}
	})
}

func (m *model) publish(p modelPublish) warren.NoticeKind {
	defer m.routeDeadLetters()
	return m.enqueue(p)
}

// enqueue leaves the dead letters that it causes to the caller.
func (m *model) enqueue(p modelPublish) warren.NoticeKind {
	if p.delay > 0 {
		p.due, p.delay = m.now.Add(p.delay), 0
		m.delayed = append(m.delayed, p)
		slices.SortStableFunc(m.delayed, func(a, b modelPublish) int { return a.due.Compare(b.due) })
		return warren.NoticeAccepted
	}
	outcome := warren.NoticeUnroutable
	for _, q := range modelWhere(p.queues, func(q *modelQueue) bool { return !q.deleted }) {
		if m.stirred[q] = true; !q.enqueue(p.modelMessage) {
			outcome = warren.NoticeRefused
		} else if outcome == warren.NoticeUnroutable {
			outcome = warren.NoticeAccepted
		}
	}
	return outcome
}

func (m *model) routeDeadLetters() {
	for _, l := range m.dead {
		to := m.queue(l.from.host, l.from.deadLetter)
		m.contested = m.contested || to != l.from && m.stirred[to]
	}
	for ; len(m.dead) > 0; m.dead = m.dead[1:] {
		l := m.dead[0]
		// A loop is a return to a queue where it died, with no rejection since.
		i := slices.IndexFunc(l.deaths, func(d modelDeath) bool { return d.queue == l.from.deadLetter })
		loops := i >= 0 && !slices.ContainsFunc(l.deaths[:i+1], func(d modelDeath) bool { return d.reason == "rejected" })
		if to := m.queue(l.from.host, l.from.deadLetter); to != nil && !loops {
			to.enqueue(l.modelMessage)
		}
	}
	clear(m.stirred)
}

// advance lets time pass, from one deadline to the next.
func (m *model) advance(until time.Time) {
	for m.now.Before(until) {
		m.now = m.nextDeadline(until)
		expiring := modelWhere(m.queues, func(q *modelQueue) bool { _, ok := q.overdue(); return ok })
		for _, q := range expiring {
			q.expire()
		}
		m.routeDeadLetters()
		for ; len(m.delayed) > 0 && !m.delayed[0].due.After(m.now); m.delayed = m.delayed[1:] {
			m.contested = m.contested || len(expiring) > 0
			p := m.delayed[0]
			p.queues = m.route(p.route)
			m.publish(p)
		}
	}
}

func (m *model) nextDeadline(latest time.Time) time.Time {
	deadlines := []time.Time{latest}
	for _, p := range m.delayed {
		deadlines = append(deadlines, p.due)
	}
	for _, q := range m.queues {
		for _, head := range q.heads() {
			deadlines = append(deadlines, head.deadline)
		}
	}
	return slices.MinFunc(modelWhere(deadlines, m.now.Before), time.Time.Compare)
}

func (m *model) get(q *modelQueue, ch *modelChannel) *modelDelivery {
	if q.length() == 0 {
		return nil
	}
	d := &modelDelivery{modelMessage: q.pop(), queue: q, channel: ch, received: true}
	m.held = append(m.held, d)
	q.run()
	return d
}

// settle gives each queue its share of the claims at once.
func (m *model) settle(claims []modelClaim) {
	var queues []*modelQueue
	for _, c := range claims {
		if i := slices.Index(queues, c.queue); i < 0 {
			queues = append(queues, c.queue)
		} else if i < len(queues)-1 || claims[slices.Index(claims, c)-1].queue != c.queue {
			// Acks for one queue need not reach it together, if others lie between.
			m.contested = m.contested || c.verdict == modelAck && c.queue.length() > 0
		}
		c.queue.settle(c.modelDelivery, c.verdict)
	}
	for _, q := range queues {
		q.run()
	}
}

func modelClaims(deliveries []*modelDelivery, verdict modelVerdict) (claims []modelClaim) {
	for _, d := range deliveries {
		claims = append(claims, modelClaim{d, verdict})
	}
	return claims
}

func (m *model) heldBy(c *modelConsumer) []*modelDelivery {
	return modelWhere(m.held, func(d *modelDelivery) bool { return d.consumer == c })
}

func (m *model) stop(c *modelConsumer, requeue bool) {
	q, running := c.queue, !c.ended
	if running {
		q.unsubscribe(c)
	}
	if requeue {
		m.settle(modelClaims(m.heldBy(c), modelNack))
	}
	q.run()
	m.routeDeadLetters()
	if running && q.options.AutoDelete && len(q.consumers) == 0 {
		m.remove(q) // what was delivered can still be settled
	}
}

func (m *model) remove(q *modelQueue) {
	q.purge()
	q.deleted, m.queues = true, modelWithout(m.queues, q)
	for _, c := range q.consumers {
		q.unsubscribe(c)
	}
}

// delete voids what plain handles hold. A channel's tags stay valid.
func (m *model) delete(q *modelQueue) {
	m.remove(q)
	m.held = modelWhere(m.held, func(d *modelDelivery) bool { return d.queue != q || d.channel != nil })
}

func (ch *modelChannel) held() []*modelDelivery {
	held := modelWhere(ch.model.held, func(d *modelDelivery) bool { return d.channel == ch })
	slices.SortStableFunc(held, func(a, b *modelDelivery) int { return cmp.Compare(a.tag-1, b.tag-1) }) // those with no tag last
	return held
}

func (ch *modelChannel) outstanding() []*modelDelivery {
	return modelWhere(ch.held(), func(d *modelDelivery) bool {
		return d.received && !slices.ContainsFunc(ch.claims, func(c modelClaim) bool { return c.modelDelivery == d })
	})
}

func (d *modelDelivery) sharesPrefetch() bool {
	return d.consumer != nil && !d.consumer.autoAck && !d.queue.quorum()
}

func (ch *modelChannel) full() bool {
	return ch.shared > 0 && ch.gets+ch.settling+len(modelWhere(ch.held(), (*modelDelivery).sharesPrefetch)) >= ch.shared
}

func (ch *modelChannel) consumers() (consumers []*modelConsumer) {
	for _, q := range ch.model.queues {
		consumers = append(consumers, modelWhere(q.consumers, func(c *modelConsumer) bool { return c.channel == ch })...)
	}
	return consumers
}

// settle tells the queues first, and the shared prefetch after them.
func (ch *modelChannel) settle(claims []modelClaim) {
	ch.settling = len(modelWhere(claims, modelClaim.sharesPrefetch))
	for _, turn := range modelTurns(claims) {
		ch.model.settle(turn)
	}
	ch.model.routeDeadLetters()
	ch.settling = 0
	for _, c := range ch.consumers() {
		if c.starved && !ch.full() {
			c.starved = false
			c.queue.wake(c)
			c.queue.run()
		}
	}
}

// modelTurns parts claims as the queues hear of them: each stretch of one verdict
// goes by queue, get and consumer, and rejections then by priority.
func modelTurns(claims []modelClaim) (turns [][]modelClaim) {
	holder := func(c modelClaim) string { return c.queue.name + " " + cmp.Or(c.consumer, &modelConsumer{}).tag }
	rank := func(c modelClaim) int {
		if c.verdict != modelReject {
			return 0
		}
		return c.queue.rank(c.modelMessage)
	}
	for len(claims) > 0 {
		count := 1
		for count < len(claims) && claims[count].verdict == claims[0].verdict {
			count++
		}
		stretch := slices.SortedFunc(slices.Values(claims[:count]), func(a, b modelClaim) int {
			return cmp.Or(cmp.Compare(holder(a), holder(b)), rank(b)-rank(a), cmp.Compare(a.tag, b.tag))
		})
		for i, c := range stretch {
			if i == 0 || c.consumer == nil || c.consumer != stretch[i-1].consumer {
				turns = append(turns, nil)
			}
			turns[len(turns)-1] = append(turns[len(turns)-1], c)
		}
		claims = claims[count:]
	}
	return turns
}

func (ch *modelChannel) report(kind warren.NoticeKind) {
	if ch.confirms {
		ch.lastSequence++
	}
	if ch.confirms || kind == warren.NoticeUnroutable || kind == warren.NoticeRefused && !ch.transacts {
		ch.outcomes = append(ch.outcomes, modelOutcome{kind, ch.lastSequence})
	}
}

func (m *model) closeChannels(closing func(*modelChannel) bool) {
	var claims []modelClaim
	var consumers []*modelConsumer
	for _, ch := range modelWhere(m.channels, closing) {
		ch.closed, m.channels = true, modelWithout(m.channels, ch)
		claims = append(claims, modelClaims(ch.held(), modelNack)...)
		consumers = append(consumers, ch.consumers()...)
	}
	// Consumers give back by age, and then gets by the text of their tag.
	order := func(c modelClaim) string {
		if c.consumer == nil {
			return fmt.Sprint("get ", c.tag)
		}
		return fmt.Sprintf("consumer %9d", c.consumer.serial)
	}
	slices.SortStableFunc(claims, func(a, b modelClaim) int { return cmp.Compare(order(a), order(b)) })
	for _, claim := range claims {
		for q := claim.queue; q.quorum() && slices.Contains(consumers, q.active); {
			q.unsubscribe(q.active)
		}
	}
	m.settle(claims)
	m.routeDeadLetters()
	died := m.died
	for _, c := range consumers {
		q := c.queue
		// Which of them goes first decides whether another is active in between.
		m.contested = m.contested || len(consumers) > 1 && q.options.SingleActiveConsumer && q.quorum() && len(q.consumers) > 2
		m.stop(c, false)
	}
	m.contested = m.contested || len(consumers) > 1 && m.died > died
}

func (m *model) restart() {
	died := m.died
	m.closeChannels(func(*modelChannel) bool { return true })
	for _, q := range m.queues {
		for _, c := range q.consumers {
			q.unsubscribe(c)
		}
	}
	// Holders let go in any order, so an expired message may pass by the head or not.
	m.contested = m.contested || slices.ContainsFunc(m.held, func(d *modelDelivery) bool { return d.expired(m.now) })
	m.settle(modelClaims(m.held, modelNack))
	for _, q := range m.queues {
		q.ready = modelWhere(q.ready, func(message modelMessage) bool { return message.persistent || q.quorum() })
		if q.run(); !q.options.Durable {
			m.delete(q)
		}
	}
	m.contested = m.contested || m.died > died // which go first: these, or the transient?
}
