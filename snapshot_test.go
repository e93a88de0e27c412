package warren_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestASnapshotSaysWhoHoldsTheUnackedMessages(t *testing.T) {
	b := newBroker(t)
	q := must(b.DeclareQueue("q", nil))
	publish(t, q, "a", "b", "c", "d", "ready")
	ch := must(must(b.Connect(&warren.ConnectOptions{Label: "billing"})).Channel(nil))
	must(ch.Consume("q", &warren.ConsumeOptions{Tag: "worker", Prefetch: 2}))
	pollOutbox(t, ch)
	get(t, q)
	require.NoError(t, must(q.Consume(t.Context(), &warren.ConsumeOptions{Tag: "cancelled", Prefetch: 1})).Cancel())
	require.NoError(t, ch.Transact())
	require.NoError(t, ch.Ack(1, false))
	sendOn(t, ch, "q", "uncommitted")

	s := b.Snapshot()

	info := s.VirtualHosts[0].Queues[0]
	assert.Equal(t, []warren.HolderInfo{
		{Tag: "worker", Connection: "billing", Channel: 1, Unacked: 2, Consuming: true, Active: true, Prefetch: 2},
		{Unacked: 1},
		{Tag: "cancelled", Unacked: 1, Prefetch: 1},
	}, info.Holders)
	assert.EqualValues(t, len("ready"), info.ReadyBodyBytes)
	assert.Equal(t, info.QueueStats, s.QueueStats)
	assert.Equal(t, []warren.ChannelInfo{{Number: 1, Transactional: true, Consumers: 1, Unacked: 2, Uncommitted: 1}}, s.Connections[0].Channels)
}

func TestChangingASnapshotDoesNotReachTheBroker(t *testing.T) {
	b, _, _ := channelAndQueue(t, &warren.QueueOptions{DeadLetterExchange: "x"})
	applyPolicy(t, b, warren.Policy{Name: "p", Definition: warren.Table{"max-length": 1}})
	v := b.Snapshot().VirtualHosts[0]
	clear(v.Policies[0].Definition)
	clear(v.Queues[0].Args)
	*v.Queues[0].DeadLetterExchange = "changed"

	v = b.Snapshot().VirtualHosts[0]
	assert.Len(t, v.Policies[0].Definition, 1)
	assert.Equal(t, "x", v.Queues[0].Args["x-dead-letter-exchange"])
	assert.Equal(t, "x", *v.Queues[0].DeadLetterExchange)
}

func TestTotalsOutliveTheQueuesThatTheyCount(t *testing.T) {
	b, _, q := channelAndQueue(t, nil)
	other, x := must(b.DeclareQueue("other", nil)), must(b.Exchange("amq.fanout"))
	must(q.Bind(x, "", nil))
	must(other.Bind(x, "", nil))
	require.NoError(t, x.Publish(t.Context(), "", text("twice")))
	require.NoError(t, get(t, q).Nack())
	assert.Equal(t, 2, b.Totals().Ready)
	takeAll(t, q)
	must(q.Delete(nil))
	must(other.Delete(nil))

	assert.Equal(t, warren.Totals{
		QueueStats: warren.QueueStats{Counters: warren.Counters{Enqueued: 2, Delivered: 2, Redelivered: 1, Acked: 1, Discarded: 1}},
		Published:  1,
		Discards:   map[warren.Reason]uint64{warren.ReasonQueueDeleted: 1},
	}, b.Totals())
}

func TestPeekDisturbsNothing(t *testing.T) {
	b, _, q := channelAndQueue(t, nil, "a", "b", "c")
	require.NoError(t, get(t, q).Nack())
	before := b.Snapshot()

	peeked := must(q.Peek(2))

	assert.Equal(t, []string{"a*", "b"}, starredBodies(peeked))
	assert.ErrorIs(t, peeked[0].Ack(), warren.ErrInvalid)
	assert.Empty(t, must(q.Peek(0)))
	assert.Len(t, must(q.Peek(warren.Unlimited)), 3)
	assert.ErrorIs(t, onlyError(q.Peek(-1)), warren.ErrInvalid)
	assert.Equal(t, before, b.Snapshot())
}
