package admin

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/warren/warren/internal/record"
)

// Mermaid refuses a diagram beyond its maxEdges or maxTextSize, and a diagram
// cannot raise them.
const (
	mostMermaidEdges = 500
	mostMermaidText  = 50_000
	longestLabel     = 1000
	mermaidHead      = "flowchart LR\n"
)

// mermaid answers with one diagram or, if that would be too large, with Markdown
// that has several.
func (c *call) mermaid() (any, error) {
	diagrams := splitIntoDiagrams(c.graph())
	if len(diagrams) == 1 {
		return document{"text/plain; charset=utf-8", []byte(diagrams[0].String())}, nil
	}
	var text bytes.Buffer
	for i, d := range diagrams {
		fmt.Fprintf(&text, "## Part %d of %d\n\n```mermaid\n%s```\n\n", i+1, len(diagrams), d)
	}
	return document{"text/markdown; charset=utf-8", text.Bytes()}, nil
}

// diagram is some edges, with their nodes.
type diagram struct {
	nodes        map[int]string
	edges        []string
	arrows, size int
}

func (d *diagram) String() string {
	text := []string{mermaidHead}
	for _, i := range slices.Sorted(maps.Keys(d.nodes)) {
		text = append(text, d.nodes[i])
	}
	return strings.Join(append(text, d.edges...), "")
}

// add takes a line, which may be empty, and the nodes that it needs. It reports
// false if they may not fit.
func (d *diagram) add(g graph, line string, nodes ...int) bool {
	added, arrows, size := map[int]string{}, d.arrows+min(len(line), 1), d.size+len(line)
	for _, i := range nodes {
		if d.nodes[i] == "" {
			added[i] = mermaidNode(i, g.Nodes[i])
			arrows, size = arrows+min(g.Nodes[i].Consumers, 1), size+len(added[i])
		}
	}
	if arrows > mostMermaidEdges || len(mermaidHead)+size > mostMermaidText {
		return false
	}
	maps.Copy(d.nodes, added)
	d.edges, d.arrows, d.size = append(d.edges, line), arrows, size
	return true
}

func splitIntoDiagrams(g graph) []*diagram {
	all, joined := []*diagram{{nodes: map[int]string{}}}, make([]bool, len(g.Nodes))
	add := func(line string, nodes ...int) {
		if !all[len(all)-1].add(g, line, nodes...) {
			all = append(all, &diagram{nodes: map[int]string{}})
			all[len(all)-1].add(g, line, nodes...) // names and labels are short enough to fit alone
		}
	}
	for _, e := range g.Edges {
		add(mermaidEdge(e), e.From, e.To)
		joined[e.From], joined[e.To] = true, true
	}
	for i := range g.Nodes {
		if !joined[i] {
			add("", i)
		}
	}
	return all
}

func mermaidNode(i int, n vertex) string {
	if n.Kind == record.ToExchange {
		return fmt.Sprintf("  n%d{{%s}}\n", i, mermaidText(cmp.Or(n.Name, defaultExchange)+" ("+n.Type+")"))
	}
	text := fmt.Sprintf("  n%d[%s]\n", i, mermaidText(n.Name))
	if n.Consumers > 0 {
		text += fmt.Sprintf("  n%d --> c%[1]d([\"consumers: %d\"])\n", i, n.Consumers)
	}
	return text
}

func mermaidEdge(e edge) string {
	arrow, label := "-->", strings.Join(e.Keys, ", ")
	if len(label) > longestLabel {
		label = strings.ToValidUTF8(label[:longestLabel], "") + " ..."
	}
	if e.Kind != bindingEdge {
		arrow, label = "-.->", strings.TrimSpace(string(e.Kind)+" "+label)
	}
	if label != "" {
		arrow += "|" + mermaidText(label) + "|"
	}
	return fmt.Sprintf("  n%d %s n%d\n", e.From, arrow, e.To)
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
