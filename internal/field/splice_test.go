package field_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/field"
)

func TestAppendedFieldsAreEncodedAsAWholeTableIs(t *testing.T) {
	want, err := field.Encode(map[string]any{"a": []any{"x", ""}, "b": "", "c": "é", "d": int64(-2), "e": time.Unix(1<<33, 0)})
	require.NoError(t, err)

	got := field.AppendField(nil, "a", field.Texts([]string{"x", ""}))
	got = field.AppendText(got, "b", "")
	got = field.AppendText(got, "c", "é")
	got = field.AppendInt(got, "d", -2)
	got = field.AppendTime(got, "e", 1<<33)

	assert.Equal(t, want, field.Table(got))
}

func TestAnArrayIsATableInFrontOfEncodedItems(t *testing.T) {
	first := field.Table(field.AppendInt(nil, "count", 1))
	inner := field.Array("", field.Texts([]string{"x"}).EncodedItems())

	array := field.Array(first, inner.EncodedItems(), "", field.Texts([]string{"y", "z"}).EncodedItems())

	want, err := field.Encode(map[string]any{"a": []any{map[string]any{"count": int64(1)}, map[string]any{}, "x", "y", "z"}})
	require.NoError(t, err)
	assert.Equal(t, want.Get("a"), array)
}

func TestOnlyAnArrayHasEncodedItems(t *testing.T) {
	for _, v := range []field.Value{"", "V", "S\x00\x00\x00\x01x", field.Texts(nil)} {
		assert.Empty(t, v.EncodedItems(), "%q", v)
	}
}
