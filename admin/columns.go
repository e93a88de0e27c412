package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

// The query's "columns" and "sort" name fields of the JSON, with dots between the
// levels, as in message_stats.publish.

// columns returns a result with only the fields that the query asks for, if it does.
func (c *call) columns(result any) any {
	wanted := c.r.URL.Query().Get("columns")
	if wanted == "" {
		return result
	}
	fields := strings.Split(wanted, ",")
	if p, paged := result.(page); paged {
		p.Items = keep(asJSON(p.Items), fields)
		return p
	}
	return keep(asJSON(result), fields)
}

// keep returns a value with only those fields in its objects, in order of name.
func keep(value json.RawMessage, fields []string) json.RawMessage {
	if value[0] != '[' && value[0] != '{' {
		return value
	}
	var kept [][]byte
	for m := range members(value) {
		if m.label == nil {
			kept = append(kept, keep(m.value, fields))
		} else if whole, inner := fieldsWithin(fields, m.name()); whole {
			kept = append(kept, slices.Concat(m.label, m.value))
		} else if inner != nil {
			kept = append(kept, slices.Concat(m.label, keep(m.value, inner)))
		}
	}
	if value[0] == '{' {
		slices.SortFunc(kept, bytes.Compare)
	}
	return slices.Concat(value[:1], bytes.Join(kept, []byte(",")), value[len(value)-1:])
}

// fieldsWithin reports whether the named field is wanted whole, and else which of its own are.
func fieldsWithin(fields []string, name []byte) (whole bool, inner []string) {
	for _, field := range fields {
		switch {
		case len(field) < len(name) || field[:len(name)] != string(name):
		case len(field) == len(name):
			return true, nil
		case field[len(name)] == '.':
			inner = append(inner, field[len(name)+1:])
		}
	}
	return false, inner
}

// sortKey is a field's value. It is zero for an item without the field.
type sortKey struct {
	number float64
	text   string
}

func sortKeyOf(item any, field string) (key sortKey) {
	if q, isQueue := item.(*queue); isQueue {
		if n, known := q.figure(field); known {
			return sortKey{number: float64(n)}
		}
	}
	text := asJSON(item)
	for name := range strings.SplitSeq(field, ".") {
		text = fieldOf(text, name)
	}
	var value any
	_ = json.Unmarshal(text, &value) // which leaves it nil if the field is absent
	switch value := value.(type) {
	case float64:
		key.number = value
	case string:
		key.text = value
	case bool:
		if value {
			key.number = 1
		}
	}
	return key
}

func sorted[T any](items []T, field string, name func(*T) string) []T {
	keys, order := make([]sortKey, len(items)), make([]int, len(items))
	for i := range items {
		order[i] = i
		if field == "name" {
			keys[i].text = name(&items[i])
		} else {
			keys[i] = sortKeyOf(items[i], field)
		}
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(cmp.Compare(keys[a].number, keys[b].number), cmp.Compare(keys[a].text, keys[b].text), a-b)
	})
	result := make([]T, len(items))
	for i, from := range order {
		result[i] = items[from]
	}
	return result
}
