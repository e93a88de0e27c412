package warren

import (
	"cmp"
	"iter"
	"slices"
)

// Ack settles the delivery with that tag as done. With multiple it settles all
// up to that tag, or all if the tag is 0. [Delivery.Ack] does the same for one.
//
// Like Nack and Reject, it returns [ErrAlreadySettled] for a tag that is not
// outstanding on this channel.
func (ch *Channel) Ack(tag uint64, multiple bool) error { return ch.settle(tag, multiple, ack) }

// Nack requeues deliveries, chosen as by [Channel.Ack].
func (ch *Channel) Nack(tag uint64, multiple bool) error { return ch.settle(tag, multiple, requeue) }

// Reject dead-letters deliveries, chosen as by [Channel.Ack].
func (ch *Channel) Reject(tag uint64, multiple bool) error { return ch.settle(tag, multiple, reject) }

// Recover requeues every delivery that has been received and not settled. It
// takes effect at once, even in a transaction.
func (ch *Channel) Recover() error {
	ch.mu.Lock()
	claims, _ := ch.tags.take(nil, 0, true, requeue)
	ch.applyAndUnlock(claims)
	return ch.gone.err()
}

func (ch *Channel) settle(tag uint64, multiple bool, how settlement) error {
	var one [1]claim
	ch.mu.Lock()
	claims, ok := ch.tags.take(one[:0], tag, multiple, how)
	if cause := ch.gone.err(); cause != nil || !ok {
		ch.mu.Unlock()
		if cause != nil {
			return refusal(codeChannelError, ErrAlreadySettled, "delivery %d can no longer be settled: %s", tag, textOf(cause)).and(cause)
		}
		return refusal(codePreconditionFailed, ErrAlreadySettled, "unknown delivery tag %d", tag)
	}
	if ch.mode.Load() == transactionMode {
		ch.tx.claims = append(ch.tx.claims, claims...)
		ch.mu.Unlock()
		return nil
	}
	ch.applyAndUnlock(claims)
	return nil
}

// applyAndUnlock settles claims that have left the channel's tags.
func (ch *Channel) applyAndUnlock(claims []claim) {
	if ch.shared.limit == 0 {
		ch.shared.give(claims)
		ch.mu.Unlock()
		settleInTurn(claims)
		return
	}
	// The shared room is freed last, or the queue just settled would always win it.
	ch.mu.Unlock()
	settleInTurn(claims)
	ch.mu.Lock()
	ch.shared.give(claims)
	ch.feedStarvedAndUnlock()
}

// claim is a delivery, with its holder's ticket, that a channel answers for.
type claim struct {
	Delivery
	tag uint64
	how settlement
}

// settleInTurn settles what a client has asked for. Unless all are acks, it goes
// as RabbitMQ does: gets first and then consumer by consumer, in order of tag,
// and a queue hands out what comes back before it hears of the next.
func settleInTurn(claims []claim) {
	if len(claims) < 2 || !slices.ContainsFunc(claims, func(c claim) bool { return c.how != ack }) {
		settleClaims(claims)
		return
	}
	var bereaved []*Queue
	for alike := range runs(claims, func(c claim) settlement { return c.how }) {
		slices.SortFunc(alike, func(a, b claim) int {
			return cmp.Or(byQueue(a, b), cmp.Compare(a.consumerTag(), b.consumerTag()), cmp.Compare(a.tag, b.tag))
		})
		for held := range runs(alike, func(c claim) *holder { return c.holder }) {
			q := held[0].holder.queue
			q.mu.Lock()
			if q.settleRunLocked(held); q.unlockLeavingDead() {
				bereaved = append(bereaved, q)
			}
		}
	}
	for _, q := range bereaved { // last, so that dead letters find the room that was freed
		q.buryAll()
	}
}

func byQueue(a, b claim) int { return cmp.Compare(a.holder.queue.name, b.holder.queue.name) }

func (c claim) consumerTag() string {
	if c.holder.consumer == nil {
		return ""
	}
	return c.holder.consumer.tag
}

// runs yields the stretches of claims that have the same key.
func runs[K comparable](claims []claim, key func(claim) K) iter.Seq[[]claim] {
	return func(yield func([]claim) bool) {
		for start, end := 0, 1; start < len(claims); end++ {
			if end == len(claims) || key(claims[end]) != key(claims[start]) {
				if !yield(claims[start:end]) {
					return
				}
				start = end
			}
		}
	}
}

// settleClaims takes a queue's lock once for each run of its claims.
func settleClaims(claims []claim) {
	for len(claims) > 0 {
		q := claims[0].holder.queue
		q.mu.Lock()
		claims = q.settleRunLocked(claims)
		q.unlock()
	}
}

// settleRunLocked settles the first claims, as long as they are the queue's, and
// returns the rest.
func (q *Queue) settleRunLocked(claims []claim) []claim {
	for ; len(claims) > 0 && claims[0].holder.queue == q; claims = claims[1:] {
		if c := &claims[0]; c.holder.holds(c.Delivery) {
			c.holder.settleLocked(c.slot, c.how)
		}
	}
	q.rebalanceLocked()
	return claims
}

// tags are a channel's outstanding deliveries, in order of tag. Settling leaves
// a hole, and the holes are squeezed out once they are the majority.
type tags struct {
	last   uint64
	claims []claim
	start  int // all before it are holes
	holes  int
}

// issue returns the next tag.
func (t *tags) issue(d Delivery) uint64 {
	if t.last++; !d.holder.autoAck {
		t.claims = append(t.claims, claim{Delivery: d, tag: t.last})
	}
	return t.last
}

func (t *tags) find(tag uint64) (int, bool) {
	if t.start < len(t.claims) && t.claims[t.start].tag == tag {
		return t.start, true
	}
	i, found := slices.BinarySearchFunc(t.claims, tag, func(c claim, tag uint64) int { return cmp.Compare(c.tag, tag) })
	return i, found && t.claims[i].holder != nil
}

// take moves claims to taken, as [Channel.Ack] chooses them.
func (t *tags) take(taken []claim, tag uint64, multiple bool, how settlement) ([]claim, bool) {
	first, last := t.start, len(t.claims)-1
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
		if c := &t.claims[i]; c.holder != nil {
			taken = append(taken, claim{c.Delivery, c.tag, how})
			c.Delivery = Delivery{}
			t.holes++
		}
	}
	for t.start < len(t.claims) && t.claims[t.start].holder == nil {
		t.start++
	}
	if 2*t.holes > len(t.claims) {
		t.squeeze()
	}
	return taken, true
}

// gets counts the outstanding deliveries that no consumer asked for.
func (t *tags) gets() (count int) {
	for _, c := range t.claims {
		if c.holder != nil && c.holder.consumer == nil {
			count++
		}
	}
	return count
}

func (t *tags) squeeze() {
	t.claims = slices.DeleteFunc(t.claims, func(c claim) bool { return c.holder == nil })
	t.start, t.holes = 0, 0
	if cap(t.claims) > 4*max(len(t.claims), defaultPrefetch) {
		t.claims = append([]claim(nil), t.claims...)
	}
}

// restore makes claims outstanding again.
func (t *tags) restore(claims []claim) {
	if len(claims) > 0 {
		t.squeeze()
		t.claims = append(t.claims, claims...)
		slices.SortFunc(t.claims, func(a, b claim) int { return cmp.Compare(a.tag, b.tag) })
	}
}
