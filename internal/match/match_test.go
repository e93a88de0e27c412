package match_test

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/match"
)

// The same cases run every time, unless -rapid.seed asks for others.
func init() { _ = flag.Set("rapid.seed", "1") }

func split(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

func TestWordsAreCutAtEveryDotAndNowhereElse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := string(rapid.SliceOfN(rapid.SampledFrom([]byte(".-/aaaa\x00\xae\xaf\xff")), 0, 40).Draw(t, "key"))
		var got []string
		for words := match.WordsOf(key); words.More(); {
			var word string
			word, words = words.Cut()
			got = append(got, word)
		}
		require.Equal(t, split(key), got)
	})
}

func matchesNaively(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return matchesNaively(pattern[1:], key) || len(key) > 0 && matchesNaively(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && matchesNaively(pattern[1:], key[1:])
}

func TestTopicAgreesWithANaiveMatcherOnAllShortKeys(t *testing.T) {
	words := []string{"a", "b", "", "*", "#"}
	keys := slices.Clone(words)
	for i := 0; strings.Count(keys[i], ".") < 3; i++ {
		for _, word := range words {
			keys = append(keys, keys[i]+"."+word)
		}
	}
	for _, pattern := range keys {
		assert.Equal(t, strings.ContainsAny(pattern, "*#"), match.HasWildcard(pattern), pattern)
		for _, key := range keys {
			if want := matchesNaively(split(pattern), split(key)); want != match.Topic(pattern, key) {
				t.Fatalf("%q against %q should be %v", pattern, key, want)
			}
		}
	}
	assert.False(t, match.HasWildcard("a*.##"))
	assert.False(t, match.Topic(strings.Repeat("#.a.", 30)+"z", strings.Repeat("a.", 127)+"a"))
}

func table(t *testing.T, value any) field.Table {
	encoded, err := field.Append(nil, map[string]any{"h": value})
	require.NoError(t, err)
	return field.Table(encoded)
}

func TestConditionsCompareValuesAsRabbitMQDoes(t *testing.T) {
	for _, c := range []struct {
		required, header any
		met              bool
	}{
		{int8(1), int64(1), true},
		{1, 2, false},
		{1, 1.0, false},
		{1, "1", false},
		{float32(1.5), 1.5, true},
		{"a", []byte("a"), true},
		{nil, "anything", true},
		{"a", nil, false},
		{true, true, true},
		{true, 1, false},
		{[]any{}, map[string]any{}, true},
		{[]any{"a"}, []any{"b"}, false},
		{5000, time.Unix(5, 0), true},
		{time.Unix(5, 0), time.Unix(5, 0), false},
	} {
		required, headers := match.Required("h", table(t, c.required).Get("h")), table(t, c.header)
		met := match.Met("h", headers.Get("h"))
		assert.Equal(t, c.met, slices.Contains(met[:], required), "%+v", c)
		assert.Equal(t, c.met, match.All([]match.Condition{required}, headers), "%+v", c)
		assert.False(t, match.All([]match.Condition{required}, ""), "%+v", c)
	}
}

// The numbers are what erlang:phash2 returns in OTP 27.
func TestHashesAreErlangs(t *testing.T) {
	for text, want := range map[string]uint64{
		"": 13708901, "a": 112802447, "hello world": 33550279, "hello world!": 25699699,
		"order.created.eu-west.12345": 97367002, "\xff\xfe\xc8": 100086340,
	} {
		assert.Equal(t, want, match.HashText(text), text)
	}
	assert.EqualValues(t, 53691870, match.HashKeys("a", nil))
	assert.EqualValues(t, 38220213, match.HashKeys("", nil))
	assert.EqualValues(t, 20875735, match.HashKeys("a", []string{"bc"}))
	for value, want := range map[any]uint64{
		nil: 45914356, true: 506293, false: 7111573, 1.5: 10380315, 0.0: 20875736, float32(-2.25): 106798634, 42: 42,
		field.Decimal{Scale: 2, Value: 314}: 28881931, field.Decimal{Scale: 1, Value: 1 << 27}: 110738426,
	} {
		assert.Equal(t, want, match.HashHeader(table(t, value).Get("h")), "%v", value)
	}
}

func TestAKeyMovesOnlyToANewBucketAndBucketsFillEvenly(t *testing.T) {
	var counts [10]int
	for key := range uint64(5000) {
		var bucket int64
		for buckets := int64(1); buckets <= 10; buckets++ {
			next := match.Bucket(key, buckets)
			require.True(t, next == bucket || next == buckets-1)
			bucket = next
		}
		counts[bucket]++
	}
	for _, count := range counts {
		assert.InDelta(t, 500, count, 80)
	}
}

func TestWeightsFindTheOwnerOfEveryBucket(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w match.Weights
		var model []int64
		for _, weight := range rapid.SliceOfN(rapid.Int64Range(0, 4), 1, 70).Draw(t, "weights") {
			if weight == 0 && len(model) > 0 {
				i := rapid.IntRange(0, len(model)-1).Draw(t, "gone")
				w.Add(i, -model[i])
				model[i] = 0
				continue
			}
			w.Append(weight)
			model = append(model, weight)
		}
		var bucket int64
		for owner, weight := range model {
			for range weight {
				require.Equal(t, owner, w.Owner(bucket))
				bucket++
			}
		}
		require.Equal(t, bucket, w.Total())
	})
}
