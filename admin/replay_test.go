package admin_test

import (
	"strconv"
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
	for _, key := range []string{"order.paid", "", "audit"} {
		s := newSite(t)
		billing, dead := s.deadLetter(key, warren.Message{Body: []byte("hello"), UserID: "ann", Headers: warren.Table{"CC": []string{"audit"}}})
		assert.JSONEq(t, `{"replayed":1,"left":0}`, s.send(200, replay, ""))
		d := s.take(billing)
		assert.Equal(t, []string{"hello", "ann", key}, []string{d.BodyString(), d.Message().UserID, d.RoutingKey()})
		assert.Equal(t, []int{0, 1}, []int{dead.Stats().Ready, s.queue("audit").Stats().Ready})
	}
}

func TestAReplayedMessageKeepsItsKeyAndHistoryAndSoCanDieAgain(t *testing.T) {
	for _, key := range []string{"order.paid", "audit"} { // the second is also a queue's name
		s := newSite(t)
		billing, dead := s.deadLetter(key, warren.Message{})
		history := must(dead.Peek(1))[0].Deaths()
		s.send(200, replay, "")
		d := s.take(billing)
		assert.Equal(t, history, d.Deaths())
		require.NoError(t, d.Reject())
		deaths := s.take(dead).Deaths()
		require.Len(t, deaths, 1)
		assert.EqualValues(t, 2, deaths[0].Count)
	}
}

// dying returns a queue whose rejected messages go to "dead".
func (s site) dying(name string, options warren.QueueOptions, rejected ...string) *warren.Queue {
	options.DeadLetterRoutingKey, options.Args = "dead", warren.Table{"x-dead-letter-exchange": ""}
	q := must(s.DeclareQueue(name, &options))
	for _, body := range rejected {
		require.NoError(s.t, q.Publish(s.t.Context(), warren.Message{Body: []byte(body)}))
		require.NoError(s.t, s.take(q).Reject())
	}
	return q
}

func bodiesIn(q *warren.Queue) (bodies []string) {
	for _, d := range must(q.Peek(1 << 20)) {
		bodies = append(bodies, d.BodyString())
	}
	return bodies
}

func TestWhatReplayLeavesIsUntouched(t *testing.T) {
	for _, options := range []*warren.QueueOptions{nil, {Durable: true, Type: warren.Quorum, DeliveryLimit: 1}} {
		s := newSite(t)
		dead := must(s.DeclareQueue("dead", options))
		gone := s.dying("gone", warren.QueueOptions{}, "a")
		work := s.dying("work", warren.QueueOptions{}, "sent")
		s.dying("gone", warren.QueueOptions{}, "b", "c")
		must(gone.Delete(nil))
		for range 3 {
			assert.Contains(t, s.send(200, replay, ""), `"left":3`)
		}
		assert.Equal(t, []string{"sent"}, bodiesIn(work))
		for _, body := range []string{"a", "b", "c"} {
			d := s.take(dead)
			assert.Equal(t, body, d.BodyString())
			assert.False(t, d.Redelivered())
			assert.NotContains(t, d.Headers(), "x-delivery-count")
		}
	}
}

func TestReplayPushesNothingOutOfAFullQueue(t *testing.T) {
	s := newSite(t)
	dead := s.queue("dead")
	work := s.dying("work", warren.QueueOptions{MaxLength: 2}, "a", "b", "c")
	require.NoError(t, work.Publish(t.Context(), warren.Message{Body: []byte("live")}))
	assert.Regexp(t, `"replayed":1,"left":2,"reason":".*work`, s.send(200, replay, ""))
	assert.Equal(t, []string{"live", "a"}, bodiesIn(work))
	assert.Equal(t, []string{"b", "c"}, bodiesIn(dead))
}

func TestTwoReplaysAtOnceNeitherReorderNorMiscount(t *testing.T) {
	s := newSite(t)
	dead, bodies := s.queue("dead"), make([]string, 2000)
	for i := range bodies {
		bodies[i] = strconv.Itoa(i)
	}
	work, answers := s.dying("work", warren.QueueOptions{}, bodies...), make(chan string)
	for range 2 {
		go func() { answers <- s.serve(s.request(replay, "")).Body.String() }()
	}
	type counts struct{ Replayed, Left int }
	first, second := decode[counts](<-answers), decode[counts](<-answers)
	assert.Equal(t, counts{Replayed: len(bodies)}, counts{first.Replayed + second.Replayed, first.Left + second.Left})
	assert.Equal(t, bodies, bodiesIn(work))
	assert.Empty(t, bodiesIn(dead))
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
