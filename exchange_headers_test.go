package warren_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestHeadersMatching(t *testing.T) {
	type table = warren.Table
	for name, c := range map[string]struct {
		args        table
		taken, left []table
	}{
		"all by default":  {table{"a": 1, "b": "x"}, []table{{"a": 1, "b": "x", "c": 0}}, []table{nil, {"a": 1}, {"b": "x"}, {"a": 2, "b": "x"}}},
		"all":             {table{"x-match": "all", "a": 1, "x-b": 2}, []table{{"a": 1}}, []table{{"x-b": 2}}},
		"any":             {table{"x-match": "any", "a": 1, "b": 2, "x-c": 3}, []table{{"b": 2}, {"a": 1, "b": 2}}, []table{nil, {"a": 2}, {"x-c": 3}}},
		"any of nothing":  {table{"x-match": "any"}, nil, []table{nil, {"a": 1}}},
		"all-with-x":      {table{"x-match": "all-with-x", "a": 1, "x-b": 2}, []table{{"a": 1, "x-b": 2}}, []table{{"a": 1}}},
		"any-with-x":      {table{"x-match": "any-with-x", "a": 1, "x-b": 2}, []table{{"x-b": 2}}, []table{{"x-b": 3}}},
		"void":            {table{"a": nil}, []table{{"a": nil}, {"a": "any"}}, []table{nil, {"b": nil}}},
		"float widths":    {table{"a": 1.5}, []table{{"a": 1.5}, {"a": float32(1.5)}}, []table{{"a": 2.5}, {"a": 1}}},
		"bytes or text":   {table{"a": "b"}, []table{{"a": []byte("b")}}, []table{{"a": []string{"b"}}}},
		"lists":           {table{"a": []int{1}}, []table{{"a": []any{1}}}, []table{{"a": []any{2}}, {"a": []any{}}}},
		"empty lists":     {table{"a": table{}}, []table{{"a": []any{}}}, []table{{"a": ""}, {"a": nil}}},
		"a header's time": {table{"a": 1000}, []table{{"a": time.Unix(1, 0)}}, []table{{"a": time.Unix(1000, 0)}}},
		"a bound time":    {table{"a": time.Unix(1, 0)}, []table{{"a": 1}}, []table{{"a": time.Unix(1, 0)}}},
		"no arguments":    {nil, []table{nil, {"a": 1}}, nil},
		"integer widths":  {table{"a": int8(1)}, []table{{"a": int64(1)}, {"a": uint16(1)}}, []table{{"a": "1"}, {"a": true}, {"a": nil}}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkbench(t)
			x, q := w.exchange("x", warren.Headers), w.queue("q")
			binding := must(q.Bind(x, "ignored", c.args))
			for _, headers := range c.taken {
				assert.NoError(t, x.Publish(t.Context(), "other", warren.Message{Headers: headers}), headers)
			}
			assert.Equal(t, len(c.taken), q.Stats().Ready)
			for _, headers := range c.left {
				assert.Empty(t, x.Route("ignored", headers), headers)
			}
			require.NoError(t, binding.Unbind())
			for _, headers := range c.taken {
				assert.Empty(t, x.Route("ignored", headers), headers)
			}
		})
	}
}

func TestAnUnknownMatchModeIsRefusedAtBind(t *testing.T) {
	w := newWorkbench(t)
	x := w.exchange("x", warren.Headers)
	for _, mode := range []any{"some", "ALL", 1} {
		assertFails(t, failureOf(w.queue("q").Bind(x, "", warren.Table{"x-match": mode})), warren.ErrInvalid, "x-match")
	}
	assert.NoError(t, x.Delete(&warren.DeleteOptions{IfUnused: true}))
}
