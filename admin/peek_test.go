package admin_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
)

const discard = "POST /api/warren/discard/%2F/q"

type peeked struct {
	ID, Payload string
	Left        int `json:"message_count"`
}

func (s site) peek(query string) []peeked {
	return decode[[]peeked](s.get("/api/warren/peek/%2F/q" + query))
}

func choosing(m peeked) string { return fmt.Sprintf(`{"ids":[%q]}`, m.ID) }

func TestAnIDNamesOneMessageWhileOthersComeAndGo(t *testing.T) {
	for _, options := range []*warren.QueueOptions{nil, {MaxPriority: 3}, {Type: warren.Quorum, Durable: true}} {
		s := newSite(t)
		q := must(s.DeclareQueue("q", options))
		for i := range 300 {
			require.NoError(t, q.Publish(t.Context(), warren.Message{Body: fmt.Append(nil, i)}))
		}
		first, chosen := s.peek("")[0], s.peek("?skip=290&count=1")[0]
		assert.Equal(t, peeked{chosen.ID, "290", 9}, chosen)
		assert.Empty(t, s.peek("?skip=300"))

		require.NoError(t, s.take(q).Ack())
		require.NoError(t, s.take(q).Nack())
		assert.Equal(t, "290", s.get("/api/warren/peek/%2F/q/"+chosen.ID))
		s.refused(404, "GET /api/warren/peek/%2F/q/"+first.ID, "", "no longer ready")
		assert.JSONEq(t, `{"discarded":0,"left":0,"missing":1}`, s.send(200, discard, choosing(first)))
		assert.JSONEq(t, `{"discarded":1,"left":0}`, s.send(200, discard, choosing(chosen)))
		around := s.peek("?skip=288&count=2")
		assert.Equal(t, []string{"289", "291"}, []string{around[0].Payload, around[1].Payload})
		assert.Equal(t, map[warren.Reason]uint64{warren.ReasonPurged: 1}, s.Totals().Discards)
	}
}

func TestAnIDDoesNotOutliveItsQueue(t *testing.T) {
	s := newSite(t)
	q := s.queue("q", "old")
	old := s.peek("")[0]
	must(q.Delete(nil))
	s.queue("q", "new")
	assert.JSONEq(t, `{"discarded":0,"left":0,"missing":1}`, s.send(200, discard, choosing(old)))
}

func TestDiscardingTakesAChoiceAndPermission(t *testing.T) {
	s := newSite(t)
	q := s.queue("q", "kept")
	m := s.peek("")[0]
	s.refused(400, discard, "", "at least one")
	s.refused(400, "POST /api/warren/replay/%2F/q", `{"ids":[]}`, "at least one")
	s.refused(400, discard, `{"ids":["1-2x"]}`, "not an id")
	ann := s.as("ann", "management", "^other$")
	ann.refused(401, discard, choosing(m), "read access")
	ann.refused(401, "GET /api/warren/peek/%2F/q/"+m.ID, "", "read access")
	assert.Equal(t, 1, q.Stats().Ready)
}

func TestAMessageOnTheDiskCanBeReadAndDiscarded(t *testing.T) {
	s := newSiteWith(t, warren.Options{Store: must(boltstore.Open(t.TempDir())), MemoryLimit: 256 << 10})
	q := must(s.DeclareQueue("q", &warren.QueueOptions{Durable: true}))
	body := func(i int) string { return fmt.Sprintf("%-1000d", i) }
	var batch []warren.Message
	for i := range 2000 {
		batch = append(batch, warren.Message{Body: []byte(body(i))})
	}
	must(q.PublishBatch(t.Context(), batch))
	chosen := s.peek("?skip=1500&count=1")[0]
	assert.Equal(t, body(1500), s.get("/api/warren/peek/%2F/q/"+chosen.ID))
	assert.JSONEq(t, `{"discarded":1,"left":0}`, s.send(200, discard, choosing(chosen)))
	around := s.peek("?skip=1499&count=2")
	assert.Equal(t, []string{body(1499), body(1501)}, []string{around[0].Payload, around[1].Payload})
	assert.Equal(t, 1999, q.Stats().Ready)
}
