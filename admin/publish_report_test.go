package admin_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

func TestAPublishReportsWhatAFullQueueDid(t *testing.T) {
	for want, options := range map[string]*warren.QueueOptions{
		`"outcome":"taken","displaced":1`:             {MaxLength: 1}, // it drops an older message that is just the same
		`"outcome":"refused"`:                         {MaxLength: 1, Overflow: warren.RejectPublish},
		`"outcome":"discarded","reason":"maxlen"`:     {Args: warren.Table{"x-max-length": 0}},
		`"outcome":"dead-lettered","reason":"maxlen"`: {MaxLengthBytes: 2, DeadLetterExchange: "amq.fanout"},
	} {
		s := newSite(t)
		must(s.DeclareQueue("q", options))
		must(s.queue("dead").Bind(must(s.Exchange("amq.fanout")), "", nil))
		const line = "POST /api/warren/publish/%2F/amq.default"
		s.send(200, line, hello)
		assert.JSONEq(t, fmt.Sprintf(`{"queues":[{"name":"q",%s}],"delayed":false}`, want), s.send(200, line, hello))
	}
}

func TestAPublishReportsAMessageThatIsGoneAtOnceOrNotThereYet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		q := must(s.DeclareQueue("q", &warren.QueueOptions{MaxLength: 1, MaxPriority: 5}))
		must(q.Bind(must(s.DeclareExchange("later", warren.Fanout, &warren.ExchangeOptions{Delayed: true})), "", nil))
		send := func(exchange, properties string) string {
			return s.send(200, "POST /api/warren/publish/%2F/"+exchange, `{"routing_key":"q","payload":"","payload_encoding":"string","properties":`+properties+`}`)
		}
		assert.Contains(t, send("amq.default", `{"expiration":"0"}`), `"outcome":"discarded","reason":"expired"`)
		assert.Contains(t, send("amq.default", `{}`), `"outcome":"taken"}`)
		assert.Contains(t, send("amq.default", `{"priority":3}`), `"outcome":"discarded","reason":"maxlen"`)
		assert.JSONEq(t, `{"queues":[],"delayed":true}`, send("later", `{"headers":{"x-delay":1000}}`))
		assert.JSONEq(t, `{"queues":[],"delayed":false}`, send("amq.topic", `{}`))
	})
}

func TestASummaryCountsOneVirtualHostAndOutlivesItsQueues(t *testing.T) {
	s := newSite(t)
	full := must(s.DeclareQueue("q", &warren.QueueOptions{MaxLength: 1, Overflow: warren.RejectPublish}))
	assert.NoError(t, full.Publish(t.Context(), warren.Message{}))
	assert.ErrorIs(t, full.Publish(t.Context(), warren.Message{}), warren.ErrQueueFull)
	must(full.Delete(nil))
	assert.NoError(t, must(must(s.DeclareVirtualHost("other", nil)).DeclareQueue("q", nil)).Publish(t.Context(), warren.Message{}))
	assert.JSONEq(t, `{"publish":2,"refused":1,"messages_ready":0,"discards":{"refused":1,"queue_deleted":1}}`,
		s.get("/api/warren/summary/%2F?columns=publish,refused,messages_ready,discards"))
	assert.JSONEq(t, `{"message_stats":{"publish":3}}`, s.get("/api/overview?columns=message_stats.publish"))
}
