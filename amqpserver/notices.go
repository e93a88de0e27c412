package amqpserver

import (
	"errors"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/rabbit"
)

// The room for notices grows from the first to the second as traffic needs.
const fewestNotices, mostNotices = 4, 256

// takeNoticesLocked moves notices from a channel's outbox to the buffer, until that has
// so many bytes or a batch of deliveries. It goes on through a run of confirms and
// returns, which largestUnread bounds.
func (c *connection) takeNoticesLocked(ch *channel, bytes int) {
	for !c.closing.Load() && !ch.closing.Load() {
		count, err := ch.Receive(c.polling, c.notices)
		if count == 0 {
			if refusal := asRefusal(err); refusal != nil && c.session.Err() == nil {
				ch.closeLocked(refusal, 0)
			}
			return
		}
		ch.encodeNoticesLocked(c.notices[:count])
		enough := c.notices[count-1].Kind == warren.NoticeDelivered && (count == mostNotices || c.out.Len() >= bytes)
		clear(c.notices[:count])
		if enough {
			return
		}
		if count == len(c.notices) && count < mostNotices {
			c.notices = make([]warren.Notice, 4*count)
		}
	}
}

func (ch *channel) encodeNoticesLocked(notices []warren.Notice) {
	out := &ch.connection.out
	for i := range notices {
		switch n := &notices[i]; n.Kind {
		case warren.NoticeDelivered:
			d := n.Delivery
			out.Method(ch.number, frame.BasicDeliver).Short(n.Consumer).Uint64(d.Tag()).Bits(d.Redelivered()).
				Short(d.Exchange()).Short(d.RoutingKey()).End()
			ch.contentLocked(d)
		case warren.NoticeAccepted:
			if i+1 == len(notices) || notices[i+1].Kind != warren.NoticeAccepted {
				ch.acceptLocked(n.Sequence)
			}
		case warren.NoticeUnroutable:
			d := n.Delivery
			out.Method(ch.number, frame.BasicReturn).Uint16(rabbit.NoRoute).Short(rabbit.CodeName(rabbit.NoRoute)).Short(d.Exchange()).Short(d.RoutingKey()).End()
			ch.contentLocked(d)
			ch.confirmLocked(frame.BasicAck, n.Sequence)
		case warren.NoticeRefused:
			ch.confirmLocked(frame.BasicNack, n.Sequence)
		case warren.NoticeConsumerEnded:
			ch.consumerEndedLocked(n)
		}
	}
}

// contentLocked adds a message to the buffer. One that is auto-acked or returned has
// left the broker's count, so a large one is counted again until it is written.
func (ch *channel) contentLocked(d warren.Delivery) {
	c, properties, body := ch.connection, frontend.Broker.EncodedProperties(d), d.BodyString()
	if len(properties)+len(body) >= frame.SmallestUncopied {
		frontend.Broker.Retain(c.session, d)
		c.retained = append(c.retained, d)
	}
	c.out.Content(ch.number, properties, body, c.frameMax)
}

// acceptLocked acks a run of publishes, with one frame only if it is long. For
// each such frame amqp091-go searches all its unconfirmed publishes, so many short
// runs would put it ever further behind.
func (ch *channel) acceptLocked(last uint64) {
	const shortestCoalesced = 128
	if last-ch.confirmed >= shortestCoalesced {
		ch.confirmLocked(frame.BasicAck, last)
	}
	for ch.confirmed < last {
		ch.confirmLocked(frame.BasicAck, ch.confirmed+1)
	}
}

// confirmLocked answers for all publishes up to sequence, if they are numbered.
func (ch *channel) confirmLocked(answer frame.Method, sequence uint64) {
	if sequence != 0 {
		ch.connection.out.Method(ch.number, answer).Uint64(sequence).Bits(sequence > ch.confirmed+1).End()
		ch.confirmed = sequence
	}
}

// consumerEndedLocked comes after the consumer's last delivery, which is where
// cancel-ok belongs.
func (ch *channel) consumerEndedLocked(n *warren.Notice) {
	c := ch.connection
	if i := slices.Index(ch.cancelling, n.Consumer); i >= 0 {
		ch.cancelling = slices.Delete(ch.cancelling, i, i+1)
		c.out.Method(ch.number, frame.BasicCancelOK).Short(n.Consumer).End()
	} else if n.Err != nil && c.can("consumer_cancel_notify") {
		c.out.Method(ch.number, frame.BasicCancel).Short(n.Consumer).Bits(true).End()
	} else if errors.Is(n.Err, warren.ErrAckTimeout) {
		ch.closeLocked(asRefusal(n.Err), 0) // as the client cannot be told otherwise
	}
}
