package admin_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

const replay = "POST /api/warren/replay/%2F/dead"

// deadLetter has "billing" reject a message with the key, which ends in "dead".
// The queue "audit" keeps its own copy.
func (s site) deadLetter(key string, m warren.Message) (billing, dead *warren.Queue) {
	orders, failed := must(s.DeclareExchange("orders", warren.Fanout, nil)), must(s.DeclareExchange("failed", warren.Direct, nil))
	billing, dead = must(s.DeclareQueue("billing", &warren.QueueOptions{DeadLetterExchange: "failed"})), s.queue("dead")
	must(billing.Bind(orders, "", nil))
	must(s.queue("audit").Bind(orders, "", nil))
	must(dead.Bind(failed, key, nil))
	require.NoError(s.t, orders.Publish(s.t.Context(), key, m))
	require.NoError(s.t, s.take(billing).Reject())
	return billing, dead
}

func TestReplayReachesOnlyTheQueueWhereTheMessageDied(t *testing.T) {
	for key, arrivesWith := range map[string]string{"order.paid": "order.paid", "": "", "audit": "billing"} {
		s := newSite(t)
		billing, dead := s.deadLetter(key, warren.Message{Body: []byte("hello"), UserID: "ann", Headers: warren.Table{"CC": []string{"audit"}}})
		assert.JSONEq(t, `{"replayed":1,"left":0}`, s.send(200, replay, ""))
		d := s.take(billing)
		assert.Equal(t, []string{"hello", "ann", arrivesWith}, []string{d.BodyString(), d.Message().UserID, d.RoutingKey()})
		assert.Equal(t, []int{0, 1}, []int{dead.Stats().Ready, s.queue("audit").Stats().Ready})
	}
}

func TestAReplayedMessageThatDiesAgainIsADeadLetterAgain(t *testing.T) {
	s := newSite(t)
	billing, dead := s.deadLetter("order.paid", warren.Message{})
	s.send(200, replay, "")
	require.NoError(t, s.take(billing).Reject())
	assert.Equal(t, 1, dead.Stats().Ready)
}

func TestWhatCannotBeReplayedStays(t *testing.T) {
	s := newSite(t)
	s.queue("dead", "alive")
	billing, dead := s.deadLetter("order.paid", warren.Message{Body: []byte("orphan")})
	s.send(201, "PUT /api/policies/%2F/full", `{"pattern":"billing","definition":{"max-length":0,"overflow":"reject-publish"}}`)
	assert.Regexp(t, `"replayed":0,"left":2,"reason":".*billing`, s.send(200, replay, ""))
	must(billing.Delete(nil))
	assert.JSONEq(t, `{"replayed":0,"left":2,"reason":"queue 'billing' no longer exists"}`, s.send(200, replay, ""))
	assert.Equal(t, []string{"alive", "orphan"}, []string{s.take(dead).BodyString(), s.take(dead).BodyString()})
}

func TestReplayWorksAtTheMemoryLimit(t *testing.T) {
	s := newSiteWith(t, warren.Options{MemoryLimit: 1000})
	s.deadLetter("order.paid", warren.Message{Body: make([]byte, 2000)})
	require.Greater(t, s.Totals().Memory, int64(1000))
	assert.JSONEq(t, `{"replayed":1,"left":0}`, s.send(200, replay, ""))
}
