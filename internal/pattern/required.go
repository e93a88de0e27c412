package pattern

import (
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

// edge stands on both sides of a name, so that text at its start or end can be
// looked for as any other is. In a name itself it only makes a search find more.
const edge = "\x00"

// A clause is some texts, of which every name that matches contains at least one.
type clause []string

// strength is the length of the clause's shortest text.
func (c clause) strength() int {
	return len(slices.MinFunc(c, func(a, b string) int { return len(a) - len(b) }))
}

func strongest(clauses []clause) clause {
	return slices.MaxFunc(clauses, func(a, b clause) int { return a.strength() - b.strength() })
}

// requiredBy returns the clauses that it can tell from an expression, if any.
func requiredBy(node *syntax.Regexp) (clauses []clause) {
	switch node.Op {
	case syntax.OpCapture, syntax.OpPlus:
		return requiredBy(node.Sub[0])
	case syntax.OpLiteral:
		return requiredBySequence([]*syntax.Regexp{node})
	case syntax.OpConcat:
		return requiredBySequence(node.Sub)
	case syntax.OpAlternate:
		var either clause
		for _, sub := range node.Sub {
			branch := requiredBy(sub)
			if branch == nil {
				return nil
			}
			either = append(either, strongest(branch)...)
		}
		return []clause{either}
	}
	return nil
}

func requiredBySequence(nodes []*syntax.Regexp) (clauses []clause) {
	for i, node := range nodes {
		if node.Op != syntax.OpLiteral {
			clauses = append(clauses, requiredBy(node)...)
			continue
		}
		// Neither of these stands for its own bytes alone.
		if node.Flags&syntax.FoldCase != 0 || slices.Contains(node.Rune, utf8.RuneError) {
			continue
		}
		text := string(node.Rune)
		if i > 0 && nodes[i-1].Op == syntax.OpBeginText {
			text = edge + text
		}
		if i+1 < len(nodes) && nodes[i+1].Op == syntax.OpEndText {
			text += edge
		}
		clauses = append(clauses, clause{text})
	}
	return clauses
}
