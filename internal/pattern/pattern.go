// Package pattern compiles the regular expressions of policies and permissions,
// and finds which of many patterns and names can match each other.
//
// RabbitMQ's expressions are PCRE. These are Go's, with the addition of PCRE's
// look-arounds, which deployments use to say "all but". Matching never backtracks:
// it takes time in proportion to the size of the pattern times that of the name.
package pattern

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
)

// MaxSize is the most instructions that a new pattern may compile to. A character
// takes one, and a counted repetition takes them for each turn.
const MaxSize = 1 << 16

// Pattern matches every name when zero.
type Pattern struct {
	plain    *regexp.Regexp // if it has no look-around
	programs []program      // otherwise: the look-arounds, inner ones first, and then the whole
	size     int
	required []clause
}

// Compile parses expression, which may match anywhere in a name unless anchored.
func Compile(expression string) (p Pattern, err error) {
	if expression == ".*" || expression == "" {
		return p, nil
	}
	tree, err := syntax.Parse(markLookArounds(expression), syntax.Perl)
	if err != nil {
		return p, explain(err, expression)
	}
	if p.programs, err = compileAll(tree); err != nil {
		return p, err
	}
	p.required = requiredBy(tree)
	for _, program := range p.programs {
		p.size += len(program.Inst)
	}
	if len(p.programs) == 1 {
		p.programs = nil
		p.plain, err = regexp.Compile(expression)
	}
	return p, err
}

// explain words a syntax error without the marks that the parser saw.
func explain(err error, expression string) error {
	var bad *syntax.Error
	if !errors.As(err, &bad) {
		return err
	}
	if bad.Code == syntax.ErrInvalidEscape || bad.Code == syntax.ErrInvalidPerlOp || bad.Code == syntax.ErrInvalidRepeatOp {
		return fmt.Errorf("%s %#q: beyond Go's syntax, only look-arounds are supported", bad.Code, bad.Expr)
	}
	return fmt.Errorf("%s in %#.200q", bad.Code, expression)
}

// CheckSize returns an error if the pattern is larger than [MaxSize].
func (p Pattern) CheckSize() error {
	if p.size > MaxSize {
		return fmt.Errorf("it compiles to %d instructions, over the limit of %d", p.size, MaxSize)
	}
	return nil
}

// Match reports whether name matches.
func (p Pattern) Match(name string) bool {
	if p.programs == nil {
		return p.plain == nil || p.plain.MatchString(name)
	}
	text, holds := []rune(name), map[int][]bool{}
	for _, program := range p.programs {
		holds[program.group] = program.run(text, holds)
	}
	return slices.Contains(holds[wholePattern], true)
}

// MatchesAll reports whether Match need not look at the name.
func (p Pattern) MatchesAll() bool { return p.size == 0 }
