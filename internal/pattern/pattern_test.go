package pattern_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/pattern"
)

func TestMatch(t *testing.T) {
	for _, c := range []struct{ expression, taken, left string }{
		{`der`, "orders", "bills"},
		{`^$`, "", "a"},
		{`^(?!amq\.).*`, "my.amq.x", "amq.gen"},
		{`^(?!a|b)`, "cb", "bc"},
		{`^(?!(a|b)c)\w+$`, "ab", "bc"},
		{`^(?![)]|\)).`, "a", ")"},
		{`^(?!amq\.)(a|b)`, "b", "cb"},
		{`^(?!amq\.).*|^amq\.gen`, "amq.gen-1", "amq.topic"},
	} {
		p, err := pattern.Compile(c.expression)
		require.NoError(t, err)
		assert.True(t, p.Match(c.taken), "%s on %q", c.expression, c.taken)
		assert.False(t, p.Match(c.left), "%s on %q", c.expression, c.left)
		assert.False(t, p.MatchesAll())
	}
}

func TestTheUsualWaysToSayAllNeedNoMatching(t *testing.T) {
	for _, expression := range []string{"", ".*"} {
		p, err := pattern.Compile(expression)
		require.NoError(t, err)
		assert.True(t, p.MatchesAll())
		assert.True(t, p.Match("anything"))
	}
}

func TestUnsupportedExpressionsAreErrors(t *testing.T) {
	for _, expression := range []string{`(`, `^(?!a`, `^(?!a)(`, `a(?!b)`, `(?<=a)b`} {
		_, err := pattern.Compile(expression)
		assert.Error(t, err, expression)
	}
}
