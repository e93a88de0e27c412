package field

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Encode returns the wire form of table, with its fields in order of name.
func Encode(table map[string]any) (Table, error) {
	encoded, err := Append(nil, table)
	return Table(encoded), err
}

// Append is Encode onto dst. It gives up once dst is longer than [MaxSize].
func Append(dst []byte, table map[string]any) ([]byte, error) {
	return appendFields(dst, table, 1, MaxSize)
}

// With returns t with the given fields added or replaced. It is for trusted
// fields: a string, or the result, may be longer than [MaxSize].
func (t Table) With(fields map[string]any) (Table, error) {
	encoded, err := appendFields(make([]byte, 0, len(t)+64*len(fields)), fields, 1, math.MaxInt)
	if err != nil {
		return "", err
	}
	for name, value := range t.All() {
		if _, replaced := fields[name]; !replaced {
			encoded = append(appendName(encoded, name), value...)
		}
	}
	return Table(encoded), nil
}

// Without returns t without the named field.
func (t Table) Without(unwanted string) Table {
	encoded := make([]byte, 0, len(t))
	for name, value := range t.All() {
		if name != unwanted {
			encoded = append(appendName(encoded, name), value...)
		}
	}
	return Table(encoded)
}

// Texts encodes an array of strings.
func Texts(texts []string) Value {
	encoded := []byte{'A', 0, 0, 0, 0}
	for _, text := range texts {
		encoded, _ = appendSized(encoded, 'S', text, math.MaxInt)
	}
	binary.BigEndian.PutUint32(encoded[1:], uint32(len(encoded)-5))
	return Value(encoded)
}

func appendName(dst []byte, name string) []byte {
	return append(append(dst, byte(len(name))), name...)
}

type pair struct {
	name  string
	value any
}

func appendFields(dst []byte, table map[string]any, depth, limit int) ([]byte, error) {
	pairs := make([]pair, 0, 4)
	if len(table) > cap(pairs) {
		pairs = make([]pair, 0, 24) // both are on the stack, and each is cleared only if it is used
	}
	for name, value := range table {
		pairs = append(pairs, pair{name, value})
	}
	slices.SortFunc(pairs, func(a, b pair) int { return strings.Compare(a.name, b.name) })
	for _, p := range pairs {
		if len(p.name) > math.MaxUint8 {
			return nil, fmt.Errorf("the name %.32q... has %d bytes, over the limit of 255", p.name, len(p.name))
		}
		var err error
		if dst, err = appendValue(appendName(dst, p.name), p.value, depth, limit); err != nil {
			if depth > 1 {
				return nil, err
			}
			return nil, fmt.Errorf("field %q: %w", p.name, err)
		}
		if len(dst) > limit {
			return nil, errTooLarge
		}
	}
	return dst, nil
}

func appendItems(dst []byte, items []any, depth, limit int) (_ []byte, err error) {
	for _, item := range items {
		if dst, err = appendValue(dst, item, depth, limit); err != nil {
			return nil, err
		}
		if len(dst) > limit {
			return nil, errTooLarge
		}
	}
	return dst, nil
}

func appendValue(dst []byte, value any, depth, limit int) ([]byte, error) {
	be := binary.BigEndian
	switch v := value.(type) {
	case nil:
		return append(dst, 'V'), nil
	case string:
		return appendSized(dst, 'S', v, limit)
	case []byte:
		return appendSized(dst, 'x', v, limit)
	case bool:
		if v {
			return append(dst, 't', 1), nil
		}
		return append(dst, 't', 0), nil
	case int8:
		return append(dst, 'b', byte(v)), nil
	case uint8:
		return append(dst, 'B', v), nil
	case int16:
		return be.AppendUint16(append(dst, 's'), uint16(v)), nil
	case uint16:
		return be.AppendUint16(append(dst, 'u'), v), nil
	case int32:
		return be.AppendUint32(append(dst, 'I'), uint32(v)), nil
	case uint32:
		return be.AppendUint32(append(dst, 'i'), v), nil
	case int:
		return be.AppendUint64(append(dst, 'l'), uint64(v)), nil
	case int64:
		return be.AppendUint64(append(dst, 'l'), uint64(v)), nil
	case float32:
		return be.AppendUint32(append(dst, 'f'), math.Float32bits(v)), nil
	case float64:
		return be.AppendUint64(append(dst, 'd'), math.Float64bits(v)), nil
	case Decimal:
		return be.AppendUint32(append(dst, 'D', v.Scale), uint32(v.Value)), nil
	case time.Time:
		return be.AppendUint64(append(dst, 'T'), uint64(v.Unix())), nil
	case time.Duration:
		return nil, errors.New("AMQP cannot carry a time.Duration: give a number, such as its Milliseconds()")
	case map[string]any, []any:
		return appendNested(dst, value, depth+1, limit)
	}
	plain, err := plainValue(reflect.ValueOf(value))
	if err != nil {
		return nil, err
	}
	return appendValue(dst, plain, depth, limit)
}

func appendSized[T string | []byte](dst []byte, tag byte, content T, limit int) ([]byte, error) {
	if len(content) > limit {
		return nil, errTooLarge
	}
	return append(binary.BigEndian.AppendUint32(append(dst, tag), uint32(len(content))), content...), nil
}

func appendNested(dst []byte, value any, depth, limit int) (_ []byte, err error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	start := len(dst) + 5
	switch v := value.(type) {
	case map[string]any:
		dst, err = appendFields(append(dst, 'F', 0, 0, 0, 0), v, depth, limit)
	case []any:
		dst, err = appendItems(append(dst, 'A', 0, 0, 0, 0), v, depth, limit)
	}
	if err != nil {
		return nil, err
	}
	binary.BigEndian.PutUint32(dst[start-4:], uint32(len(dst)-start))
	return dst, nil
}

// plainTypes are the types that a named type may stand for. Other libraries'
// tables and decimals convert to them.
var plainTypes = []reflect.Type{
	reflect.TypeFor[map[string]any](), reflect.TypeFor[string](), reflect.TypeFor[[]byte](),
	reflect.TypeFor[bool](), reflect.TypeFor[int](), reflect.TypeFor[int8](), reflect.TypeFor[uint8](),
	reflect.TypeFor[int16](), reflect.TypeFor[uint16](), reflect.TypeFor[int32](), reflect.TypeFor[uint32](),
	reflect.TypeFor[int64](), reflect.TypeFor[float32](), reflect.TypeFor[float64](),
	reflect.TypeFor[Decimal](), reflect.TypeFor[time.Time](),
}

// plainValue converts v, one level deep, to a type that appendValue knows.
func plainValue(v reflect.Value) (any, error) {
	for _, plain := range plainTypes {
		if v.Kind() == plain.Kind() && v.CanConvert(plain) {
			return v.Convert(plain).Interface(), nil
		}
	}
	kind := v.Kind()
	isList := kind == reflect.Slice || kind == reflect.Array
	isTable := kind == reflect.Map && v.Type().Key().Kind() == reflect.String
	switch {
	case kind == reflect.Uint || kind == reflect.Uint64:
		if v.Uint() > math.MaxInt64 {
			return nil, fmt.Errorf("AMQP cannot carry %d: its largest integer is an int64", v.Uint())
		}
		return int64(v.Uint()), nil
	case !isList && !isTable:
		return nil, fmt.Errorf("AMQP cannot carry a value of type %s", v.Type())
	case v.Len() > MaxSize:
		return nil, errTooLarge
	case isList:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = v.Index(i).Interface()
		}
		return items, nil
	}
	table := make(map[string]any, v.Len())
	for name, value := range v.Seq2() {
		table[name.String()] = value.Interface()
	}
	return table, nil
}
