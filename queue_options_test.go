package warren_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

func TestArgumentsThatRabbitMQRefusesAreNamed(t *testing.T) {
	b := newBroker(t)
	for name, values := range map[string][]any{
		"x-message-ttl":             {"1", 1.5, -1},
		"x-expires":                 {"1", 0},
		"x-max-length":              {"1", -1},
		"x-max-length-bytes":        {true},
		"x-max-priority":            {"1", 256},
		"x-single-active-consumer":  {"true"},
		"x-dead-letter-exchange":    {1},
		"x-dead-letter-routing-key": {"with no exchange"},
		"x-overflow":                {"spill"},
		"x-queue-type":              {"fast", 1},
		"x-delivery-limit":          {1},
	} {
		for _, value := range values {
			requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, func() error {
				_, err := b.DeclareQueue("q", &warren.QueueOptions{Args: warren.Table{name: value}})
				assert.ErrorContains(t, err, name)
				return err
			})
		}
	}
}

func TestNoQueueTypeIsTheSameAsClassic(t *testing.T) {
	untyped, classic := &warren.QueueOptions{Durable: true}, &warren.QueueOptions{Durable: true, Type: warren.Classic}
	for _, pair := range [][2]*warren.QueueOptions{{untyped, classic}, {classic, untyped}} {
		b, _, q := channelAndQueue(t, pair[0])
		assert.Same(t, q, must(b.DeclareQueue("q", pair[1])))
		requireReply(t, onlyError(b.DeclareQueue("q", quorumWith(warren.QueueOptions{}))), 406, warren.ErrConflict)
	}
}

func TestAnOptionThatCannotTakeEffectIsRefused(t *testing.T) {
	b := newBroker(t)
	for want, options := range map[string]*warren.QueueOptions{
		"routing_key_but_no_dlx_defined":   {DeadLetterRoutingKey: "k"},
		"Overflow RejectPublishDLX":        quorumWith(warren.QueueOptions{Overflow: warren.RejectPublishDLX}),
		"needs a DeadLetterExchange":       quorumWith(warren.QueueOptions{DeadLetterStrategy: warren.AtLeastOnce, Overflow: warren.RejectPublish}),
		"needs the Overflow RejectPublish": quorumWith(warren.QueueOptions{DeadLetterStrategy: warren.AtLeastOnce, DeadLetterExchange: "x"}),
		"'x-dead-letter-strategy'":         {DeadLetterStrategy: warren.AtLeastOnce, DeadLetterExchange: "x", Overflow: warren.RejectPublish},
		"'x-max-age'":                      {MaxAge: time.Hour},
		"option MaxAge":                    {Type: warren.Stream, Durable: true, MaxAge: time.Millisecond, Args: warren.Table{"x-max-age": "2s"}},
	} {
		requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, func() error {
			_, err := b.DeclareQueue("q", options)
			assert.ErrorContains(t, err, want)
			return err
		})
	}
}

func TestArgsThatAPolicyMayCompleteAreTaken(t *testing.T) {
	_, err := newBroker(t).DeclareQueue("q", quorumWith(warren.QueueOptions{
		Args: warren.Table{"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish-dlx", "x-queue-leader-locator": "min-masters"},
	}))
	assert.NoError(t, err)
}

func TestConsumerOptionsThatCannotTakeEffectAreRefused(t *testing.T) {
	_, _, q := channelAndQueue(t, nil)
	for want, options := range map[string]warren.ConsumeOptions{
		"AckTimeout":      {AutoAck: true, AckTimeout: time.Second},
		"x-stream-filter": {Args: warren.Table{"x-stream-filter": "a"}},
	} {
		_, err := q.Consume(t.Context(), &options)
		assert.ErrorIs(t, err, warren.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}
