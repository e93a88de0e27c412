package admin

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/record"
)

// readRoute returns what a question about a route names: the headers are in JSON.
func (c *call) readRoute() (x *warren.Exchange, key string, headers record.Table, err error) {
	if x, err = c.exchange(); err != nil {
		return nil, "", nil, err
	}
	query := c.r.URL.Query()
	if err := record.Decode([]byte(cmp.Or(query.Get("headers"), "{}")), &headers); err != nil {
		return nil, "", nil, fmt.Errorf("invalid headers: %w", err)
	}
	return x, query.Get("key"), headers, nil
}

// route names the queues that a message would reach.
func (c *call) route() (any, error) {
	x, key, headers, err := c.readRoute()
	if err != nil {
		return nil, err
	}
	names := []string{}
	for _, q := range x.Route(key, headers) {
		names = append(names, q.Name())
	}
	slices.Sort(names)
	return names, nil
}

// hops is the part of the graph that a message would pass through.
type hops struct {
	graph
	Notes []string `json:"notes"` // on where it would stop, and why
}

func (c *call) hops() (any, error) {
	x, key, headers, err := c.readRoute()
	if err != nil {
		return nil, err
	}
	trace, err := frontend.Inspection.Trace(x, key, headers)
	if err != nil {
		return nil, err
	}
	g := newGraphBuilder(c.vhost)
	g.exchange(x.Name())
	slices.SortFunc(trace.Bindings, func(a, b warren.BindingSpec) int { // so that the same question gets the same answer
		return cmp.Or(cmp.Compare(a.Destination, b.Destination), cmp.Compare(a.Source, b.Source), cmp.Compare(bindingLabel(a), bindingLabel(b)))
	})
	for _, b := range trace.Bindings {
		g.bind(b)
	}
	for _, b := range trace.Alternates {
		g.join(alternateEdge, g.exchange(b.Source), g.exchange(b.Destination), "")
	}
	notes := []string{}
	if x.Info().Internal {
		notes = append(notes, fmt.Sprintf("%s is internal, so only other exchanges can send to it.", x.Name()))
	}
	for _, end := range trace.DeadEnds {
		notes = append(notes, explainDeadEnd(end))
	}
	for _, n := range g.Nodes {
		if n.Type == "x-random" {
			notes = append(notes, fmt.Sprintf("%s picks a binding at random, and this is one pick.", n.Name))
		}
	}
	return hops{g.graph, notes}, nil
}

func explainDeadEnd(x *warren.Exchange) string {
	if x.Name() == "" {
		return "The default exchange takes the key as a queue's name, and no queue has that name."
	}
	why := fmt.Sprintf("No binding of %s matches", x.Name())
	if len(x.Bindings()) == 0 {
		why = x.Name() + " has no bindings"
	}
	if alternate := x.Info().AlternateExchange; alternate != nil && *alternate != "" {
		return fmt.Sprintf("%s, and its alternate exchange %s does not exist.", why, *alternate)
	}
	return why + "."
}
