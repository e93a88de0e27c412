// Package pattern compiles the regular expressions of policies and permissions.
//
// RabbitMQ's are PCRE. Go's have no look-around, but deployments often write
// `^(?!amq\.).*` for "all but", so a negative look-ahead at the start is
// supported too.
package pattern

import (
	"regexp"
	"strings"
)

// Pattern matches every name when zero.
type Pattern struct {
	require, forbid *regexp.Regexp
	exempt          *regexp.Regexp // the alternatives that forbid does not guard
}

// Compile parses expression, which may match anywhere in a name unless anchored.
func Compile(expression string) (p Pattern, err error) {
	if expression == ".*" || expression == "" {
		return p, nil
	}
	if rest, found := strings.CutPrefix(expression, "^(?!"); found {
		// The look-ahead ends at the first ")" that leaves a valid expression before it.
		for i := range len(rest) {
			if rest[i] != ')' {
				continue
			}
			if _, err := regexp.Compile(rest[:i]); err == nil {
				return compileExcept(rest[:i], rest[i+1:])
			}
		}
	}
	p.require, err = regexp.Compile(expression)
	return p, err
}

func compileExcept(forbidden, required string) (p Pattern, err error) {
	if p.forbid, err = regexp.Compile("^(?:" + forbidden + ")"); err != nil {
		return p, err
	}
	if p.require, err = regexp.Compile("^" + required); err != nil {
		return p, err
	}
	// In `^(?!a)b|c` the look-ahead belongs to b alone. A class that matches
	// nothing, in its place, leaves the other alternatives.
	p.exempt, err = regexp.Compile(`[^\s\S]^` + required)
	return p, err
}

// Match reports whether name matches.
func (p Pattern) Match(name string) bool {
	if p.forbid != nil && p.forbid.MatchString(name) {
		return p.exempt.MatchString(name)
	}
	return p.require == nil || p.require.MatchString(name)
}

// MatchesAll reports whether Match need not look at the name.
func (p Pattern) MatchesAll() bool { return p == Pattern{} }
