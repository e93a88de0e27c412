package warren

import (
	"encoding/binary"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/property"
)

// parcel is a published message. It is immutable once routed, so all the
// queues that it reaches share it.
//
// This struct is only the head of a longer allocation, in which the body, the
// key, the exchange's name, the other keys and the properties follow. So any
// message is one allocation with no pointer in it, which the garbage collector
// need not look into. Only this file knows the layout.
type parcel struct {
	length       uint32 // of the whole allocation
	bodySize     uint32
	copies       atomic.Int32 // of a large parcel, in queues: see memory.go
	keySize      uint8
	exchangeSize uint8
	priority     uint8
	flags        parcelFlags
}

// parcelFlags are stored, so each keeps its value.
type parcelFlags uint8

const (
	persistentFlag parcelFlags = 1 << iota
	expiresFlag                // it has an expiration
	otherKeysFlag              // it has keys from CC or BCC
	diedFlag                   // its x-death header is the broker's own
	recoveredFlag              // it comes from the store, and may have been delivered before
)

const headSize = int(unsafe.Sizeof(parcel{}))

// contents are the parts of a parcel.
type contents struct {
	body, key, exchange string
	properties          property.List
	otherKeys           field.Value // an array, or absent
	priority            uint8
	flags               parcelFlags
}

// seal copies c into a new parcel.
func (c *contents) seal() *parcel {
	data := allocate(headSize + len(c.body) + len(c.key) + len(c.exchange) + len(c.otherKeys) + len(c.properties))
	end := headSize + copy(data[headSize:], c.body)
	end += copy(data[end:], c.key)
	end += copy(data[end:], c.exchange)
	end += copy(data[end:], c.otherKeys)
	copy(data[end:], c.properties)

	p := (*parcel)(unsafe.Pointer(unsafe.SliceData(data)))
	p.length, p.bodySize = uint32(len(data)), uint32(len(c.body))
	p.keySize, p.exchangeSize = uint8(len(c.key)), uint8(len(c.exchange))
	p.priority, p.flags = c.priority, c.flags&^otherKeysFlag
	if c.otherKeys != "" {
		p.flags |= otherKeysFlag
	}
	return p
}

// allocate returns memory in which only the head need be clear.
func allocate(size int) []byte {
	if size <= largeParcel {
		return make([]byte, size)
	}
	var b strings.Builder // unlike make, it does not first clear the memory
	b.Grow(size)
	b.Write(make([]byte, headSize))
	return unsafe.Slice(unsafe.StringData(b.String()), size)
}

// open returns the parts of p, to be changed and sealed again.
func (p *parcel) open() contents {
	return contents{p.body(), p.key(), p.exchange(), p.properties(), p.otherKeys(), p.priority, p.flags &^ recoveredFlag}
}

// part returns the bytes from start to end of the allocation.
func (p *parcel) part(start, end int) string {
	return unsafe.String((*byte)(unsafe.Pointer(p)), end)[start:]
}

func (p *parcel) bodyEnd() int     { return headSize + int(p.bodySize) }
func (p *parcel) keyEnd() int      { return p.bodyEnd() + int(p.keySize) }
func (p *parcel) exchangeEnd() int { return p.keyEnd() + int(p.exchangeSize) }

func (p *parcel) body() string     { return p.part(headSize, p.bodyEnd()) }
func (p *parcel) key() string      { return p.part(p.bodyEnd(), p.keyEnd()) }
func (p *parcel) exchange() string { return p.part(p.keyEnd(), p.exchangeEnd()) }

func (p *parcel) properties() property.List {
	return property.List(p.part(p.exchangeEnd()+len(p.otherKeys()), int(p.length)))
}

func (p *parcel) otherKeys() field.Value {
	if !p.has(otherKeysFlag) {
		return ""
	}
	const prefix = 5 // an array's tag and length
	start := p.exchangeEnd()
	return field.Value(p.part(start, start+prefix+int(field.Uint(p.part(start+1, start+prefix)))))
}

func (p *parcel) has(flag parcelFlags) bool { return p.flags&flag != 0 }

// never is the TTL of what does not expire.
const never time.Duration = -1

func (p *parcel) ttl() time.Duration {
	if !p.has(expiresFlag) {
		return never
	}
	text, _ := p.properties().Get(property.Expiration)
	ttl, _ := parseExpiration(text) // checked when it was published
	return ttl
}

// withProperties returns a copy of p in which they are replaced.
func (p *parcel) withProperties(properties property.List) *parcel {
	c := p.open()
	c.properties = properties
	return c.seal()
}

// marshal returns the stored form of p, in two parts: the first appended to dst.
func (p *parcel) marshal(dst []byte) (head []byte, tail string) {
	for _, n := range [...]int{int(p.flags &^ recoveredFlag), int(p.priority), int(p.bodySize), int(p.keySize), int(p.exchangeSize), len(p.otherKeys())} {
		dst = binary.AppendUvarint(dst, uint64(n))
	}
	return dst, p.part(headSize, int(p.length))
}

func unmarshalParcel(value []byte) (*parcel, error) {
	var flags, priority, body, key, exchange, otherKeys uint64
	value, ok := uvarints(value, &flags, &priority, &body, &key, &exchange, &otherKeys)
	rest := view(value)
	cut := func(size uint64) (part string) {
		if ok = ok && size <= uint64(len(rest)); ok {
			part, rest = rest[:size], rest[size:]
		}
		return part
	}
	c := contents{body: cut(body), key: cut(key), exchange: cut(exchange), otherKeys: field.Value(cut(otherKeys))}
	c.properties, c.priority, c.flags = property.List(rest), uint8(priority), parcelFlags(flags)|recoveredFlag
	if !ok || max(key, exchange) > maxName || rest != "" && c.properties.Check() != nil {
		return nil, errMalformed
	}
	return c.seal(), nil
}

// view reads b as a string, for as long as it takes to copy it.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
