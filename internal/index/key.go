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
	head uint64 // well mixed, so it serves as the hash
	tail uint64 // never 0, which marks an unused slot
	name string
}

// long is the tail of a longer name, whose head is only its hash.
const long = 1<<64 - 1

// The seeds keep anybody from choosing names that collide.
var (
	longSeed           = maphash.MakeSeed()
	headSeed, tailSeed = rand.Uint64(), rand.Uint64()
)

// KeyOf returns the key of name.
func KeyOf(name string) Key {
	n, order := len(name), binary.LittleEndian
	var head, tail uint64
	switch { // the reads overlap, so together they have every byte
	case n > 15:
		return Key{maphash.String(longSeed, name), long, name}
	case n >= 8:
		head, tail = order.Uint64([]byte(name[:8])), order.Uint64([]byte(name[n-8:]))>>8
	case n >= 4:
		head = uint64(order.Uint32([]byte(name[:4]))) | uint64(order.Uint32([]byte(name[n-4:])))<<32
	case n > 0:
		head = uint64(name[0]) | uint64(name[n/2])<<8 | uint64(name[n-1])<<16
	}
	tail |= uint64(n+1) << 56
	// For any one tail, each step can be undone, so different names keep different keys.
	high, low := bits.Mul64(tail^tailSeed, headSeed)
	head = (head ^ high ^ low) * 0xff51afd7ed558ccd
	head = (head ^ head>>32) * 0xc4ceb9fe1a85ec53
	return Key{bits.RotateLeft64(head, 32), tail, name}
}
