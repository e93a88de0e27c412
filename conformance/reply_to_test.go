package conformance

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

const replyTo = "amq.rabbitmq.reply-to"

func (c *client) consumeReplies(autoAck bool) (<-chan amqp.Delivery, error) {
	return c.Consume(replyTo, "", autoAck, false, false, false, nil)
}

func TestDirectReplyReachesOnlyItsRequester(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, replies := c.queue(nil), map[string]<-chan amqp.Delivery{}
		for _, requester := range []*client{c.another(), c.another()} {
			deliveries := c.subscribed(requester.consumeReplies(true))
			c.ok(requester.Publish("", q, false, false, amqp.Publishing{ReplyTo: replyTo}))
			replies[c.get(q).ReplyTo] = deliveries
		}
		assert.Len(t, replies, 2)
		for address, deliveries := range replies {
			assert.True(t, strings.HasPrefix(address, replyTo+"."), address)
			c.publish("", address, text("reply"))
			assertAddress(t, c.delivered(deliveries, "reply")[0], "", address)
		}
	})
}

func TestDirectReplyNeedsAnAutoAckConsumer(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		c.refuses(406, "reply consumer cannot acknowledge", func(c *client) error { return errorOf(c.consumeReplies(false)) })
		c.refusesToPublish(406, "fast reply consumer does not exist", "", "", amqp.Publishing{ReplyTo: replyTo})
	})
}

func TestDeclaringDirectReplyToClaimsOneConsumer(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, err := c.QueueDeclare(replyTo, false, false, false, false, nil)
		c.ok(err)
		assert.Equal(t, amqp.Queue{Name: replyTo, Consumers: 1}, q)
	})
}
