package match

import (
	"math"

	"github.com/warren/warren/internal/field"
)

// Condition is a header with a value, in a form that is equal just where
// RabbitMQ finds them equal. With no value, the header need only be present.
type Condition struct {
	name   string
	kind   byte
	number int64
	text   string
}

// Required returns the condition that a binding's argument sets.
func Required(name string, v field.Value) Condition {
	if n, ok := v.Int(); ok {
		return Condition{name: name, kind: 'l', number: n}
	}
	switch v.Type() {
	case "void", "":
		return Condition{name: name}
	case "longstr", "binary":
		return Condition{name: name, kind: 'S', text: content(v)}
	case "array", "table":
		if content(v) == "" {
			return Condition{name: name, kind: 'A'}
		}
		return Condition{name: name, kind: v[0], text: content(v)}
	case "timestamp":
		return Condition{name: name, kind: 'l', number: int64(scalar(v))}
	case "float", "double":
		return Condition{name: name, kind: 'd', number: int64(math.Float64bits(float(v)))}
	}
	return Condition{name: name, kind: v[0], number: int64(scalar(v))}
}

// Met returns the conditions that a message's header meets: to have its value,
// and to be present. RabbitMQ reads a timestamp there as milliseconds, but in a
// binding as seconds.
func Met(name string, v field.Value) [2]Condition {
	c := Required(name, v)
	if v.Type() == "timestamp" {
		c.number *= 1000
	}
	return [...]Condition{c, {name: name}}
}

// All reports whether headers meet every one of the conditions.
func All(conditions []Condition, headers field.Table) bool {
	for _, c := range conditions {
		value := headers.Get(c.name)
		if value == "" || c.kind != 0 && Met(c.name, value)[0] != c {
			return false
		}
	}
	return true
}

// content returns what follows the tag and the length of a value that has one.
func content(v field.Value) string { return string(v[5:]) }

// scalar returns the bytes of a value of fixed size.
func scalar(v field.Value) uint64 { return field.Uint(string(v[1:])) }

func float(v field.Value) float64 {
	if v.Type() == "float" {
		return float64(math.Float32frombits(uint32(scalar(v))))
	}
	return math.Float64frombits(scalar(v))
}
