package field

import (
	"encoding/binary"
	"strings"
)

// These build tables and arrays from parts that are already encoded. Like
// [Table.With], they are for trusted fields, and no size limit applies.

// AppendField adds a field to the table in dst.
func AppendField(dst []byte, name string, v Value) []byte { return append(appendName(dst, name), v...) }

// AppendText adds a string field to the table in dst.
func AppendText(dst []byte, name, text string) []byte {
	return append(binary.BigEndian.AppendUint32(append(appendName(dst, name), 'S'), uint32(len(text))), text...)
}

// AppendInt adds an int64 field to the table in dst.
func AppendInt(dst []byte, name string, n int64) []byte {
	return binary.BigEndian.AppendUint64(append(appendName(dst, name), 'l'), uint64(n))
}

// AppendTime adds a timestamp field to the table in dst.
func AppendTime(dst []byte, name string, unixSeconds int64) []byte {
	return binary.BigEndian.AppendUint64(append(appendName(dst, name), 'T'), uint64(unixSeconds))
}

// Array returns the array whose first item is a table, and whose other items are
// encoded, end to end, in rest.
func Array(first Table, rest ...string) Value {
	size := 5 + len(first)
	for _, items := range rest {
		size += len(items)
	}
	var prefix [10]byte
	prefix[0], prefix[5] = 'A', 'F'
	binary.BigEndian.PutUint32(prefix[1:], uint32(size))
	binary.BigEndian.PutUint32(prefix[6:], uint32(len(first)))
	return Value(strings.Join(append([]string{string(prefix[:]), string(first)}, rest...), ""))
}

// EncodedItems returns the items of an array, end to end.
func (v Value) EncodedItems() string {
	if v.Type() != "array" {
		return ""
	}
	return string(v[5:])
}
