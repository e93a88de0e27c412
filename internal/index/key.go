package index

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
)

// Key is a name, ready to be looked up. One of up to 15 bytes is all in the two
// numbers, with its length, so that comparing it follows no pointer.
type Key struct {
	head, tail uint64 // the tail is never 0, which marks an unused slot
	name       string
}

// long is the tail of a longer name, whose head is its hash.
const long = 1<<64 - 1

// The seeds keep anybody from choosing names that collide.
var (
	longSeed           = maphash.MakeSeed()
	headSeed, tailSeed = rand.Uint64(), rand.Uint64()
)

// KeyOf returns the key of name.
func KeyOf(name string) Key {
	n, order := len(name), binary.LittleEndian
	length := uint64(n+1) << 56
	switch { // the reads overlap, so together they have every byte
	case n > 15:
		return Key{maphash.String(longSeed, name), long, name}
	case n >= 8:
		return Key{order.Uint64([]byte(name[:8])), order.Uint64([]byte(name[n-8:]))>>8 | length, name}
	case n >= 4:
		return Key{uint64(order.Uint32([]byte(name[:4]))), uint64(order.Uint32([]byte(name[n-4:]))) | length, name}
	case n > 0:
		return Key{uint64(name[0]) | uint64(name[n/2])<<8 | uint64(name[n-1])<<16, length, name}
	}
	return Key{0, length, name}
}

func (k Key) hash() uint64 {
	high, low := bits.Mul64(k.head^headSeed, k.tail^tailSeed)
	high, low = bits.Mul64(high^tailSeed, low^headSeed) // once leaves names that differ in one byte in a pattern
	return high ^ low
}
