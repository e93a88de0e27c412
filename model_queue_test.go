package warren_test

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren"
)

// The model is RabbitMQ's rules, written with slices and no thought for speed.
// This file has those of one queue, model_broker_test.go those that span
// queues, and model_test.go drives the model and a broker side by side.

const modelNone = -1 // as a limit or a TTL

// modelLower returns the stricter of two limits.
func modelLower[T int | time.Duration](a, b T) T {
	if a == modelNone || b != modelNone && b < a {
		return b
	}
	return a
}

type modelDeath struct {
	queue, reason string
	count         int
}

type modelMessage struct {
	body       string
	priority   int
	persistent bool
	ttl        time.Duration
	deaths     []modelDeath // latest first

	place    int // in its queue
	deadline time.Time
	returns  int
}

func (m modelMessage) String() string {
	return fmt.Sprintf("%.3s of %d bytes redelivered:%t deaths:%v", m.body, len(m.body), m.returns > 0, m.deaths)
}

func (m modelMessage) expired(now time.Time) bool {
	return !m.deadline.IsZero() && !m.deadline.After(now)
}

type modelDelivery struct {
	modelMessage
	queue    *modelQueue
	consumer *modelConsumer // nil for a get
	channel  *modelChannel  // nil for plain handles
	received bool
	tag      uint64
}

type modelConsumer struct {
	tag                string
	queue              *modelQueue
	channel            *modelChannel
	prefetch, priority int
	credit             int // the prefetch that counts in the choice of a single active consumer
	autoAck            bool
	held, serial       int
	starved            bool // by its channel's shared prefetch
	ended              bool
}

type modelLimits struct {
	length int
	ttl    time.Duration
}

type modelQueue struct {
	model      *model
	host, name string
	options    warren.QueueOptions // for the flags
	limits     modelLimits
	deadLetter string // the queue that its dead letters go to, or ""
	owner      *modelConnection
	bindings   map[modelRoute]bool
	deleted    bool

	ready     []modelMessage
	returned  []modelMessage // in a quorum queue these go first, as they came
	places    int
	turns     int
	refusing  bool
	consumers []*modelConsumer // by age
	rotation  []*modelConsumer // those not known to be full, by turn
	active    *modelConsumer
}

func (q *modelQueue) quorum() bool { return q.options.Type == warren.Quorum }
func (q *modelQueue) length() int  { return len(q.ready) + len(q.returned) }

func (q *modelQueue) effective() modelLimits {
	limits := q.limits
	for key, policy := range q.model.policies {
		if key.host == q.host && key.queue == q.name {
			limits = modelLimits{modelLower(limits.length, policy.length), modelLower(limits.ttl, policy.ttl)}
		}
	}
	return limits
}

func (q *modelQueue) exceeds(length int) bool {
	limit := q.effective().length
	return limit != modelNone && length > limit
}

func (q *modelQueue) rank(m modelMessage) int { return min(m.priority, q.options.MaxPriority) }

func (q *modelQueue) insert(m modelMessage) {
	q.ready = append(q.ready, m)
	slices.SortFunc(q.ready, func(a, b modelMessage) int { return cmp.Or(q.rank(b)-q.rank(a), a.place-b.place) })
}

// nextReady returns an index. A quorum queue serves high priorities first, but
// gives every third turn to the oldest message.
func (q *modelQueue) nextReady() int {
	if !q.quorum() || q.turns%3 == 2 {
		return 0
	}
	return max(0, slices.IndexFunc(q.ready, func(m modelMessage) bool { return m.priority >= 5 }))
}

func (q *modelQueue) head() modelMessage {
	if len(q.returned) > 0 {
		return q.returned[0]
	}
	return q.ready[q.nextReady()]
}

func (q *modelQueue) pop() modelMessage {
	m := q.head()
	if len(q.returned) > 0 {
		q.returned = q.returned[1:]
		return m
	}
	i := q.nextReady()
	q.ready = slices.Delete(q.ready, i, i+1)
	q.turns++
	return m
}

func (q *modelQueue) purge() (messages []modelMessage) {
	for q.length() > 0 {
		messages = append(messages, q.pop())
	}
	q.refusing, q.turns = false, 0
	return messages
}

// peek returns the ready messages in the order in which they would leave.
func (q *modelQueue) peek() []modelMessage {
	rehearsal := *q
	rehearsal.ready = slices.Clone(q.ready)
	return rehearsal.purge()
}

// heads returns the messages that can expire: the first of each priority.
func (q *modelQueue) heads() []modelMessage {
	return slices.CompactFunc(q.peek(), func(a, b modelMessage) bool { return q.rank(a) == q.rank(b) })
}

func (q *modelQueue) overdue() (modelMessage, bool) {
	for _, m := range q.heads() {
		if m.expired(q.model.now) {
			return m, true
		}
	}
	return modelMessage{}, false
}

func (q *modelQueue) expire() {
	for m, ok := q.overdue(); ok; m, ok = q.overdue() {
		if q.quorum() {
			q.pop()
		} else {
			q.ready = slices.DeleteFunc(q.ready, func(other modelMessage) bool { return other.place == m.place })
		}
		q.kill(m, "expired")
	}
	q.run()
}

func (q *modelQueue) dropsHead() bool {
	return q.options.Overflow == ""
}

// enqueue reports false if the queue refuses the message.
func (q *modelQueue) enqueue(m modelMessage) bool {
	q.places++
	m.place, m.returns, m.deadline = q.places, 0, time.Time{}
	if q.refusing && len(m.deaths) == 0 || !q.quorum() && !q.dropsHead() && q.exceeds(q.length()+1) {
		if q.options.Overflow == warren.RejectPublishDLX {
			q.kill(m, "maxlen")
		}
		return false
	}
	if ttl := modelLower(m.ttl, q.effective().ttl); ttl != modelNone {
		m.deadline = q.model.now.Add(ttl)
	}
	if q.length() == 0 && q.offer(m) {
		q.turns++
		return true
	}
	q.insert(m)
	q.run()
	return true
}

// run holds the queue to its limit, and then hands out what is alive. A quorum
// queue hands out first.
func (q *modelQueue) run() {
	q.model.stirred[q] = true
	if q.quorum() {
		q.handOut()
	}
	for q.dropsHead() && q.exceeds(q.length()) {
		q.kill(q.pop(), "maxlen")
	}
	q.refusing = q.refusing || q.quorum() && q.exceeds(q.length())
	q.handOut()
	limit := q.effective().length
	q.refusing = q.refusing && limit != modelNone && 5*q.length() > 4*limit
	if _, ok := q.overdue(); ok {
		q.model.contested = true // a timer now races with whatever comes next
	}
}

func (q *modelQueue) handOut() {
	for q.length() > 0 {
		if q.head().expired(q.model.now) {
			q.kill(q.pop(), "expired")
		} else if q.offer(q.head()) {
			q.pop()
		} else {
			break
		}
	}
}

func (q *modelQueue) kill(m modelMessage, reason string) {
	q.model.died++
	if q.deadLetter == "" {
		return
	}
	death := modelDeath{q.name, reason, 1}
	m.ttl, m.deaths = modelNone, slices.DeleteFunc(slices.Clone(m.deaths), func(d modelDeath) bool {
		same := d.queue == q.name && d.reason == reason
		if same {
			death.count += d.count
		}
		return same
	})
	m.deaths = slices.Insert(m.deaths, 0, death)
	q.model.dead = append(q.model.dead, modelDeadLetter{m, q})
}

// offer goes round the consumers of the highest priority. A full one loses its turn.
func (q *modelQueue) offer(m modelMessage) bool {
	for len(q.rotation) > 0 {
		c := slices.MaxFunc(q.rotation, func(a, b *modelConsumer) int { return a.priority - b.priority })
		q.rotation = modelWithout(q.rotation, c)
		if c.hasRoom() {
			c.held++
			q.model.held = append(q.model.held, &modelDelivery{modelMessage: m, queue: q, consumer: c, channel: c.channel})
			if !q.quorum() || c.hasRoom() {
				q.rotation = append(q.rotation, c)
			}
			return true
		}
	}
	return false
}

func (c *modelConsumer) hasRoom() bool {
	switch {
	case c.channel != nil && c.channel.closed:
		return false
	case !c.autoAck && c.held >= c.prefetch:
		return false
	case c.channel != nil && !c.queue.quorum() && c.channel.full():
		c.starved = true
		return false
	}
	return true
}

// wake puts a consumer that may be served back in the rotation.
func (q *modelQueue) wake(c *modelConsumer) {
	served := !q.options.SingleActiveConsumer || c == q.active && c.priority >= q.heir().priority || c == q.active && !q.quorum()
	if served && !c.ended && !slices.Contains(q.rotation, c) {
		q.rotation = append(q.rotation, c)
	}
}

// heir is who should be the single active consumer: the oldest of the highest priority
// or, in a quorum queue, of those among them with the largest prefetch.
func (q *modelQueue) heir() *modelConsumer {
	return slices.MaxFunc(q.consumers, func(a, b *modelConsumer) int {
		if q.quorum() && a.priority == b.priority {
			return cmp.Compare(a.credit, b.credit)
		}
		return a.priority - b.priority
	})
}

func (q *modelQueue) elect() {
	if !q.options.SingleActiveConsumer || len(q.consumers) == 0 {
		return
	}
	if q.active != nil && q.quorum() && q.active.priority < q.heir().priority {
		if q.rotation = nil; q.active.held == 0 {
			q.active = nil
		}
	}
	q.active = cmp.Or(q.active, q.heir())
	q.wake(q.active)
}

func (q *modelQueue) subscribe(c *modelConsumer) {
	q.places++
	q.consumers, c.serial = append(q.consumers, c), q.places
	q.elect()
	q.wake(c)
	q.run()
}

func (q *modelQueue) unsubscribe(c *modelConsumer) {
	c.ended, q.consumers, q.rotation = true, modelWithout(q.consumers, c), modelWithout(q.rotation, c)
	if q.active == c {
		q.active = nil
	}
	q.elect()
}

type modelVerdict string

const (
	modelAck    modelVerdict = "ack"
	modelNack   modelVerdict = "nack"
	modelReject modelVerdict = "reject"
)

// settle leaves it to the caller to run the queue.
func (q *modelQueue) settle(d *modelDelivery, verdict modelVerdict) {
	q.model.held = modelWithout(q.model.held, d)
	m := d.modelMessage
	if d.received {
		m.returns++
	}
	switch {
	case verdict == modelAck || q.deleted:
	case verdict == modelReject:
		q.kill(m, "rejected")
	case !q.quorum():
		q.insert(m)
	case m.returns > cmp.Or(q.options.DeliveryLimit, 20):
		q.kill(m, "delivery_limit")
	default:
		q.returned = append(q.returned, m)
	}
	if c := d.consumer; c != nil {
		c.held--
		q.elect()
		q.wake(c)
	}
}

func modelWithout[T comparable](list []T, item T) []T {
	return modelWhere(list, func(other T) bool { return other != item })
}

func modelWhere[T any](list []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !wanted(item) })
}
