package pattern_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/pattern"
)

func compile(t *testing.T, expression string) pattern.Pattern {
	p, err := pattern.Compile(expression)
	require.NoError(t, err, expression)
	return p
}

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
		{`^jobs\..*(?<!\.dead)$`, "jobs.dead.x", "jobs.x.dead"},
		{`^jobs\.(?!dead).*`, "jobs.x.dead", "jobs.dead.x"},
		{`^(?!tmp)(?!.*dead)\w`, "jobs.tmp", "jobs.dead"},
		{`^jobs((?!dead).)*$`, "jobs.dea", "jobs.dead.x"},
		{`(?<=^a)b(?=c$)`, "abc", "abcc"},
		{`^(?=.*(?<!x)y(?!z))`, "xy.y", "xy.yz"},
		{`(?i)^(?!dead)`, "live", "DEAD"},
		{`^(?!é\b)`, "é", "éa"},
		{`[(?!]a\(?!\Q(?=\E`, "?a!(?=", "a!(?="},
	} {
		p := compile(t, c.expression)
		assert.True(t, p.Match(c.taken), "%s on %q", c.expression, c.taken)
		assert.False(t, p.Match(c.left), "%s on %q", c.expression, c.left)
		assert.False(t, p.MatchesAll())
	}
}

func TestTheUsualWaysToSayAllNeedNoMatching(t *testing.T) {
	for _, expression := range []string{"", ".*"} {
		p := compile(t, expression)
		assert.True(t, p.MatchesAll())
		assert.True(t, p.Match("anything"))
	}
}

func TestAnExpressionThatCannotBeCompiledSaysWhy(t *testing.T) {
	for expression, want := range map[string]string{
		`^(?!a`: "missing closing ) in `^(?!a`", `(a)\1`: "only look-arounds", `a*+`: "only look-arounds", `(?>a)`: "only look-arounds",
	} {
		_, err := pattern.Compile(expression)
		assert.ErrorContains(t, err, want)
	}
}

func TestWorkIsBounded(t *testing.T) {
	assert.False(t, compile(t, `^((?=(a*)*)a+)+(?<!(a|aa)+)$`).Match(strings.Repeat("a", 255)), "backtracking would never end")
	assert.NoError(t, compile(t, `[a-z]{1,255}`).CheckSize())
	assert.ErrorContains(t, compile(t, strings.Repeat(`(?!a{1000})`, 66)).CheckSize(), "over the limit")
}

func randomExpression(r *rand.Rand, depth int) string {
	atoms := []string{"a", "b", "ab", "bba", `\.`, ".", "[ab]", "^", "$", `\b`, "(?i:A)"}
	if depth == 0 {
		return atoms[r.IntN(len(atoms))]
	}
	forms := []string{"%s%s", "%s%s", "%s%s", "(%s|%s)", "(?:%s)*%s", "%s(%s)+", "(%s){0,2}%s"}
	return fmt.Sprintf(forms[r.IntN(len(forms))], randomExpression(r, r.IntN(depth)), randomExpression(r, depth-1))
}

func randomName(r *rand.Rand) (name string) {
	for range r.IntN(7) {
		name += string("ab."[r.IntN(3)])
	}
	return name
}

func TestLookAroundsAgreeWithPackageRegexp(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		e := randomExpression(r, r.IntN(4))
		for ours, theirs := range map[string]string{"(?=)" + e: e, "^(?=" + e + ")": "^(?:" + e + ")", "(?<=" + e + ")$": "(?:" + e + ")$"} {
			p, want := compile(t, ours), regexp.MustCompile(theirs)
			for range 10 {
				name := randomName(r)
				require.Equal(t, want.MatchString(name), p.Match(name), "%s on %q", ours, name)
			}
		}
	}
}

func TestTheIndexesMissNoMatch(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	var set pattern.Set[int]
	var index pattern.Names
	patterns, names := map[int]pattern.Pattern{}, map[string]bool{}
	for i := range 1000 {
		p := compile(t, randomExpression(r, r.IntN(4))+[]string{"", "(?!b)"}[r.IntN(2)])
		patterns[i] = p
		found := index.Candidates(set.Add(i, p), maps.Keys(names))
		for name := range names {
			require.True(t, !p.Match(name) || slices.Contains(found, name), name)
		}
		set.Remove(i - 40)
		delete(patterns, i-40)

		name := randomName(r)
		delete(names, randomName(r))
		names[name] = true
		index.Add(name)
		candidates := slices.Collect(set.Candidates(name))
		for value, p := range patterns {
			require.True(t, !p.Match(name) || slices.Contains(candidates, value), name)
		}
		require.False(t, slices.Contains(candidates, i-40))
	}
}

func TestAPatternForEachNameMeetsFewOthers(t *testing.T) {
	const n = 1000
	for _, form := range []string{`^shop\.%s$`, `^shop\.%s`, `%s`, `^shop.*%s$`, `^(shop\.%s|old\.%[1]s)$`, `^(?!amq)shop.%s(\.retry)?$`} {
		var set pattern.Set[int]
		var index pattern.Names
		var names []string
		met := 0
		for i := range n {
			names = append(names, fmt.Sprintf("shop.q%d", i))
			index.Add(names[i])
			met += len(index.Candidates(set.Add(i, compile(t, fmt.Sprintf(form, fmt.Sprint("q", i)))), slices.Values(names)))
		}
		for _, name := range names {
			met += len(slices.Collect(set.Candidates(name)))
		}
		assert.Less(t, met, 10*n, form)
	}
}
