package admin

import (
	"cmp"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

// graph is a virtual host, or a part of one, as the page and Mermaid draw it.
type graph struct {
	Nodes []vertex `json:"nodes"`
	Edges []edge   `json:"edges"`
}

type vertex struct {
	Kind      string `json:"kind"` // "exchange" or "queue"
	Name      string `json:"name"`
	Type      string `json:"type"`
	Ready     int    `json:"ready,omitempty"`
	Consumers int    `json:"consumers,omitempty"`
}

type edgeKind string

const (
	bindingEdge    edgeKind = "binding"
	alternateEdge  edgeKind = "alternate"
	deadLetterEdge edgeKind = "dead-letter"
)

// edge stands for all that joins two nodes in one way.
type edge struct {
	link
	Keys []string `json:"keys,omitempty"`
}

// link has the places of its nodes in the list.
type link struct {
	Kind edgeKind `json:"kind"`
	From int      `json:"from"`
	To   int      `json:"to"`
}

// graphBuilder adds each node and edge once. Its methods return a node's place.
type graphBuilder struct {
	graph
	vhost             *warren.VirtualHost
	exchanges, queues map[string]int
	links             map[link]int
}

func newGraphBuilder(v *warren.VirtualHost) *graphBuilder {
	return &graphBuilder{graph{[]vertex{}, []edge{}}, v, map[string]int{}, map[string]int{}, map[link]int{}}
}

func (g *graphBuilder) exchange(name string) int {
	if _, drawn := g.exchanges[name]; !drawn {
		node := vertex{Kind: record.ToExchange, Name: name, Type: "missing"}
		if x, err := g.vhost.Exchange(name); err == nil {
			node.Type = string(x.Info().Type)
		}
		g.exchanges[name], g.Nodes = len(g.Nodes), append(g.Nodes, node)
	}
	return g.exchanges[name]
}

func (g *graphBuilder) queue(q warren.QueueInfo) int {
	if _, drawn := g.queues[q.Name]; !drawn {
		g.queues[q.Name], g.Nodes = len(g.Nodes), append(g.Nodes, vertex{record.ToQueue, q.Name, string(q.Type), q.Ready, q.Consumers})
	}
	return g.queues[q.Name]
}

func (g *graphBuilder) join(kind edgeKind, from, to int, key string) {
	l := link{kind, from, to}
	if _, drawn := g.links[l]; !drawn {
		g.links[l], g.Edges = len(g.Edges), append(g.Edges, edge{link: l})
	}
	if e := &g.Edges[g.links[l]]; key != "" {
		e.Keys = append(e.Keys, key)
	}
}

// bind passes over a binding to a queue that is not there.
func (g *graphBuilder) bind(b warren.BindingSpec) {
	if b.ToExchange {
		g.join(bindingEdge, g.exchange(b.Source), g.exchange(b.Destination), bindingLabel(b))
	} else if to, drawn := g.queues[b.Destination]; drawn {
		g.join(bindingEdge, g.exchange(b.Source), to, bindingLabel(b))
	} else if q, err := g.vhost.Queue(b.Destination); err == nil {
		g.join(bindingEdge, g.exchange(b.Source), g.queue(q.Info()), bindingLabel(b))
	}
}

func bindingLabel(b warren.BindingSpec) string {
	if b.Source == "" {
		return "" // the queue's name says it
	}
	if args, err := record.Table(b.Args).MarshalJSON(); err == nil && b.Args != nil {
		return strings.TrimSpace(b.Key + " " + string(args))
	}
	return b.Key
}

// newGraph leaves out the predeclared exchanges that nothing uses.
func newGraph(v *warren.VirtualHost) graph {
	g, info := newGraphBuilder(v), v.Info()
	for _, x := range info.Exchanges {
		if x.Name != "" && !strings.HasPrefix(x.Name, "amq.") {
			g.exchange(x.Name)
		}
	}
	for _, q := range info.Queues {
		g.queue(q)
	}
	for _, b := range info.Bindings {
		g.bind(b)
	}
	for _, x := range info.Exchanges {
		if x.AlternateExchange != nil {
			g.join(alternateEdge, g.exchange(x.Name), g.exchange(*x.AlternateExchange), "")
		}
	}
	for _, q := range info.Queues {
		if q.DeadLetterExchange == nil {
			continue
		}
		to, key := g.exchange(*q.DeadLetterExchange), *cmp.Or(q.DeadLetterRoutingKey, new(string))
		if *q.DeadLetterExchange == "" {
			g.bind(warren.BindingSpec{Destination: key})
		}
		g.join(deadLetterEdge, g.queue(q), to, key)
	}
	return g.graph
}

// around keeps the nodes with the text in their names, all that leads to those, and
// all that they lead to.
func (g graph) around(text string) graph {
	var named []int
	for i, n := range g.Nodes {
		if strings.Contains(strings.ToLower(cmp.Or(n.Name, defaultExchange)), strings.ToLower(text)) {
			named = append(named, i)
		}
	}
	after := g.reach(named, func(e edge) (int, int) { return e.From, e.To })
	before := g.reach(named, func(e edge) (int, int) { return e.To, e.From })
	kept, places := graph{[]vertex{}, []edge{}}, map[int]int{}
	for i, n := range g.Nodes {
		if before[i] || after[i] {
			places[i], kept.Nodes = len(kept.Nodes), append(kept.Nodes, n)
		}
	}
	for _, e := range g.Edges {
		if after[e.From] || before[e.To] {
			e.From, e.To = places[e.From], places[e.To]
			kept.Edges = append(kept.Edges, e)
		}
	}
	return kept
}

// reach marks the nodes that some lead to, along edges in the direction that ends gives.
func (g graph) reach(start []int, ends func(edge) (from, to int)) []bool {
	next, reached := make([][]int, len(g.Nodes)), make([]bool, len(g.Nodes))
	for _, e := range g.Edges {
		from, to := ends(e)
		next[from] = append(next[from], to)
	}
	for pending := slices.Clone(start); len(pending) > 0; pending = pending[1:] {
		if n := pending[0]; !reached[n] {
			reached[n], pending = true, append(pending, next[n]...)
		}
	}
	return reached
}

func (c *call) graph() graph { return newGraph(c.vhost).around(c.r.URL.Query().Get("only")) }

func (c *call) topology() (any, error) { return c.graph(), nil }
