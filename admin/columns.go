package admin

import (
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

// keep returns a value with only those fields in its objects.
func keep(value json.RawMessage, fields []string) json.RawMessage {
	var items []json.RawMessage
	if value[0] == '[' && json.Unmarshal(value, &items) == nil {
		for i, item := range items {
			items[i] = keep(item, fields)
		}
		return asJSON(items)
	}
	object := fieldsOf(value)
	if object == nil {
		return value
	}
	for name, field := range object {
		switch inner := fieldsWithin(fields, name); {
		case slices.Contains(fields, name):
		case inner != nil:
			object[name] = keep(field, inner)
		default:
			delete(object, name)
		}
	}
	return asJSON(object)
}

// fieldsWithin returns the wanted fields that lie within the named one.
func fieldsWithin(fields []string, name string) (inner []string) {
	for _, field := range fields {
		if rest, within := strings.CutPrefix(field, name+"."); within {
			inner = append(inner, rest)
		}
	}
	return inner
}

// asJSON returns a value as the client would read it.
func asJSON(value any) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil { // all that the API answers with can be written
		return json.RawMessage("null")
	}
	return text
}

// fieldsOf returns nil unless value is an object.
func fieldsOf(value json.RawMessage) (object map[string]json.RawMessage) {
	_ = json.Unmarshal(value, &object)
	return object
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
		text = fieldsOf(text)[name]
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
