package frame

import (
	"encoding/binary"
	"unsafe"
)

const (
	// SmallestUncopied is the size from which a body is worth sending from where it is.
	SmallestUncopied = 4 << 10
	largestKept      = 1 << 20
)

// Buffer collects frames to be written. It is empty when zero.
type Buffer struct {
	own        []byte
	references []reference
	referenced int // bytes in references
	payload    int // where that of the open frame starts in own
}

// reference is a piece of a body that goes out, uncopied, before own[at].
type reference struct {
	at    int
	bytes string
}

// Len returns the number of bytes to be written.
func (b *Buffer) Len() int { return len(b.own) + b.referenced }

// Reset empties the buffer, and keeps its room unless a burst has made that large.
func (b *Buffer) Reset() {
	clear(b.references)
	if cap(b.own) > largestKept {
		b.own, b.references = nil, nil
	}
	*b = Buffer{own: b.own[:0], references: b.references[:0]}
}

// AppendPieces appends what is to be written. The pieces must not be modified.
func (b *Buffer) AppendPieces(pieces [][]byte) [][]byte {
	from := 0
	for _, r := range b.references {
		pieces = append(pieces, b.own[from:r.at], unsafe.Slice(unsafe.StringData(r.bytes), len(r.bytes)))
		from = r.at
	}
	return append(pieces, b.own[from:])
}

// Begin opens a frame. The calls that follow add its fields, and End closes it.
func (b *Buffer) Begin(t Type, channel uint16) *Buffer {
	b.own = append(b.own, byte(t), byte(channel>>8), byte(channel), 0, 0, 0, 0)
	b.payload = len(b.own)
	return b
}

// Method opens a method frame.
func (b *Buffer) Method(channel uint16, m Method) *Buffer {
	return b.Begin(TypeMethod, channel).Uint32(uint32(m))
}

// End closes the open frame.
func (b *Buffer) End() { b.end(len(b.own) - b.payload) }

func (b *Buffer) end(size int) {
	binary.BigEndian.PutUint32(b.own[b.payload-4:], uint32(size))
	b.own = append(b.own, endMark)
}

// Uint16 adds a short.
func (b *Buffer) Uint16(n uint16) *Buffer {
	b.own = binary.BigEndian.AppendUint16(b.own, n)
	return b
}

// Uint32 adds a long.
func (b *Buffer) Uint32(n uint32) *Buffer {
	b.own = binary.BigEndian.AppendUint32(b.own, n)
	return b
}

// Uint64 adds a long long.
func (b *Buffer) Uint64(n uint64) *Buffer {
	b.own = binary.BigEndian.AppendUint64(b.own, n)
	return b
}

// Bits adds a row of up to eight flags.
func (b *Buffer) Bits(flags ...bool) *Buffer {
	var octet byte
	for place, flag := range flags {
		if flag {
			octet |= 1 << place
		}
	}
	b.own = append(b.own, octet)
	return b
}

// Short adds a short string, which has at most 255 bytes.
func (b *Buffer) Short(s string) *Buffer {
	b.own = append(b.own, byte(len(s)))
	return b.Raw(s)
}

// Long adds a long string, or an encoded table.
func (b *Buffer) Long(s string) *Buffer { return b.Uint32(uint32(len(s))).Raw(s) }

// Raw adds bytes as they are.
func (b *Buffer) Raw(s string) *Buffer {
	b.own = append(b.own, s...)
	return b
}

// Content adds a message's header frame and its body frames, of at most frameMax bytes.
func (b *Buffer) Content(channel uint16, properties, body string, frameMax int) {
	b.Begin(TypeHeader, channel).Uint16(BasicPublish.Class()).Uint16(0).Uint64(uint64(len(body))).Raw(properties).End()
	for body != "" {
		size := min(len(body), frameMax-Overhead)
		b.Begin(TypeBody, channel)
		if size < SmallestUncopied {
			b.Raw(body[:size])
		} else {
			b.references = append(b.references, reference{len(b.own), body[:size]})
			b.referenced += size
		}
		b.end(size)
		body = body[size:]
	}
}
