package warren_test

import (
	"testing"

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

func TestStreamsAreNotImplemented(t *testing.T) {
	b := newBroker(t)
	requireHarmlessRefusal(t, b, 540, warren.ErrNotImplemented, func() error {
		return onlyError(b.DeclareQueue("s", &warren.QueueOptions{Durable: true, Type: "stream"}))
	})
}

func TestNoQueueTypeIsTheSameAsClassic(t *testing.T) {
	untyped, classic := &warren.QueueOptions{Durable: true}, &warren.QueueOptions{Durable: true, Type: warren.Classic}
	for _, pair := range [][2]*warren.QueueOptions{{untyped, classic}, {classic, untyped}} {
		b, _, q := channelAndQueue(t, pair[0])
		assert.Same(t, q, must(b.DeclareQueue("q", pair[1])))
		requireReply(t, onlyError(b.DeclareQueue("q", quorumWith(warren.QueueOptions{}))), 406, warren.ErrConflict)
	}
}
