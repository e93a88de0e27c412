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

// asJSON returns a value as the client would read it.
func asJSON(value any) (tree any) {
	text, _ := json.Marshal(value) // all that the API answers with can be written
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&tree)
	return tree
}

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

func keep(tree any, fields []string) any {
	switch tree := tree.(type) {
	case []any:
		for _, item := range tree {
			keep(item, fields)
		}
	case map[string]any:
		for name, value := range tree {
			var inner []string
			for _, field := range fields {
				if rest, within := strings.CutPrefix(field, name+"."); within {
					inner = append(inner, rest)
				}
			}
			switch {
			case slices.Contains(fields, name):
			case inner != nil:
				keep(value, inner)
			default:
				delete(tree, name)
			}
		}
	}
	return tree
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
	value := asJSON(item)
	for name := range strings.SplitSeq(field, ".") {
		object, _ := value.(map[string]any)
		value = object[name]
	}
	switch value := value.(type) {
	case json.Number:
		key.number, _ = value.Float64()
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
