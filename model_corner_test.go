package warren_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestGetsThatARestartRequeuesCountTowardsTheLengthLimit(t *testing.T) {
	b := newBroker(t)
	q := must(b.DeclareQueue("q", &warren.QueueOptions{Durable: true, MaxLength: 1}))
	require.NoError(t, q.Publish(t.Context(), warren.Message{Body: []byte("old"), DeliveryMode: warren.Persistent}))
	get(t, q)
	require.NoError(t, q.Publish(t.Context(), warren.Message{Body: []byte("new"), DeliveryMode: warren.Persistent}))

	require.NoError(t, b.Restart())

	assert.Equal(t, []string{"new"}, takeAll(t, q))
}

func TestUnreadAutoAcksOfAnAutoDeletedQueueDoNotOutliveTheBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t)
		q := must(b.DeclareQueue("q", &warren.QueueOptions{AutoDelete: true}))
		c := must(q.Consume(t.Context(), &warren.ConsumeOptions{AutoAck: true}))
		publish(t, q, "unread")
		require.NoError(t, c.Cancel())

		require.NoError(t, b.Close())
		time.Sleep(time.Second)

		assert.Zero(t, b.Totals().Memory)
	})
}
