package message

import (
	"encoding/binary"
	"math"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/property"
)

// Marshal returns the stored form of p, in two parts: the first appended to dst.
func (p *Packed) Marshal(dst []byte) (head []byte, tail string) {
	for _, n := range [...]int{int(p.Flags &^ Recovered), int(p.priority), int(p.bodySize), int(p.keySize), int(p.exchangeSize), len(p.OtherKeys())} {
		dst = binary.AppendUvarint(dst, uint64(n))
	}
	return dst, p.part(headerSize, p.Size())
}

// Unmarshal copies a message from its stored form, and marks it as recovered. It
// reports false if the form is malformed.
func Unmarshal(value []byte) (_ *Packed, ok bool) {
	var flags, priority, body, key, exchange, otherKeys uint64
	for _, n := range [...]*uint64{&flags, &priority, &body, &key, &exchange, &otherKeys} {
		var size int
		if *n, size = binary.Uvarint(value); size <= 0 {
			return nil, false
		}
		value = value[size:]
	}
	rest, ok := View(value), true
	cut := func(size uint64) (part string) {
		if ok = ok && size <= uint64(len(rest)); ok {
			part, rest = rest[:size], rest[size:]
		}
		return part
	}
	c := Contents{Body: cut(body), Key: cut(key), Exchange: cut(exchange), OtherKeys: field.Value(cut(otherKeys))}
	c.Properties, c.Priority, c.Flags = property.List(rest), uint8(priority), Flags(flags)|Recovered
	if !ok || max(key, exchange) > math.MaxUint8 || otherKeys > 0 && !isArray(c.OtherKeys) || rest != "" && c.Properties.Check() != nil {
		return nil, false
	}
	return c.Pack(), true
}

func isArray(v field.Value) bool {
	return v[0] == 'A' && field.Table("\x00"+v).Check() == nil && len(field.Table("\x00"+v).Get("")) == len(v)
}
