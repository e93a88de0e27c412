package warrentest_test

import (
	"testing"
	"testing/synctest"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func TestTheReleaseHoldsWhateverTheOrderOfTheOptions(t *testing.T) {
	s := warrentest.New(t, warrentest.WithRelease("4.3"), warrentest.WithBrokerOptions(warren.Options{MaxBodySize: 9}))
	assert.Equal(t, "4.3.5", s.Connect().Properties["version"])
}

func TestAQuorumQueueOf43OverAMQP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ch, err := warrentest.New(t, warrentest.WithRelease("4.3")).Connect().Channel()
		require.NoError(t, err)
		cancelled := ch.NotifyCancel(make(chan string, 1))
		_, err = ch.QueueDeclare("q", true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
		require.NoError(t, err)
		for range 2 {
			require.NoError(t, ch.Publish("", "q", false, false, amqp.Publishing{}))
		}
		require.NoError(t, ch.Qos(1, 0, true))
		deliveries, err := ch.Consume("q", "slow", false, false, false, false, nil)
		require.NoError(t, err)

		require.NoError(t, (<-deliveries).Nack(false, true))
		require.NoError(t, (<-deliveries).Reject(true))
		assert.Equal(t, amqp.Table{"x-acquired-count": int64(2), "x-delivery-count": int64(1)}, (<-deliveries).Headers)

		assert.Equal(t, "slow", <-cancelled)
		q, err := ch.QueueDeclarePassive("q", true, false, false, false, nil)
		require.NoError(t, err)
		assert.Equal(t, 2, q.Messages)
	})
}
