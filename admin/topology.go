package admin

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

// graph is a virtual host as the page and Mermaid draw it.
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

// edge joins two nodes, by their places in the list.
type edge struct {
	Kind string   `json:"kind"` // "binding", "alternate" or "dead-letter"
	From int      `json:"from"`
	To   int      `json:"to"`
	Keys []string `json:"keys,omitempty"`
}

// newGraph leaves out the predeclared exchanges that nothing uses, and has one
// edge for all the bindings between two nodes.
func newGraph(v warren.VirtualHostInfo) graph {
	g := graph{Nodes: []vertex{}, Edges: []edge{}}
	exchanges, queues, known := map[string]int{}, map[string]int{}, map[string]warren.ExchangeType{}
	exchange := func(name string) int {
		if _, drawn := exchanges[name]; !drawn {
			exchanges[name] = len(g.Nodes)
			g.Nodes = append(g.Nodes, vertex{Kind: record.ToExchange, Name: name, Type: string(cmp.Or(known[name], "missing"))})
		}
		return exchanges[name]
	}
	joined := map[[2]int]int{}
	bind := func(from, to int, key string) {
		if _, drawn := joined[[2]int{from, to}]; !drawn {
			joined[[2]int{from, to}] = len(g.Edges)
			g.Edges = append(g.Edges, edge{Kind: "binding", From: from, To: to})
		}
		if e := &g.Edges[joined[[2]int{from, to}]]; key != "" {
			e.Keys = append(e.Keys, key)
		}
	}

	for _, x := range v.Exchanges {
		known[x.Name] = x.Type
		if x.Name != "" && !strings.HasPrefix(x.Name, "amq.") {
			exchange(x.Name)
		}
	}
	for _, q := range v.Queues {
		queues[q.Name] = len(g.Nodes)
		g.Nodes = append(g.Nodes, vertex{record.ToQueue, q.Name, string(q.Type), q.Ready, q.Consumers})
	}
	for _, b := range v.Bindings {
		if to, present := queues[b.Destination]; b.ToExchange {
			bind(exchange(b.Source), exchange(b.Destination), bindingLabel(b))
		} else if present {
			bind(exchange(b.Source), to, bindingLabel(b))
		}
	}
	for _, x := range v.Exchanges {
		if x.AlternateExchange != nil {
			from, to := exchange(x.Name), exchange(*x.AlternateExchange)
			g.Edges = append(g.Edges, edge{Kind: "alternate", From: from, To: to})
		}
	}
	for _, q := range v.Queues {
		if q.DeadLetterExchange == nil {
			continue
		}
		e := edge{Kind: "dead-letter", From: queues[q.Name], To: exchange(*q.DeadLetterExchange)}
		if key := q.DeadLetterRoutingKey; key != nil {
			e.Keys = []string{*key}
			if to, present := queues[*key]; present && *q.DeadLetterExchange == "" {
				bind(e.To, to, "")
			}
		}
		g.Edges = append(g.Edges, e)
	}
	return g
}

func bindingLabel(b warren.BindingSpec) string {
	if args, err := record.Table(b.Args).MarshalJSON(); err == nil && b.Args != nil {
		return strings.TrimSpace(b.Key + " " + string(args))
	}
	return b.Key
}

func (c *call) topology() (any, error) { return newGraph(c.vhost.Info()), nil }

func (c *call) mermaid() (any, error) {
	g := newGraph(c.vhost.Info())
	text := bytes.NewBufferString("flowchart LR\n")
	for i, n := range g.Nodes {
		if n.Kind == record.ToExchange {
			fmt.Fprintf(text, "  n%d{{%s}}\n", i, mermaidText(cmp.Or(n.Name, defaultExchange)+" ("+n.Type+")"))
		} else {
			fmt.Fprintf(text, "  n%d[%s]\n", i, mermaidText(n.Name))
		}
		if n.Consumers > 0 {
			fmt.Fprintf(text, "  n%d --> c%[1]d([\"consumers: %d\"])\n", i, n.Consumers)
		}
	}
	for _, e := range g.Edges {
		arrow, label := "-->", strings.Join(e.Keys, ", ")
		if e.Kind != "binding" {
			arrow, label = "-.->", strings.TrimSpace(e.Kind+" "+label)
		}
		if label != "" {
			arrow += "|" + mermaidText(label) + "|"
		}
		fmt.Fprintf(text, "  n%d %s n%d\n", e.From, arrow, e.To)
	}
	return document{"text/plain; charset=utf-8", text.Bytes()}, nil
}

// mermaidText writes as an entity all that Mermaid could take for markup.
func mermaidText(s string) string {
	var quoted strings.Builder
	for _, r := range s {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" .,-()", r) {
			quoted.WriteRune(r)
		} else {
			fmt.Fprintf(&quoted, "#%d;", r)
		}
	}
	return `"` + quoted.String() + `"`
}

// route names the queues that a key, and headers in JSON, would reach.
func (c *call) route() (any, error) {
	x, err := c.exchange()
	if err != nil {
		return nil, err
	}
	query := c.r.URL.Query()
	var headers record.Table
	if err := record.Decode([]byte(cmp.Or(query.Get("headers"), "{}")), &headers); err != nil {
		return nil, fmt.Errorf("invalid headers: %w", err)
	}
	names := []string{}
	for _, q := range x.Route(query.Get("key"), headers) {
		names = append(names, q.Name())
	}
	slices.Sort(names)
	return names, nil
}
