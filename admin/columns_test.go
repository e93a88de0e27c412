package admin

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestColumnsAreCutFromJSONWhateverItsStringsHold(t *testing.T) {
	const awkward = `a"},[\\":\\`
	value := []any{
		map[string]any{"<a>": awkward, "b": map[string]any{"c": []any{1, map[string]any{}}, "d.e": nil}, "bb": []any{}, awkward: true},
		map[string]any{},
		7,
	}
	for fields, want := range map[string][]any{
		"<a>":      {map[string]any{"<a>": awkward}, struct{}{}, 7},
		"b.c bb":   {map[string]any{"b": map[string]any{"c": []any{1, struct{}{}}}, "bb": []any{}}, struct{}{}, 7},
		"b.d.e":    {map[string]any{"b": map[string]any{"d.e": nil}}, struct{}{}, 7},
		awkward:    {map[string]any{awkward: true}, struct{}{}, 7},
		"missing.": {struct{}{}, struct{}{}, 7},
	} {
		assert.JSONEq(t, string(asJSON(want)), string(keep(asJSON(value), strings.Fields(fields))), fields)
	}
	assert.Equal(t, sortKey{text: awkward}, sortKeyOf(value[0], "<a>"))
	assert.Equal(t, sortKey{number: 1}, sortKeyOf(value[0], awkward))
	assert.Zero(t, sortKeyOf(value[0], "bb.c"))
}
