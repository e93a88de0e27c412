package warren

import (
	"cmp"
	"context"
	"slices"
)

// NoticeKind is what a [Notice] reports.
type NoticeKind uint8

const (
	// NoticeDelivered is a message for one of the channel's consumers.
	NoticeDelivered NoticeKind = iota + 1
	// NoticeAccepted is a publish that succeeded. It is reported in confirm mode only.
	NoticeAccepted
	// NoticeUnroutable is a publish, not Optional, that matched no queue.
	NoticeUnroutable
	// NoticeRefused is a publish that a queue refused, or that could not be made safe.
	NoticeRefused
	// NoticeConsumerEnded follows a consumer's last delivery.
	NoticeConsumerEnded
)

// String returns the kind's name.
func (k NoticeKind) String() string {
	return map[NoticeKind]string{
		NoticeDelivered: "delivered", NoticeAccepted: "accepted", NoticeUnroutable: "unroutable",
		NoticeRefused: "refused", NoticeConsumerEnded: "consumer ended",
	}[k]
}

// Notice is one item of a channel's outbox. Fields that do not apply are zero.
type Notice struct {
	Kind NoticeKind
	// Consumer is the tag of the consumer that a delivery is for, or that ended.
	Consumer string
	// Delivery is the message that is delivered, unroutable or refused.
	Delivery Delivery
	// Sequence is what Publish returned for the message.
	Sequence uint64
	// Err is what a blocking Publish would have returned, or why a consumer ended:
	// nil if it was cancelled.
	Err error
}

// largestReceive bounds the bytes of messages that one Receive hands over, but for
// the last. The broker no longer counts those that are auto-acked.
const largestReceive = 256 << 10

// Receive moves notices from the outbox to buffer, oldest first, and returns how
// many. If there are none it waits for one, or returns the error of ctx; so with
// a context that has ended, it polls. Once the channel is closed it returns why.
//
// A delivery gets its tag here and, for an auto-ack consumer, is settled here.
func (ch *Channel) Receive(ctx context.Context, buffer []Notice) (int, error) {
	if len(buffer) == 0 {
		return 0, invalid("Receive needs room for at least one notice")
	}
	ch.mu.Lock()
	for ch.outbox.Len() == 0 {
		if err := cmp.Or(ch.gone.err(), ctx.Err()); err != nil {
			ch.mu.Unlock()
			return 0, err
		}
		arrival := await(&ch.arrival)
		ch.mu.Unlock()
		select {
		case <-arrival:
		case <-ctx.Done():
		}
		ch.mu.Lock()
	}
	var autoAcked []pendingAck
	count := 0
	for size := 0; count < len(buffer) && ch.outbox.Len() > 0 && size < largestReceive; count++ {
		n := &buffer[count]
		ch.popLocked(n)
		size += n.Delivery.content().Size()
		if n.Kind == NoticeDelivered {
			if n.Delivery.set.autoAck {
				autoAcked = append(slices.Grow(autoAcked, min(len(buffer)-count, ch.outbox.Len()+1)), pendingAck{Delivery: n.Delivery})
			}
			n.Delivery.generation = ch.tags.issue(n.Delivery)
		}
	}
	if ch.outbox.Len() > 0 {
		ch.signalLocked()
	}
	ch.mu.Unlock()
	settleAll(autoAcked)
	return count, nil
}

// popLocked takes the next notice. A run of accepted publishes is kept as one,
// the last, so confirms that nobody reads cost no memory.
func (ch *Channel) popLocked(n *Notice) {
	if front := ch.outbox.Front(); front.Kind == NoticeAccepted && front.Sequence > ch.reported+1 {
		*n = Notice{Kind: NoticeAccepted, Sequence: ch.reported + 1}
	} else {
		*n = ch.outbox.Pop()
		ch.releaseFailure(*n)
	}
	ch.reported = max(ch.reported, n.Sequence)
}

func (ch *Channel) addNoticeLocked(n Notice) {
	if n.Kind == NoticeAccepted && ch.outbox.Len() > 0 && ch.outbox.Back().Kind == NoticeAccepted {
		ch.outbox.Back().Sequence = n.Sequence
		return
	}
	ch.outbox.Push(n)
	ch.signalLocked()
}

func (ch *Channel) signalLocked() {
	wake(&ch.arrival)
	if ch.connection.notify != nil && !ch.listed.Load() {
		ch.connection.list(ch)
	}
}

// releaseFailure stops counting the message of a failed publish, as its notice leaves.
func (ch *Channel) releaseFailure(n Notice) {
	if n.Kind == NoticeUnroutable || n.Kind == NoticeRefused {
		ch.vhost.broker.memory.Release(n.Delivery.message)
		ch.vhost.broker.memory.Give(failureSize)
	}
}
