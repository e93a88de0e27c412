package field_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/field"
)

var wireForms = []struct {
	value any
	wire  string
}{
	{nil, "V"},
	{true, "t\x01"},
	{int8(-2), "b\xfe"},
	{uint8(254), "B\xfe"},
	{int16(-2), "s\xff\xfe"},
	{uint16(65534), "u\xff\xfe"},
	{int32(-2), "I\xff\xff\xff\xfe"},
	{uint32(1 << 31), "i\x80\x00\x00\x00"},
	{int64(-2), "l\xff\xff\xff\xff\xff\xff\xff\xfe"},
	{float32(1), "f\x3f\x80\x00\x00"},
	{float64(1), "d\x3f\xf0\x00\x00\x00\x00\x00\x00"},
	{field.Decimal{Scale: 2, Value: -2}, "D\x02\xff\xff\xff\xfe"},
	{time.Unix(258, 0), "T\x00\x00\x00\x00\x00\x00\x01\x02"},
	{"hi", "S\x00\x00\x00\x02hi"},
	{[]byte("hi"), "x\x00\x00\x00\x02hi"},
	{[]any{nil, false}, "A\x00\x00\x00\x03Vt\x00"},
	{map[string]any{"b": nil, "a": nil}, "F\x00\x00\x00\x06\x01aV\x01bV"},
}

func TestEachTypeHasItsWireForm(t *testing.T) {
	for _, c := range wireForms {
		table := map[string]any{"k": c.value}
		encoded, err := field.Encode(table)
		require.NoError(t, err)
		assert.Equal(t, field.Table("\x01k"+c.wire), encoded)
		assert.NoError(t, encoded.Check())
		assert.Equal(t, table, encoded.Decode())
		for end := 1; end < len(encoded); end++ {
			assert.Error(t, encoded[:end].Check(), "%q", encoded[:end])
		}
	}
}

func TestIntKeepsTheSignOfEachWidth(t *testing.T) {
	for wire, want := range map[field.Value]int64{"b\xfe": -2, "B\xfe": 254, "s\xff\xfe": -2, "u\xff\xfe": 65534, "I\xff\xff\xff\xfe": -2} {
		n, ok := wire.Int()
		assert.True(t, ok)
		assert.Equal(t, want, n)
	}
	_, ok := field.Value("t\x01").Int()
	assert.False(t, ok)
}

func TestEncodeAndCheckAgreeOnTheDepthLimit(t *testing.T) {
	table := map[string]any{}
	for range field.MaxDepth - 1 {
		table = map[string]any{"": table}
	}
	deepest, err := field.Encode(table)
	require.NoError(t, err)
	require.NoError(t, deepest.Check())

	_, err = field.Encode(map[string]any{"": table})
	assert.ErrorContains(t, err, "64 deep")
	wrapped := field.Table([]byte{0, 'F', 0, 0, byte(len(deepest) >> 8), byte(len(deepest))}) + deepest
	assert.ErrorContains(t, wrapped.Check(), "64 deep")
}

func TestATableThatDoublesAtEachLevelIsRefusedBySize(t *testing.T) {
	var value any
	for range 60 {
		value = []any{value, value}
	}
	_, err := field.Encode(map[string]any{"k": value})
	assert.ErrorContains(t, err, "larger than")
}

func TestOfRepeatedNamesTheFirstCountsAndAllAreReplaced(t *testing.T) {
	const table field.Table = "\x01aB\x01\x01bV\x01aB\x02"
	assert.Equal(t, uint8(1), table.Get("a").Decode())
	assert.Equal(t, map[string]any{"a": uint8(1), "b": nil}, table.Decode())
	assert.Equal(t, field.Table("\x01bV"), table.Without("a"))
	replaced, err := table.With(map[string]any{"a": true})
	require.NoError(t, err)
	assert.Equal(t, field.Table("\x01at\x01\x01bV"), replaced)
}

func FuzzCheckedTablesSurviveARoundTrip(f *testing.F) {
	for _, c := range wireForms {
		f.Add("\x01k" + c.wire)
	}
	f.Fuzz(func(t *testing.T, wire string) {
		table := field.Table(wire)
		if len(wire) > field.MaxSize || table.Check() != nil {
			return
		}
		// Encoded forms are compared, since NaN does not equal itself.
		once, err := field.Encode(table.Decode())
		require.NoError(t, err)
		require.NoError(t, once.Check())
		twice, err := field.Encode(once.Decode())
		require.NoError(t, err)
		require.Equal(t, once, twice)
	})
}
