package warren

import (
	"errors"
	"strings"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/property"
)

// DirectReplyTo gets replies without a queue of one's own. A requester consumes
// it, with auto-ack, on a [Channel], and publishes on that channel with it as
// the ReplyTo. The responder sees an address there that is unique to the
// requester, and publishes its answer to the default exchange with that key.
//
// If the requester has gone, [Exchange.Publish] returns [ErrUnroutable]. A
// channel, as in RabbitMQ, accepts the answer and drops it.
const DirectReplyTo = "amq.rabbitmq.reply-to"

var errNoReplyConsumer = invalid("fast reply consumer does not exist")

// consumeReplies makes a hidden queue that only the default exchange can find,
// and that goes with its one consumer.
func (ch *Channel) consumeReplies(o ConsumeOptions) (tag string, err error) {
	if !o.AutoAck {
		return "", invalid("reply consumer cannot acknowledge")
	}
	v := ch.vhost
	v.mu.Lock()
	var q *Queue
	if err = v.gone.err(); err == nil {
		q, err = v.addQueueLocked(randomName(DirectReplyTo+"."), queueSpec{autoDelete: true, forReplies: true}.with(""))
	}
	v.mu.Unlock()
	if err != nil {
		return "", err
	}
	if !ch.replies.CompareAndSwap(nil, q) {
		q.drop(nil)
		return "", conflict("reply consumer already set")
	}
	if tag, err = ch.consume(q, ConsumeOptions{AutoAck: true, Tag: o.Tag}); err != nil {
		ch.replies.Store(nil)
		q.drop(nil)
	}
	return tag, err
}

// addressReplies puts the channel's own address in a request.
func (ch *Channel) addressReplies(c *message.Contents) error {
	if replyTo, _ := c.Properties.Get(property.ReplyTo); replyTo != DirectReplyTo {
		return nil
	}
	q := ch.replies.Load()
	if q == nil {
		return errNoReplyConsumer
	}
	c.Properties = c.Properties.With(property.ReplyTo, q.name)
	return nil
}

// replyPseudoQueue is what declaring DirectReplyTo itself gives. RabbitMQ allows
// that for clients which declare all that they consume. It can hold nothing,
// and always acks one consumer.
func (v *VirtualHost) replyPseudoQueue() *Queue {
	q := newQueue(v, DirectReplyTo, queueSpec{}.with(""))
	q.consumers.count = 1
	q.gone.set(notFound(q.resource()))
	return q
}

// unlessLateReply forgives a channel for answering a requester who has gone.
func unlessLateReply(c *message.Contents, err error) error {
	if c.Exchange == "" && strings.HasPrefix(c.Key, DirectReplyTo+".") && errors.Is(err, ErrUnroutable) {
		return nil
	}
	return err
}
