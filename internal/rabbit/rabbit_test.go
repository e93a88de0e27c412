package rabbit_test

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/rabbit"
)

func table(t *testing.T, value any) field.Table {
	encoded, err := field.Encode(map[string]any{"v": value})
	require.NoError(t, err)
	return encoded
}

type queue struct{}

func (queue) String() string { return "queue 'q'" }

func TestAReplyTextFitsAShortString(t *testing.T) {
	assert.Equal(t, "NOT_FOUND - no queue", rabbit.ReplyText(rabbit.NotFound, "no queue"))
	long := rabbit.ReplyText(rabbit.NoRoute, strings.Repeat("é", 200))
	assert.LessOrEqual(t, len(long), 255)
	assert.True(t, utf8.ValidString(long) && strings.HasSuffix(long, "é..."), long)
}

func TestValuesAreWrittenAsErlangTerms(t *testing.T) {
	for want, value := range map[string]any{
		"undefined": nil, `<<"a">>`: "a", "<<>>": "", "2.0": 2.0, "[{bool,true}]": []any{true}, `[{<<"k">>,long,1}]`: map[string]any{"k": 1},
	} {
		assert.Equal(t, want, rabbit.Term(table(t, value).Get("v")))
	}
}

func TestArgumentsAreEquivalentAtAnyWidth(t *testing.T) {
	differ := func(a, b field.Table) string { return rabbit.InequivalentArguments(queue{}, a, b, []string{"v"}) }
	assert.Empty(t, differ(table(t, int8(1)), table(t, int64(1))))
	assert.Equal(t, "inequivalent arg 'v' for queue 'q': received 'a' but current is '1'", differ(table(t, "a"), table(t, 1)))
	assert.Contains(t, differ("", table(t, 1)), "received none but current is the value '1' of type 'long'")
}

func TestChecksWordTheirProblems(t *testing.T) {
	for _, c := range []struct {
		check      rabbit.Check
		good, bad  any
		wantForBad string
	}{
		{rabbit.Integer, int8(-1), 1.5, `"expected integer, got double"`},
		{rabbit.NotNegative, 0, -1, "{value_negative,-1}"},
		{rabbit.Between(0, 255), 255, 256, "{max_value_exceeded,256}"},
		{rabbit.Expiry, 1, 0, "{value_zero,0}"},
		{rabbit.Name, "", true, "{unacceptable_type,bool}"},
		{rabbit.QueueVersion(2), 2, 1, `"unsupported queue version '1'"`},
	} {
		assert.Empty(t, c.check(table(t, c.good).Get("v")))
		assert.Equal(t, c.wantForBad, c.check(table(t, c.bad).Get("v")))
	}
}

func TestParseAge(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "2M": 60 * day, "99999999999999999999Y": 292 * 365 * day,
		"": 0, "D": 0, "0s": 0, "+1s": 0, "1d": 0, "1.5h": 0, "7": 0,
	} {
		age, ok := rabbit.ParseAge(text)
		assert.Equal(t, []any{want, want != 0}, []any{age, ok}, text)
	}
}
