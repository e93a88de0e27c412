package admin_test

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

func TestALargeTopologyExportsInPartsThatMermaidTakes(t *testing.T) {
	for _, name := range []string{"q%d", strings.Repeat("_", 200) + "%d"} {
		s := newSite(t)
		for i := range 791 {
			q := s.queue(fmt.Sprintf(name, i))
			must(q.Bind(must(s.Exchange("amq.fanout")), "", nil))
			if i%10 == 0 {
				must(q.Consume(t.Context(), nil))
			}
		}
		text := s.get("/api/warren/topology/%2F/mermaid")
		assert.Equal(t, 791+80, strings.Count(text, "-->"))
		for _, part := range strings.Split(text, "```mermaid\n")[1:] {
			diagram, _, _ := strings.Cut(part, "```")
			assert.LessOrEqual(t, strings.Count(diagram, "-->"), 500)
			assert.LessOrEqual(t, len(diagram), 50_000)
			assert.Contains(t, diagram, "amq.fanout")
		}
		assert.Contains(t, text, "## Part 2 of")
	}
}

type hops struct {
	Nodes []struct{ Kind, Name string }
	Edges []struct {
		Kind     string
		From, To int
		Keys     []string
	}
	Notes []string
}

// Each binding has a twin, which leads to a queue of its own. So a real publish shows
// which bindings matched.
func TestHopsAreThoseOfARealPublish(t *testing.T) {
	types, keys := []warren.ExchangeType{warren.Direct, warren.Topic, warren.Topic, warren.Fanout, warren.Headers}, []string{"a", "b", "a.b", "a.*", "#.b", "#"}
	alternates := 0
	for seed := range uint64(40) {
		s, random := newSite(t), rand.New(rand.NewPCG(seed, 0))
		anyExchange := func() string { return fmt.Sprint("x", random.IntN(5)) }
		for i := range 5 {
			must(s.DeclareExchange(fmt.Sprint("x", i), types[random.IntN(len(types))], &warren.ExchangeOptions{AlternateExchange: fmt.Sprint("x", random.IntN(7))}))
		}
		twins := map[*warren.Queue]string{}
		for range 10 {
			from, to, key, args := must(s.Exchange(anyExchange())), anyExchange(), keys[random.IntN(len(keys))], warren.Table{"n": random.IntN(2)}
			must(must(s.Exchange(to)).Bind(from, key, args))
			hop := fmt.Sprintf(`%s %s %s {"n":%d}`, from.Name(), to, key, args["n"])
			must(s.queue(hop).Bind(from, key, args))
			twins[s.queue(hop)] = hop
		}
		for _, key := range keys[:3] {
			require.NoError(t, must(s.Exchange("x0")).Publish(t.Context(), key, warren.Message{Headers: warren.Table{"n": 1}, Optional: true}))
			var taken, bindings, queues []string
			for q, hop := range twins {
				if must(q.Purge()) > 0 {
					taken = append(taken, hop)
				}
			}
			told := decode[hops](s.get("/api/warren/hops/%2F/x0?headers=" + url.QueryEscape(`{"n":1}`) + "&key=" + key))
			for _, e := range told.Edges {
				from, to := told.Nodes[e.From], told.Nodes[e.To]
				switch {
				case e.Kind == "alternate":
					alternates++
					assert.NotRegexp(t, "(?m)^"+from.Name, strings.Join(taken, "\n"), "seed %d: a binding matched", seed)
				case to.Kind == "queue":
					queues = append(queues, to.Name)
				default:
					for _, label := range e.Keys {
						bindings = append(bindings, from.Name+" "+to.Name+" "+label)
					}
				}
			}
			assert.ElementsMatch(t, taken, bindings, "seed %d, key %s", seed, key)
			assert.ElementsMatch(t, taken, queues, "seed %d, key %s", seed, key)
		}
	}
	assert.NotZero(t, alternates)
}

func TestHopsSayWhyAKeyReachesNothing(t *testing.T) {
	s := newSite(t)
	must(s.DeclareExchange("orphan", warren.Direct, &warren.ExchangeOptions{AlternateExchange: "gone"}))
	must(s.queue("q").Bind(must(s.Exchange("amq.topic")), "a", nil))
	for exchange, why := range map[string]string{
		"orphan":      "orphan has no bindings, and its alternate exchange gone does not exist.",
		"amq.topic":   "No binding of amq.topic matches.",
		"amq.default": "The default exchange takes the key as a queue's name, and no queue has that name.",
	} {
		assert.Equal(t, []string{why}, decode[hops](s.get("/api/warren/hops/%2F/"+exchange+"?key=b")).Notes)
	}
	assert.Len(t, decode[hops](s.get("/api/warren/hops/%2F/amq.default?key=q")).Edges, 1)
	s.refused(400, "GET /api/warren/hops/%2F/amq.topic?key="+strings.Repeat("k", 256), "", "255")
}
