package admin_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

func TestTheTopologyExportsAsMermaid(t *testing.T) {
	s := newSite(t)
	orders := must(s.DeclareExchange("orders", warren.Topic, &warren.ExchangeOptions{AlternateExchange: "amq.fanout"}))
	q := must(s.DeclareQueue(`<b>"x"]`, &warren.QueueOptions{DeadLetterExchange: "failed", DeadLetterRoutingKey: "late"}))
	must(q.Bind(orders, "a.*", nil))
	must(q.Bind(orders, "b.#", nil))
	defer must(q.Consume(t.Context(), nil)).Close()
	assert.Equal(t, `flowchart LR
  n0{{"orders (topic)"}}
  n1["#60;b#62;#34;x#34;#93;"]
  n1 --> c1(["consumers: 1"])
  n2{{"amq.fanout (fanout)"}}
  n3{{"failed (missing)"}}
  n0 -->|"a.#42;, b.#35;"| n1
  n0 -.->|"alternate"| n2
  n1 -.->|"dead-letter late"| n3
`, s.get("/api/warren/topology/%2F/mermaid"))
}

func TestRouteNamesTheQueuesAndPublishesNothing(t *testing.T) {
	s := newSite(t)
	q := s.queue("q")
	must(q.Bind(must(s.Exchange("amq.topic")), "order.*", nil))
	must(q.Bind(must(s.Exchange("amq.headers")), "", warren.Table{"n": 1}))
	const route = "/api/warren/route/%2F/"
	assert.JSONEq(t, `["q"]`, s.get(route+"amq.topic?key=order.paid"))
	assert.JSONEq(t, `[]`, s.get(route+"amq.topic?key=order"))
	assert.JSONEq(t, `["q"]`, s.get(route+"amq.default?key=q"))
	assert.JSONEq(t, `["q"]`, s.get(route+"amq.headers?headers="+url.QueryEscape(`{"n":1}`)))
	s.refused(400, "GET "+route+"amq.headers?headers=5", "", "invalid headers")
	assert.Zero(t, q.Stats().Enqueued)
}
