package warren

import (
	"cmp"
	"context"

	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/rabbit"
)

// Consume starts a consumer whose deliveries go to the channel's outbox, and
// returns its tag. Options may be nil. See also [DirectReplyTo].
//
// It returns [ErrConflict] if the tag is in use on this channel.
func (ch *Channel) Consume(queue string, options *ConsumeOptions) (tag string, err error) {
	o := orZero(options)
	ch.mu.Lock()
	err = ch.checkTagLocked(o.Tag)
	limited := ch.shared.limit > 0
	ch.mu.Unlock()
	if err != nil {
		return "", err
	}
	if queue == DirectReplyTo {
		return ch.consumeReplies(o)
	}
	q, err := ch.readable(queue)
	if err != nil {
		return "", err
	}
	if q.traits.NoSharedPrefetch && limited && (q.stream == nil || o.Prefetch != Unlimited) {
		return "", notImplemented("%s does not support global qos", q.resource())
	}
	return ch.consume(q, o)
}

func (ch *Channel) consume(q *Queue, o ConsumeOptions) (tag string, err error) {
	c, err := q.newConsumer(o, ch)
	if err == nil {
		err = c.start(o)
	}
	if err != nil {
		return "", err
	}
	return c.tag, nil
}

func (ch *Channel) checkTagLocked(tag string) error {
	if ch.gone.err() == nil && ch.consumers[tag] != nil {
		return refusal(rabbit.NotAllowed, ErrConflict, "attempt to reuse consumer tag '%s'", tag)
	}
	return ch.gone.err()
}

// register, accept and consumerEnded run under the lock of the consumer's queue.
func (ch *Channel) register(c *Consumer) error {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if err := ch.checkTagLocked(c.tag); err != nil {
		return err
	}
	insert(&ch.consumers, c.tag, c)
	return nil
}

func (ch *Channel) accept(c *Consumer) bool {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.gone.err() != nil || !ch.shared.take(c) {
		return false
	}
	ch.addNoticeLocked(Notice{Kind: NoticeDelivered, Consumer: c.tag, Delivery: c.takeNextLocked()})
	return true
}

func (ch *Channel) consumerEnded(c *Consumer) {
	ch.replies.CompareAndSwap(c.queue, nil)
	ch.mu.Lock()
	defer ch.mu.Unlock()
	delete(ch.consumers, c.tag)
	if ch.gone.err() == nil {
		ch.addNoticeLocked(Notice{Kind: NoticeConsumerEnded, Consumer: c.tag, Err: c.Err()})
	}
}

// Cancel ends a consumer. It requeues nothing: what was delivered can still be
// received and settled. It returns [ErrNotFound] if no consumer has that tag.
func (ch *Channel) Cancel(tag string) error {
	ch.mu.Lock()
	c := ch.consumers[tag]
	ch.mu.Unlock()
	if c == nil {
		return cmp.Or[error](ch.gone.err(), refusal(rabbit.NotFound, ErrNotFound, "no consumer '%s' on channel %d", tag, ch.number))
	}
	c.stop(nil, false)
	return nil
}

// Get takes the next ready message of a queue, and reports false if there is
// none. It also returns how many are left.
func (ch *Channel) Get(queue string, autoAck bool) (d Delivery, left int, ok bool, err error) {
	q, err := ch.readable(queue)
	if err != nil {
		return d, 0, false, err
	}
	q.mu.Lock()
	defer q.unlock()
	if ready, err := q.prepareGetLocked(context.Background()); !ready {
		q.counters.deliveries.emptyGets++
		return d, 0, false, err
	}
	u := &unackedSet{queue: q, channel: ch, autoAck: autoAck, ended: true}
	if !autoAck {
		u.ackTimeout = q.ackTimeoutLocked(0, ch)
	}
	ch.mu.Lock()
	if err = ch.gone.err(); err == nil {
		q.consumers.unackedSets.add(u)
		d = u.addLocked(q.ready.Pop())
		q.counters.deliveries.countGet(autoAck)
		d.generation = ch.tags.issue(d)
	}
	ch.mu.Unlock()
	if err == nil && autoAck {
		u.settleLocked(d.slot, ack)
	}
	q.dispatchLocked()
	q.collectLocked()
	return d, q.ready.Len(), err == nil, err
}

// sharedPrefetch is a limit on the unacked messages of all a channel's consumers.
type sharedPrefetch struct {
	limit   int // or 0
	used    int
	gets    int                   // unacked when the limit was set; as in RabbitMQ, they count until it is lifted
	starved fifo.Queue[*Consumer] // those that were turned away, in order
}

func (s *sharedPrefetch) full() bool { return s.limit > 0 && s.used+s.gets >= s.limit }

func (s *sharedPrefetch) take(c *Consumer) bool {
	switch {
	case c.queue.traits.NoSharedPrefetch:
	case s.full():
		if !c.starved {
			c.starved = true
			s.starved.Push(c)
		}
		return false
	case !c.autoAck:
		s.used++
	}
	return true
}

func (s *sharedPrefetch) give(acks []pendingAck) {
	for _, c := range acks {
		if c.set.consumer != nil && !c.set.queue.traits.NoSharedPrefetch {
			s.used--
		}
	}
}

// SetSharedPrefetch limits the unacked messages of all the channel's consumers
// together, on top of each one's own prefetch. While it is reached, auto-ack
// consumers wait too. Zero lifts the limit. Quorum queues do not support it.
func (ch *Channel) SetSharedPrefetch(limit int) error {
	if err := cmp.Or(ch.gone.err(), checkNotNegative("limit", limit)); err != nil {
		return err
	}
	ch.mu.Lock()
	if ch.shared.limit == 0 && limit > 0 {
		ch.shared.gets = ch.tags.gets()
	}
	ch.shared.limit = limit
	ch.feedStarvedAndUnlock()
	return nil
}

// feedStarvedAndUnlock offers shared room to the consumers that waited longest.
// Those of one queue rejoin its rotation together, so that they keep their turns.
func (ch *Channel) feedStarvedAndUnlock() {
	for ch.shared.starved.Len() > 0 && !ch.shared.full() {
		q := (*ch.shared.starved.Front()).queue
		fed := make([]*Consumer, 0, 8)
		for ch.shared.starved.Len() > 0 && (*ch.shared.starved.Front()).queue == q {
			c := ch.shared.starved.Pop()
			c.starved, fed = false, append(fed, c)
		}
		ch.mu.Unlock()
		q.mu.Lock()
		for _, c := range fed {
			c.joinRotation()
		}
		q.dispatchLocked()
		q.unlock()
		ch.mu.Lock()
	}
	ch.mu.Unlock()
}
