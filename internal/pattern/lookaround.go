package pattern

import (
	"regexp"
	"regexp/syntax"
	"slices"
)

// A look-around depends only on the position in the name. So each is run once
// over the whole name, to find the positions at which it holds, and to the
// expression around it, it is then an assertion like ^ or \b.
//
// Go's parser does the parsing: it is shown each look-around as a named group.

// direction is one of the four kinds of look-around.
type direction struct{ ahead, negated bool }

var (
	groupNames = map[string]string{"(?=": "__ahead", "(?!": "__not_ahead", "(?<=": "__behind", "(?<!": "__not_behind"}
	directions = map[string]direction{
		"__ahead": {ahead: true}, "__not_ahead": {ahead: true, negated: true}, "__behind": {}, "__not_behind": {negated: true},
	}
)

// tokens finds the openings of look-arounds, and the places where the same
// characters open nothing: quoted text, escapes and classes.
var tokens = regexp.MustCompile(`(?s)\(\?<?[=!]|\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]])*\]`)

func markLookArounds(expression string) string {
	return tokens.ReplaceAllStringFunc(expression, func(token string) string {
		if name, opens := groupNames[token]; opens {
			return "(?P<" + name + ">"
		}
		return token
	})
}

// program is one look-around, or the whole pattern.
type program struct {
	*syntax.Prog
	direction
	group int // the number of the group that stands for it
}

const wholePattern = -1

// compileAll empties the groups in tree that are look-arounds.
func compileAll(tree *syntax.Regexp) (programs []program, err error) {
	add := func(body *syntax.Regexp, d direction, group int) {
		if d.ahead {
			reverse(body)
		}
		compiled, failure := syntax.Compile(body.Simplify())
		if failure != nil {
			err = failure
		}
		programs = append(programs, program{compiled, d, group})
	}
	var visit func(*syntax.Regexp)
	visit = func(node *syntax.Regexp) {
		for _, sub := range node.Sub {
			visit(sub)
		}
		if d, looks := directions[node.Name]; looks {
			add(node.Sub[0], d, node.Cap)
			node.Sub[0] = &syntax.Regexp{Op: syntax.OpEmptyMatch}
		}
	}
	visit(tree)
	add(tree, direction{}, wholePattern)
	return programs, err
}

// reverse makes an expression match from right to left.
func reverse(node *syntax.Regexp) {
	switch node.Op {
	case syntax.OpLiteral:
		slices.Reverse(node.Rune)
	case syntax.OpConcat:
		slices.Reverse(node.Sub)
	}
	for _, sub := range node.Sub {
		reverse(sub)
	}
}

// run returns whether the program holds at each position of text, given the same
// for the look-arounds inside it. It starts a match at every position, and notes
// where one ends. A look-ahead runs backwards, so that is where it begins.
func (p program) run(text []rune, inner map[int][]bool) []bool {
	holds := make([]bool, len(text)+1)
	visited := make([]int, len(p.Inst)) // one more than the step that last reached each
	var current, next []uint32
	for step := range holds {
		at := step
		if p.ahead {
			at = len(text) - step
		}
		before, after := runeAt(text, at-1), runeAt(text, at)
		consumed := after
		if p.ahead {
			consumed = before
		}
		holds[at] = p.negated
		current = append(current, uint32(p.Start))
		for i := 0; i < len(current); i++ {
			if visited[current[i]] > step {
				continue
			}
			visited[current[i]] = step + 1
			switch inst := &p.Inst[current[i]]; inst.Op {
			case syntax.InstMatch:
				holds[at] = !p.negated
			case syntax.InstAlt, syntax.InstAltMatch:
				current = append(current, inst.Out, inst.Arg)
			case syntax.InstNop:
				current = append(current, inst.Out)
			case syntax.InstCapture:
				if look := inner[int(inst.Arg/2)]; look == nil || look[at] {
					current = append(current, inst.Out)
				}
			case syntax.InstEmptyWidth:
				if inst.MatchEmptyWidth(before, after) {
					current = append(current, inst.Out)
				}
			case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
				if inst.MatchRune(consumed) {
					next = append(next, inst.Out)
				}
			}
		}
		current, next = next, current[:0]
	}
	return holds
}

// runeAt returns -1 outside the text, as package syntax expects.
func runeAt(text []rune, i int) rune {
	if i < 0 || i >= len(text) {
		return -1
	}
	return text[i]
}
