// Package field is AMQP 0-9-1's field tables, with the type tags that RabbitMQ
// uses.
//
// A table is kept in its wire form, as a string: it is immutable, is shared
// without copying, has an exact size, and reads back the same from memory, the
// network and the disk.
package field

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"time"
)

const (
	// MaxDepth is how deep tables and arrays may nest, the outermost included.
	MaxDepth = 64
	// MaxSize is the most bytes in a table: what is left of AMQP's usual frame
	// after the frame's and the content header's own fields.
	MaxSize = 131072 - 8 - 12
)

var (
	errTooDeep   = fmt.Errorf("nested more than %d deep, or contains itself", MaxDepth)
	errTooLarge  = fmt.Errorf("larger than %d bytes when encoded", MaxSize)
	errTruncated = errors.New("a field is cut short or has an unknown type")
)

// Decimal is Value divided by ten to the power of Scale.
type Decimal struct {
	Scale uint8
	Value int32
}

// Table is an encoded table, without its length prefix. Its methods need one
// that came from this package or has passed [Table.Check].
type Table string

// Value is one encoded value, with its type tag. The empty Value stands for an
// absent field.
type Value string

// types holds each tag's name in RabbitMQ's messages, and the size of its
// value: -1 where a length prefix says.
var types = [256]struct {
	name string
	size int
}{
	't': {"bool", 1}, 'b': {"byte", 1}, 'B': {"unsignedbyte", 1}, 's': {"short", 2}, 'u': {"unsignedshort", 2},
	'I': {"signedint", 4}, 'i': {"unsignedint", 4}, 'l': {"long", 8}, 'L': {"long", 8},
	'f': {"float", 4}, 'd': {"double", 8}, 'D': {"decimal", 5}, 'T': {"timestamp", 8}, 'V': {"void", 0},
	'S': {"longstr", -1}, 'x': {"binary", -1}, 'A': {"array", -1}, 'F': {"table", -1},
}

// Uint reads s, of at most 8 bytes, as a big-endian number.
func Uint(s string) (n uint64) {
	for i := range len(s) {
		n = n<<8 | uint64(s[i])
	}
	return n
}

// cutValue splits off the first value of s. It is empty if s is malformed.
func cutValue(s string) (Value, string) {
	if s == "" || types[s[0]].name == "" {
		return "", ""
	}
	size := uint64(1 + types[s[0]].size)
	if size == 0 {
		size = 5 + Uint(s[1:min(5, len(s))])
	}
	if size > uint64(len(s)) {
		return "", ""
	}
	return Value(s[:size]), s[size:]
}

// cut splits off the first field of t, which is not empty.
func (t Table) cut() (name string, value Value, rest Table) {
	end := 1 + int(t[0])
	if end > len(t) {
		return "", "", ""
	}
	value, after := cutValue(string(t[end:]))
	return string(t[1:end]), value, Table(after)
}

// Check reports whether t is well formed and within [MaxDepth].
func (t Table) Check() error { return t.check(1) }

func (t Table) check(depth int) error {
	for t != "" {
		var value Value
		_, value, t = t.cut()
		if err := value.check(depth); err != nil {
			return err
		}
	}
	return nil
}

func (v Value) check(depth int) error {
	switch {
	case v == "":
		return errTruncated
	case v[0] != 'F' && v[0] != 'A':
		return nil
	case depth == MaxDepth:
		return errTooDeep
	case v[0] == 'F':
		return Table(v[5:]).check(depth + 1)
	}
	for item := range v.Items() {
		if err := item.check(depth + 1); err != nil {
			return err
		}
	}
	return nil
}

// All yields the fields in their encoded order.
func (t Table) All() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for t != "" {
			name, value, rest := t.cut()
			if !yield(name, value) {
				return
			}
			t = rest
		}
	}
}

// Get returns the first field with that name.
func (t Table) Get(wanted string) Value {
	for name, value := range t.All() {
		if name == wanted {
			return value
		}
	}
	return ""
}

// Decode returns t as a new map, or nil if it is empty. Of two fields with one
// name, the first counts.
func (t Table) Decode() map[string]any {
	if t == "" {
		return nil
	}
	return t.decode()
}

func (t Table) decode() map[string]any {
	count := 0
	for range t.All() {
		count++
	}
	table := make(map[string]any, count)
	for name, value := range t.All() {
		if _, repeated := table[name]; !repeated {
			table[name] = value.Decode()
		}
	}
	return table
}

// Type returns RabbitMQ's name for the type of v.
func (v Value) Type() string {
	if v == "" {
		return ""
	}
	return types[v[0]].name
}

// Text returns v if it is a string.
func (v Value) Text() (string, bool) {
	if v == "" || v[0] != 'S' {
		return "", false
	}
	return string(v[5:]), true
}

// Table returns v if it is a table.
func (v Value) Table() (Table, bool) {
	if v == "" || v[0] != 'F' {
		return "", false
	}
	return Table(v[5:]), true
}

// Int returns v if it is an integer of any width.
func (v Value) Int() (int64, bool) {
	if v == "" {
		return 0, false
	}
	switch digits := string(v[1:]); v[0] {
	case 'B', 'u', 'i':
		return int64(Uint(digits)), true
	case 'b', 's', 'I', 'l', 'L':
		unused := 64 - 8*len(digits)
		return int64(Uint(digits)) << unused >> unused, true
	}
	return 0, false
}

// Items yields the items of v if it is an array.
func (v Value) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if v == "" || v[0] != 'A' {
			return
		}
		for rest := string(v[5:]); rest != ""; {
			var item Value
			if item, rest = cutValue(rest); !yield(item) {
				return
			}
		}
	}
}

// Decode returns v as a Go value that shares nothing mutable.
func (v Value) Decode() any {
	if v == "" {
		return nil
	}
	switch v[0] {
	case 'S':
		return string(v[5:])
	case 'x':
		return []byte(v[5:])
	case 'F':
		return Table(v[5:]).decode()
	case 'A':
		items := []any{}
		for item := range v.Items() {
			items = append(items, item.Decode())
		}
		return items
	}
	return decodeScalar(v[0], Uint(string(v[1:])))
}

func decodeScalar(tag byte, n uint64) any {
	switch tag {
	case 't':
		return n != 0
	case 'b':
		return int8(n)
	case 'B':
		return uint8(n)
	case 's':
		return int16(n)
	case 'u':
		return uint16(n)
	case 'I':
		return int32(n)
	case 'i':
		return uint32(n)
	case 'l', 'L':
		return int64(n)
	case 'f':
		return math.Float32frombits(uint32(n))
	case 'd':
		return math.Float64frombits(n)
	case 'D':
		return Decimal{Scale: uint8(n >> 32), Value: int32(n)}
	case 'T':
		return time.Unix(int64(n), 0)
	}
	return nil
}
