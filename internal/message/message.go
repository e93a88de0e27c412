// Package message has the two forms of a published message: its [Contents], which
// are routed, and the [Packed] copy that queues hold.
package message

import (
	"bytes"
	"sync/atomic"
	"unsafe"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/property"
)

// Flags note what the broker acts on, so that it need not read the properties.
// They are stored, so each keeps its value.
type Flags uint8

// The flags.
const (
	Persistent   Flags = 1 << iota // it survives a restart in a durable queue
	Expires                        // it has an expiration
	HasOtherKeys                   // it has keys from CC or BCC
	Died                           // its x-death header is the broker's own
	Recovered                      // it comes from the store, and may have been delivered before
	InStream                       // it has its offset in a header

	// Compact means that the body is a form of package compact. It is never stored.
	Compact Flags = 1 << 7
)

// Has reports whether flag is set.
func (f Flags) Has(flag Flags) bool { return f&flag != 0 }

// Contents are the parts of a message. During a publish they point into the
// publisher's own buffers, so whatever outlives it must be packed or copied.
type Contents struct {
	Body          string
	Key, Exchange string // at most 255 bytes each
	Properties    property.List
	OtherKeys     field.Value // an array, or absent
	Priority      uint8
	Flags
}

// Packed is an immutable message.
//
// The struct is only the header of a longer run of bytes, in which the body, the
// key, the exchange's name, the other keys and the properties follow. There is no
// pointer among them, so the garbage collector never looks inside. A message is
// either an allocation of its own, which any number of queues can share, or
// embedded in a block with others.
type Packed struct {
	size     uint32 // of the whole run
	bodySize uint32
	// place counts the references to an allocation of its own. In an embedded
	// message it is negative: the offset of the start of the block.
	place        atomic.Int32
	keySize      uint8
	exchangeSize uint8
	priority     uint8
	Flags
}

const headerSize = int(unsafe.Sizeof(Packed{}))

// Size returns the number of bytes that c takes when it is packed.
func (c *Contents) Size() int {
	return headerSize + len(c.Body) + len(c.Key) + len(c.Exchange) + len(c.OtherKeys) + len(c.Properties)
}

// Pack copies c into an allocation of its own.
func (c *Contents) Pack() *Packed {
	const worthNotClearing = 1024
	size := c.Size()
	if size < worthNotClearing {
		return c.PackInto(make([]byte, size), 0)
	}
	var header [headerSize]byte
	parts := [...][]byte{header[:], read(c.Body), read(c.Key), read(c.Exchange), read(string(c.OtherKeys)), read(string(c.Properties))}
	return c.writeHeader(bytes.Join(parts[:], nil), 0) // unlike make, Join does not first clear the memory
}

// PackInto copies c into a block, at an offset that is a multiple of 4. With an
// offset other than 0 the message is embedded.
func (c *Contents) PackInto(block []byte, offset int) *Packed {
	data := block[offset : offset+c.Size()]
	end := headerSize + copy(data[headerSize:], c.Body)
	end += copy(data[end:], c.Key)
	end += copy(data[end:], c.Exchange)
	if end < len(data) {
		end += copy(data[end:], c.OtherKeys)
		copy(data[end:], c.Properties)
	}
	return c.writeHeader(data, offset)
}

// BodyOffset is where the body starts in a packed message.
const BodyOffset = headerSize

// PackAround is Pack without the copy, for a body that is at BodyOffset in a buffer
// of its own. It returns nil if the buffer has no room for the rest.
func (c *Contents) PackAround(buffer []byte) *Packed {
	if cap(buffer) < c.Size() {
		return nil
	}
	data := buffer[:BodyOffset+len(c.Body)]
	for _, part := range [...]string{c.Key, c.Exchange, string(c.OtherKeys), string(c.Properties)} {
		data = append(data, part...)
	}
	return c.writeHeader(data, 0)
}

func (c *Contents) writeHeader(data []byte, offset int) *Packed {
	p := At(data, 0)
	p.size, p.bodySize = uint32(len(data)), uint32(len(c.Body))
	*(*int32)(unsafe.Pointer(&p.place)) = int32(-offset) // nobody else has p yet, and an atomic store would stall
	p.keySize, p.exchangeSize = uint8(len(c.Key)), uint8(len(c.Exchange))
	p.priority, p.Flags = c.Priority, c.Flags&^HasOtherKeys
	if c.OtherKeys != "" {
		p.Flags |= HasOtherKeys
	}
	return p
}

// At returns the message that was packed into a block at that offset.
func At(block []byte, offset int) *Packed { return (*Packed)(unsafe.Pointer(&block[offset])) }

// Empty is a message with nothing in it.
var Empty = new(Contents).Pack()

// Unpack returns the parts of p, which point into it.
func (p *Packed) Unpack() Contents {
	return Contents{p.Body(), p.Key(), p.Exchange(), p.Properties(), p.OtherKeys(), p.priority, p.Flags}
}

// Block returns the start of the block that p is embedded in, or nil if p is an
// allocation of its own.
func (p *Packed) Block() unsafe.Pointer {
	if offset := p.place.Load(); offset < 0 {
		return unsafe.Add(unsafe.Pointer(p), offset)
	}
	return nil
}

// Detached returns p or, if it is embedded, a copy that does not keep its block alive.
func (p *Packed) Detached() *Packed {
	if p.Block() == nil {
		return p
	}
	c := p.Unpack()
	return c.Pack()
}

// AddReferences changes the count of a message that is not embedded, and returns it.
func (p *Packed) AddReferences(change int32) int32 { return p.place.Add(change) }

// Size returns the number of bytes that p takes.
func (p *Packed) Size() int { return int(p.size) }

// BodySize returns the length of the body.
func (p *Packed) BodySize() int { return int(p.bodySize) }

// Priority returns the priority property, or 0.
func (p *Packed) Priority() uint8 { return p.priority }

// Body returns the body.
func (p *Packed) Body() string { return p.part(headerSize, p.bodyEnd()) }

// Key returns the routing key.
func (p *Packed) Key() string { return p.part(p.bodyEnd(), p.keyEnd()) }

// Exchange returns the name of the exchange that p was published to.
func (p *Packed) Exchange() string { return p.part(p.keyEnd(), p.exchangeEnd()) }

// Properties returns the properties.
func (p *Packed) Properties() property.List {
	return property.List(p.part(p.exchangeEnd()+len(p.OtherKeys()), p.Size()))
}

// OtherKeys returns the array of keys from CC and BCC, if there is one.
func (p *Packed) OtherKeys() field.Value {
	if !p.Has(HasOtherKeys) {
		return ""
	}
	const prefix = 5 // an array's tag and length
	start := p.exchangeEnd()
	return field.Value(p.part(start, start+prefix+int(field.Uint(p.part(start+1, start+prefix)))))
}

func (p *Packed) bodyEnd() int     { return headerSize + int(p.bodySize) }
func (p *Packed) keyEnd() int      { return p.bodyEnd() + int(p.keySize) }
func (p *Packed) exchangeEnd() int { return p.keyEnd() + int(p.exchangeSize) }

func (p *Packed) part(start, end int) string {
	return unsafe.String((*byte)(unsafe.Pointer(p)), end)[start:]
}

// View reads b as a string, for as long as it takes to route and pack it.
func View(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// read returns the bytes of s, which must not be written.
func read(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
