package warren_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/private"
)

func TestTrafficTellsTheKindsOfPublishAndDeliveryApart(t *testing.T) {
	b := newBroker(t)
	ch := must(must(b.Connect(nil)).Channel(nil))
	must(ch.DeclareQueue("q", nil))
	q := must(ch.DeclareQueue("q", nil))
	require.NoError(t, ch.Confirm())
	must(ch.Publish(t.Context(), "", "nowhere", warren.Message{}))
	must(ch.Publish(t.Context(), "", "nowhere", warren.Message{Optional: true}))
	must(ch.Receive(t.Context(), make([]warren.Notice, 1)))
	require.NoError(t, ch.Close())
	publish(t, q, "a", "b", "c")
	require.NoError(t, get(t, q).Ack())
	assert.Equal(t, uint64(1), frontend.Management.Traffic(b).Got)
	c := must(q.Consume(t.Context(), &warren.ConsumeOptions{AutoAck: true}))
	assert.Len(t, buffered(c), 2)
	c.Close()
	_, found, _ := q.Get()
	assert.False(t, found)
	must(q.Delete(nil))
	assert.Equal(t, private.Traffic{
		ConsumedAutoAck: 2, Got: 1, GotNothing: 1, Acked: 1, ToConfirm: 2, Confirmed: 1, Returned: 1, Dropped: 1,
		QueuesDeclared: 2, QueuesCreated: 1, QueuesDeleted: 1,
	}, frontend.Management.Traffic(b))
}
