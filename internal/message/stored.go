package message

import (
	"encoding/binary"
	"math"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/property"
)

// Marshal returns the stored form of p, in two parts: the first appended to dst.
func (p *Packed) Marshal(dst []byte) (head []byte, tail string) {
	for _, n := range [...]int{int(p.Flags), int(p.priority), int(p.bodySize), int(p.keySize), int(p.exchangeSize), len(p.OtherKeys())} {
		dst = binary.AppendUvarint(dst, uint64(n))
	}
	return dst, p.part(headerSize, p.Size())
}

// Split finds the two parts of a stored form that was kept in one piece.
func Split(value []byte) (head []byte, tail string) {
	const numbers = 6
	end := 0
	for range numbers {
		_, size := binary.Uvarint(value[end:])
		end += max(size, 0)
	}
	return value[:end], View(value[end:])
}

// Unmarshal returns contents that point into the tail. It reports false if the form
// is malformed.
func Unmarshal(head []byte, tail string) (_ Contents, ok bool) {
	var flags, priority, body, key, exchange, otherKeys uint64
	for _, n := range [...]*uint64{&flags, &priority, &body, &key, &exchange, &otherKeys} {
		var size int
		if *n, size = binary.Uvarint(head); size <= 0 {
			return Contents{}, false
		}
		head = head[size:]
	}
	rest, ok := tail, true
	cut := func(size uint64) (part string) {
		if ok = ok && size <= uint64(len(rest)); ok {
			part, rest = rest[:size], rest[size:]
		}
		return part
	}
	c := Contents{Body: cut(body), Key: cut(key), Exchange: cut(exchange), OtherKeys: field.Value(cut(otherKeys))}
	c.Properties, c.Priority, c.Flags = property.List(rest), uint8(priority), Flags(flags)
	if !ok || max(key, exchange) > math.MaxUint8 || otherKeys > 0 && !isArray(c.OtherKeys) || rest != "" && c.Properties.Check() != nil {
		return Contents{}, false
	}
	return c, true
}

func isArray(v field.Value) bool {
	return v[0] == 'A' && field.Table("\x00"+v).Check() == nil && len(field.Table("\x00"+v).Get("")) == len(v)
}
