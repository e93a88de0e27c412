// Package property is the wire form of AMQP's basic properties: two bytes of
// flags, then the value of each property that is present.
package property

import (
	"encoding/binary"
	"errors"
	"iter"
	"math/bits"

	"github.com/warren/warren/internal/field"
)

// ID is a property's place in the list.
type ID uint8

// The basic properties, in wire order.
const (
	ContentType ID = iota
	ContentEncoding
	Headers
	DeliveryMode
	Priority
	CorrelationID
	ReplyTo
	Expiration
	MessageID
	Timestamp
	Type
	UserID
	AppID
	clusterID
)

func (id ID) flag() uint16 { return 1 << (15 - id) }

// layout returns the size of a property's length prefix or, if it has none, of
// its value.
func (id ID) layout() (prefix, fixed int) {
	switch id {
	case Headers:
		return 4, 0
	case DeliveryMode, Priority:
		return 0, 1
	case Timestamp:
		return 0, 8
	default:
		return 1, 0
	}
}

// List is an encoded list. The empty List has no properties. Its methods need
// one that came from this package or has passed [List.Check].
type List string

const flagsSize = 2

var errMalformed = errors.New("the properties do not match their flags")

// Check reports whether l, its headers included, is well formed.
func (l List) Check() error {
	if l == "" {
		return nil
	}
	if len(l) < flagsSize || l[1]&byte(clusterID.flag()-1) != 0 || !l.scan(func(ID, string) bool { return true }) {
		return errMalformed
	}
	return l.Headers().Check()
}

// scan reports whether it reached the end of l exactly.
func (l List) scan(yield func(ID, string) bool) bool {
	if l == "" {
		return true
	}
	rest := string(l[flagsSize:])
	for flags := uint16(l[0])<<8 | uint16(l[1]); flags != 0; {
		id := ID(bits.LeadingZeros16(flags))
		flags &^= id.flag()
		prefix, fixed := id.layout()
		end := uint64(prefix+fixed) + field.Uint(rest[:min(prefix, len(rest))])
		if end > uint64(len(rest)) || !yield(id, rest[prefix:end]) {
			return false
		}
		rest = rest[end:]
	}
	return rest == ""
}

// All yields the properties that are present, without their length prefixes.
func (l List) All() iter.Seq2[ID, string] {
	return func(yield func(ID, string) bool) { l.scan(yield) }
}

// Get returns one property, without its length prefix.
func (l List) Get(id ID) (value string, ok bool) {
	if l != "" && l[id/8]&(0x80>>(id%8)) != 0 {
		return l.find(id), true
	}
	return "", false
}

func (l List) find(wanted ID) (found string) {
	l.scan(func(id ID, value string) bool {
		found = value
		return id != wanted
	})
	return found
}

// Headers returns the headers, which are empty if absent.
func (l List) Headers() field.Table {
	headers, _ := l.Get(Headers)
	return field.Table(headers)
}

// With returns l with one property added or replaced.
func (l List) With(id ID, value string) List {
	return List(l.AppendWith(make([]byte, 0, len(l)+len(value)+6), id, value))
}

// AppendWith is With into dst, which is empty.
func (l List) AppendWith(dst []byte, id ID, value string) []byte {
	before, after := l.around(id)
	return append(Append(append(dst, before...), id, value), after...)
}

// Without returns l without one property.
func (l List) Without(id ID) List {
	before, after := l.around(id)
	if len(before)+len(after) <= flagsSize {
		return ""
	}
	list := []byte(before + after)
	binary.BigEndian.PutUint16(list, binary.BigEndian.Uint16(list)&^id.flag())
	return List(list)
}

// around returns the bytes on either side of a property's place, whether or not it is present.
func (l List) around(wanted ID) (before, after string) {
	start := min(len(l), flagsSize)
	end := start
	for id, value := range l.All() {
		if id > wanted {
			break
		}
		prefix, _ := id.layout()
		end += prefix + len(value)
		if id < wanted {
			start = end
		}
	}
	return string(l[:start]), string(l[end:])
}

// Append adds a property to list, which is empty or was built by Append from
// lower IDs. The value must fit the property's layout.
func Append[T string | []byte](list []byte, id ID, value T) []byte {
	if len(list) == 0 {
		list = append(list, 0, 0)
	}
	binary.BigEndian.PutUint16(list, binary.BigEndian.Uint16(list)|id.flag())
	switch prefix, _ := id.layout(); prefix {
	case 1:
		list = append(list, byte(len(value)))
	case 4:
		list = binary.BigEndian.AppendUint32(list, uint32(len(value)))
	}
	return append(list, value...)
}

// AppendHeaders is Append for headers that are not yet encoded.
func AppendHeaders(list []byte, headers map[string]any) ([]byte, error) {
	list = Append(list, Headers, "") // the length comes once it is known
	start := len(list)
	list, err := field.Append(list, headers)
	if err != nil {
		return nil, err
	}
	binary.BigEndian.PutUint32(list[start-4:], uint32(len(list)-start))
	return list, nil
}
