package admin_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// That statuses and shapes are RabbitMQ's is tested in conformance. These tests
// hold the API against the broker behind it.

func TestDeclaringBindingAndDeletingReachTheBroker(t *testing.T) {
	s := newSite(t)
	s.send(201, "PUT /api/exchanges/%2F/orders", `{"type":"headers"}`)
	s.send(201, "PUT /api/queues/%2F/q", `{"arguments":{"x-max-length":5}}`)
	x, q := must(s.Exchange("orders")), must(s.Queue("q"))
	assert.False(t, q.Info().Durable)
	assert.Equal(t, int64(5), q.Info().Args["x-max-length"])

	const bindings = "/api/bindings/%2F/e/orders/q/"
	location := s.serve(s.request("POST "+bindings+"q", `{"routing_key":"a ~#","arguments":{"kind":1}}`)).Header().Get("Location")
	s.send(201, "POST "+bindings+"q", `{"routing_key":"a ~#","arguments":{"kind":2}}`)
	s.send(204, "DELETE "+bindings+location, "")
	assert.Empty(t, x.Route("", warren.Table{"kind": 1}))
	assert.Len(t, x.Route("", warren.Table{"kind": 2}), 1)

	s.send(204, "DELETE /api/queues/%2F/q", "")
	s.send(204, "DELETE /api/exchanges/%2F/orders", "")
	assert.JSONEq(t, `{"nodes":[],"edges":[]}`, s.get("/api/warren/topology/%2F"))
}

func TestAQueueShowsItsDepthsCountersAndConsumers(t *testing.T) {
	s := newSite(t)
	q := s.queue("q", "a", "bb", "ccc", "dddd")
	require.NoError(t, s.take(q).Ack())
	defer must(q.Consume(t.Context(), &warren.ConsumeOptions{Prefetch: 1, Tag: "worker"})).Close()
	s.send(201, "PUT /api/policies/%2F/p", `{"pattern":"^q","definition":{"max-length":9}}`)
	assert.JSONEq(t, `{
		"messages":3, "messages_ready":2, "messages_unacknowledged":1, "message_bytes_ready":7, "policy":"p",
		"message_stats":{"publish":4,"deliver_get":2,"ack":1,"redeliver":0,"dead_lettered":0,"discarded":0},
		"consumer_details":[{"consumer_tag":"worker","prefetch_count":1}]}`,
		s.get("/api/queues/%2F/q?columns=messages,messages_ready,messages_unacknowledged,message_bytes_ready,policy,message_stats.ack,message_stats.dead_lettered,message_stats.deliver_get,message_stats.discarded,message_stats.publish,message_stats.redeliver,"+
			"consumer_details.consumer_tag,consumer_details.prefetch_count"))
	s.send(204, "DELETE /api/queues/%2F/q/contents", "")
	assert.Equal(t, []int{0, 1}, []int{q.Stats().Ready, q.Stats().Unacked})
}

func TestListsAreSortedFilteredAndPaged(t *testing.T) {
	s := newSite(t)
	s.queue("a1", "1", "2")
	s.queue("A2")
	s.queue("b1", "1234")
	assert.Equal(t, []string{"b1", "a1", "A2"}, s.names("/api/queues?sort=name&sort_reverse=true"))
	assert.Equal(t, []string{"A2", "b1", "a1"}, s.names("/api/queues?sort=messages"))
	assert.Equal(t, []string{"A2", "b1", "a1"}, s.names("/api/queues?sort=message_stats.publish"))
	assert.Equal(t, []string{"A2", "a1", "b1"}, s.names("/api/queues?sort=message_bytes_ready"))
	assert.JSONEq(t, `{"items":[{"name":"a1"}],"item_count":1,"filtered_count":2,"total_count":3,"page":2,"page_count":2,"page_size":1}`,
		s.get("/api/queues?name=a&page=2&page_size=1&columns=name"))
	assert.JSONEq(t, `[{"name":"a1"},{"name":"b1"}]`,
		string(decode[struct{ Items json.RawMessage }](s.get("/api/queues?name=1$&use_regex=true&page=1&columns=name")).Items))
	assert.Contains(t, s.get("/api/queues?name=none&page=1"), `"items":[]`)
	s.refused(400, "GET /api/queues?page=2", "", "no page 2")
	s.refused(400, "GET /api/queues?page=1&page_size=501", "", "500")
	s.refused(400, "GET /api/queues?page=1&use_regex=true&name=(", "", "regexp")
}

func TestAPublishedMessageComesBackWithItsProperties(t *testing.T) {
	s := newSite(t)
	assert.JSONEq(t, `{"routed":false}`, s.send(200, publish, hello))
	s.queue("q")
	const properties = `{"content_type":"a/b","delivery_mode":2,"priority":3,"expiration":"600000","timestamp":1700000000,"user_id":"root",
		"headers":{"big":9007199254740993,"list":[1.5,"<b>"]}}`
	assert.JSONEq(t, `{"routed":true}`, s.send(200, publish, `{"routing_key":"q","payload":"/wAB","payload_encoding":"base64","properties":`+properties+`}`))
	got := s.send(200, "POST /api/queues/%2F/q/get", getAndKeep)
	assert.JSONEq(t, `[{"exchange":"","routing_key":"q","redelivered":false,"message_count":0,
		"payload":"/wAB","payload_bytes":3,"payload_encoding":"base64","properties":`+properties+`}]`, got)
	assert.Contains(t, got, "9007199254740993")
}

func TestGetSettlesAsItsAckModeSays(t *testing.T) {
	for mode, want := range map[string][3]uint64{
		"ack_requeue_true": {3, 0, 0}, "reject_requeue_true": {3, 0, 0}, "ack_requeue_false": {1, 2, 0}, "reject_requeue_false": {1, 0, 2},
	} {
		s := newSite(t)
		q := s.queue("q", "first", "second", "third")
		got := s.send(200, "POST /api/queues/%2F/q/get?columns=payload", fmt.Sprintf(`{"count":2,"truncate":3,"ackmode":%q,"encoding":"auto"}`, mode))
		assert.JSONEq(t, `[{"payload":"fir"},{"payload":"sec"}]`, got)
		stats := q.Stats()
		assert.Equal(t, want, [3]uint64{uint64(stats.Ready), stats.Acked, stats.Discarded}, mode)
	}
}

func TestPeekDisturbsNothingAndHasLimits(t *testing.T) {
	s := newSite(t)
	q := s.queue("q", append([]string{strings.Repeat("x", 70_000)}, make([]string, 600)...)...)
	before := q.Stats()
	peeked := decode[[]struct {
		Payload string
		Bytes   int `json:"payload_bytes"`
	}](s.get("/api/warren/peek/%2F/q?count=1000"))
	require.Len(t, peeked, 500)
	assert.Equal(t, []int{65_536, 70_000}, []int{len(peeked[0].Payload), peeked[0].Bytes})
	assert.Equal(t, before, q.Stats())
	assert.False(t, s.take(q).Redelivered())
	s.refused(400, "GET /api/warren/peek/%2F/q?count=many", "", "count")
}

func TestUsersAndPermissionsTakeEffect(t *testing.T) {
	s := newSite(t)
	connect := func() error {
		_, err := s.Connect(&warren.ConnectOptions{Credentials: &warren.Credentials{User: "ann", Password: "p"}})
		return err
	}
	s.send(201, "PUT /api/users/ann", `{"password":"p","tags":""}`)
	assert.ErrorIs(t, connect(), warren.ErrAccessRefused)
	s.send(201, "PUT /api/permissions/%2F/ann", `{"configure":"a","write":"b","read":"c"}`)
	assert.JSONEq(t, `[{"user":"ann","vhost":"/","configure":"a","write":"b","read":"c"}]`, s.get("/api/users/ann/permissions"))
	assert.NoError(t, connect())
	s.send(204, "PUT /api/users/ann", `{"tags":""}`)
	assert.ErrorIs(t, connect(), warren.ErrAccessRefused, "the password is gone")
}

func TestDefinitionsMoveToAnotherBroker(t *testing.T) {
	from, to := newSite(t), newSite(t)
	from.send(201, "PUT /api/vhosts/shop", "")
	from.send(201, "PUT /api/queues/shop/q", "")
	from.send(201, "POST /api/bindings/shop/e/amq.topic/q/q", `{"routing_key":"#"}`)
	to.send(204, "POST /api/definitions", from.get("/api/definitions"))
	assert.Equal(t, from.get("/api/definitions"), to.get("/api/definitions"))
	to.send(204, "POST /api/definitions/%2F", from.get("/api/definitions/shop"))
	assert.Equal(t, []string{"q"}, to.names("/api/queues/%2F"))
	assert.Contains(t, to.send(200, "POST /api/definitions", `{"parameters":[{"component":"shovel","vhost":"/","name":"s"}]}`), "shovel")
}

func TestClosingAConnectionGivesTheReason(t *testing.T) {
	s := newSite(t)
	connection := must(s.Connect(&warren.ConnectOptions{Label: "a -> b"}))
	require.NoError(t, must(connection.Channel(nil)).Confirm())
	assert.JSONEq(t, `[{"name":"a -> b (1)","confirm":true}]`, s.get("/api/channels?columns=name,confirm"))
	r := s.request("DELETE /api/connections/a%20-%3E%20b", "")
	r.Header.Set("X-Reason", "maintenance")
	assert.Equal(t, 204, s.serve(r).Code)
	assert.ErrorContains(t, connection.Err(), "maintenance")
}

func TestMetricsFollowTheBroker(t *testing.T) {
	s := newSite(t)
	q := s.queue("a\"b\\c\nd", "1", "2", "3", "4")
	require.NoError(t, s.take(q).Reject())
	s.take(q)
	assert.Subset(t, strings.Split(s.get("/metrics"), "\n"), []string{
		"# TYPE rabbitmq_queues gauge", "rabbitmq_queues 1",
		"# TYPE warren_messages_published_total counter", "warren_messages_published_total 4",
		`warren_messages_discarded_total{reason="rejected"} 1`,
		`rabbitmq_queue_messages_ready{queue="a\"b\\c\nd",vhost="/"} 2`,
		`rabbitmq_queue_messages_unacked{queue="a\"b\\c\nd",vhost="/"} 1`,
	})
}

func TestADeadLetterThatWaitsForItsTargetCountsAsAMessage(t *testing.T) {
	s := newSite(t)
	s.send(201, "PUT /api/queues/%2F/q", `{"durable":true,"arguments":{"x-queue-type":"quorum","x-overflow":"reject-publish",
		"x-dead-letter-exchange":"missing","x-dead-letter-strategy":"at-least-once"}}`)
	s.send(200, publish, hello)
	s.send(200, getFromQ, `{"count":1,"ackmode":"reject_requeue_false","encoding":"auto"}`)
	assert.JSONEq(t, `{"messages":1,"messages_ready":0,"messages_dlx":1}`, s.get("/api/queues/%2F/q?columns=messages,messages_ready,messages_dlx"))
	assert.Contains(t, s.get("/metrics"), `rabbitmq_queue_messages{queue="q",vhost="/"} 1`)
}
