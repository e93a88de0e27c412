package warren

import (
	"cmp"
	"iter"
	"slices"

	"github.com/warren/warren/internal/rabbit"
)

// Ack settles the delivery with that tag as done. With multiple it settles all
// up to that tag, or all if the tag is 0. [Delivery.Ack] does the same for one.
//
// Like Nack and Reject, it returns [ErrAlreadySettled] for a tag that is not
// outstanding on this channel. A delivery that its queue has taken back, because it
// was deleted or a timeout of release 4.3 passed, is still outstanding, and settling
// it does nothing.
func (ch *Channel) Ack(tag uint64, multiple bool) error { return ch.settle(tag, multiple, ack) }

// Nack requeues deliveries, chosen as by [Channel.Ack]. It is AMQP's basic.nack,
// which in release 4.3 does not count towards a quorum queue's delivery limit.
func (ch *Channel) Nack(tag uint64, multiple bool) error { return ch.settle(tag, multiple, ch.nack()) }

func (ch *Channel) nack() settlement {
	if ch.vhost.broker.release.CountsAcquisitions {
		return giveBack
	}
	return requeue
}

// Fail requeues a delivery, which counts towards a delivery limit in every release.
// It is AMQP's basic.reject with requeue. [Delivery.Nack] does the same.
func (ch *Channel) Fail(tag uint64) error { return ch.settle(tag, false, requeue) }

// Reject dead-letters deliveries, chosen as by [Channel.Ack].
func (ch *Channel) Reject(tag uint64, multiple bool) error { return ch.settle(tag, multiple, reject) }

// Recover requeues every delivery that has been received and not settled. It
// takes effect at once, even in a transaction.
func (ch *Channel) Recover() error {
	ch.mu.Lock()
	acks, _ := ch.tags.take(nil, 0, true, ch.nack())
	ch.applyAndUnlock(acks)
	return ch.gone.err()
}

func (ch *Channel) settle(tag uint64, multiple bool, how settlement) error {
	var one [1]pendingAck
	ch.mu.Lock()
	acks, ok := ch.tags.take(one[:0], tag, multiple, how)
	if cause := ch.gone.err(); cause != nil || !ok {
		ch.mu.Unlock()
		if cause != nil {
			return refusal(rabbit.ChannelError, ErrAlreadySettled, "delivery %d can no longer be settled: %s", tag, textOf(cause)).and(cause)
		}
		return refusal(rabbit.PreconditionFailed, ErrAlreadySettled, "unknown delivery tag %d", tag)
	}
	if ch.mode.Load() == transactionMode {
		ch.tx.acks = append(ch.tx.acks, acks...)
		ch.mu.Unlock()
		return nil
	}
	ch.applyAndUnlock(acks)
	return nil
}

// applyAndUnlock settles acks that have left the channel's tags.
func (ch *Channel) applyAndUnlock(acks []pendingAck) {
	if ch.shared.limit == 0 {
		ch.shared.give(acks)
		ch.mu.Unlock()
		settleInTurn(acks)
		return
	}
	// The shared room is freed last, or the queue just settled would always win it.
	ch.mu.Unlock()
	settleInTurn(acks)
	ch.mu.Lock()
	ch.shared.give(acks)
	ch.feedStarvedAndUnlock()
}

// pendingAck is a delivery, with its set's generation, that a channel answers for.
type pendingAck struct {
	Delivery
	tag uint64
	how settlement
}

// settleInTurn settles what a client has asked for. It goes as RabbitMQ does: gets
// first and then consumer by consumer, in order of tag, and a queue hands out what
// it can before it hears of the next.
func settleInTurn(acks []pendingAck) {
	if len(acks) < 2 || !slices.ContainsFunc(acks, func(c pendingAck) bool { return c.how != ack || c.set != acks[0].set }) {
		settleAll(acks)
		return
	}
	var later workList
	settleInTurnInto(acks, &later)
	later.run() // last, so that dead letters find the room that was freed
}

func settleInTurnInto(acks []pendingAck, later *workList) {
	for alike := range runs(acks, func(c pendingAck) settlement { return c.how }) {
		slices.SortFunc(alike, func(a, b pendingAck) int {
			return cmp.Or(byQueue(a, b), cmp.Compare(a.consumerTag(), b.consumerTag()), byRejectedPriority(a, b), cmp.Compare(a.tag, b.tag))
		})
		for ofOneSet := range runs(alike, func(c pendingAck) *unackedSet { return c.set }) {
			q := ofOneSet[0].set.queue
			q.mu.Lock()
			q.settleRunLocked(ofOneSet)
			q.unlockInto(later)
		}
	}
}

func byQueue(a, b pendingAck) int { return cmp.Compare(a.set.queue.name, b.set.queue.name) }

// byRejectedPriority is the order in which a priority queue dead-letters what is
// rejected at once: the highest priority first.
func byRejectedPriority(a, b pendingAck) int {
	if a.how != reject {
		return 0
	}
	highest := a.set.queue.maxPriority
	return cmp.Compare(min(b.message.Priority(), highest), min(a.message.Priority(), highest))
}

func (c pendingAck) consumerTag() string {
	if c.set.consumer == nil {
		return ""
	}
	return c.set.consumer.tag
}

// runs yields the stretches of acks that have the same key.
func runs[K comparable](acks []pendingAck, key func(pendingAck) K) iter.Seq[[]pendingAck] {
	return func(yield func([]pendingAck) bool) {
		for start, end := 0, 1; start < len(acks); end++ {
			if end == len(acks) || key(acks[end]) != key(acks[start]) {
				if !yield(acks[start:end]) {
					return
				}
				start = end
			}
		}
	}
}

// settleAll takes a queue's lock once for each run of its acks.
func settleAll(acks []pendingAck) {
	for len(acks) > 0 {
		q := acks[0].set.queue
		q.mu.Lock()
		acks = q.settleRunLocked(acks)
		q.unlock()
	}
}

// settleRunLocked settles the first acks, as long as they are the queue's, and
// returns the rest.
func (q *Queue) settleRunLocked(acks []pendingAck) []pendingAck {
	for ; len(acks) > 0 && acks[0].set.queue == q; acks = acks[1:] {
		if c := &acks[0]; c.set.holds(c.ref()) {
			c.set.settleLocked(c.slot, c.how)
		}
	}
	q.rebalanceLocked()
	return acks
}

// tags are a channel's outstanding deliveries, in order of tag. Settling leaves
// a hole, and the holes are removed once they are the majority.
type tags struct {
	last  uint64
	acks  []pendingAck
	start int // all before it are holes
	holes int
}

// issue returns the next tag.
func (t *tags) issue(d Delivery) uint64 {
	t.last++
	if !d.set.autoAck {
		t.acks = append(t.acks, pendingAck{Delivery: d, tag: t.last})
	}
	return t.last
}

func (t *tags) find(tag uint64) (int, bool) {
	if t.start < len(t.acks) && t.acks[t.start].tag == tag {
		return t.start, true
	}
	i, found := slices.BinarySearchFunc(t.acks, tag, func(c pendingAck, tag uint64) int { return cmp.Compare(c.tag, tag) })
	return i, found && t.acks[i].set != nil
}

// take moves acks to taken, as [Channel.Ack] chooses them.
func (t *tags) take(taken []pendingAck, tag uint64, multiple bool, how settlement) ([]pendingAck, bool) {
	first, last := t.start, len(t.acks)-1
	if tag != 0 || !multiple {
		var found bool
		if last, found = t.find(tag); !found {
			return taken, false
		}
		if !multiple {
			first = last
		}
	}
	taken = slices.Grow(taken, last+1-first)
	for i := first; i <= last; i++ {
		if c := &t.acks[i]; c.set != nil {
			taken = append(taken, pendingAck{c.Delivery, c.tag, how})
			c.Delivery = Delivery{}
			t.holes++
		}
	}
	for t.start < len(t.acks) && t.acks[t.start].set == nil {
		t.start++
	}
	if 2*t.holes > len(t.acks) {
		t.compact()
	}
	return taken, true
}

// gets counts the outstanding deliveries that no consumer asked for.
func (t *tags) gets() (count int) {
	for _, c := range t.acks {
		if c.set != nil && c.set.consumer == nil {
			count++
		}
	}
	return count
}

func (t *tags) compact() {
	t.acks = slices.DeleteFunc(t.acks, func(c pendingAck) bool { return c.set == nil })
	t.start, t.holes = 0, 0
	if cap(t.acks) > 4*max(len(t.acks), defaultPrefetch) {
		t.acks = append([]pendingAck(nil), t.acks...)
	}
}

// restore makes acks outstanding again.
func (t *tags) restore(acks []pendingAck) {
	if len(acks) > 0 {
		t.compact()
		t.acks = append(t.acks, acks...)
		slices.SortFunc(t.acks, func(a, b pendingAck) int { return cmp.Compare(a.tag, b.tag) })
	}
}
