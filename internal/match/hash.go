package match

import (
	"encoding/binary"
	"math"

	"github.com/warren/warren/internal/field"
)

// HashText returns RabbitMQ's hash of a routing key or a property.
func HashText(text string) uint64 { return termHash(0).binary(text).result() }

// HashKeys returns RabbitMQ's hash of all of a message's routing keys.
func HashKeys(key string, others []string) uint64 {
	h := termHash(0).binary(key)
	for _, other := range others {
		h = h.binary(other)
	}
	return h.endOfList().result()
}

// HashHeader returns what the consistent-hash plugin makes of a header, which
// may be absent. An integer stands for itself, and a list for its first item.
func HashHeader(v field.Value) uint64 {
	if n, ok := v.Int(); ok {
		return uint64(n)
	}
	var h termHash
	if v.Type() == "timestamp" {
		return scalar(v) * 1000
	}
	for item := range v.Items() {
		return h.tuple(2).typed(item).result()
	}
	table, _ := v.Table()
	for name, item := range table.All() {
		return h.tuple(3).binary(name).typed(item).result()
	}
	return h.value(v).result()
}

// termHash is the state of Erlang's phash2, to which the parts of a term are
// added from left to right. It is built on Bob Jenkins's lookup2.
type termHash uint32

// Each kind of term is mixed with its own multiple of the golden ratio.
const (
	goldenRatio = 0x9e3779b9

	smallKind    = 1
	emptyKind    = 2
	atomKind     = 3
	tupleKind    = 9
	negativeKind = 10
	positiveKind = 11
	floatKind    = 12
	binaryKind   = 13
)

func (h termHash) result() uint64 { return uint64(h) & (1<<27 - 1) }

func mix(a, b, c uint32) (_, _, _ uint32) {
	for _, shift := range [...][3]uint8{{13, 8, 13}, {12, 16, 5}, {3, 10, 15}} {
		a = (a - b - c) ^ c>>shift[0]
		b = (b - c - a) ^ a<<shift[1]
		c = (c - a - b) ^ b>>shift[2]
	}
	return a, b, c
}

func (h termHash) add(kind, first, second uint32) termHash {
	_, _, c := mix(kind*goldenRatio+first, kind*goldenRatio+second, uint32(h))
	return termHash(c)
}

func (h termHash) binary(text string) termHash {
	kind := uint32(binaryKind)
	a, b, c := uint32(goldenRatio), uint32(goldenRatio), kind*goldenRatio+uint32(h)
	if text == "" {
		return termHash(c)
	}
	for rest, order := text, binary.LittleEndian; ; rest = rest[12:] {
		var block [12]byte
		copy(block[:], rest)
		a, b = a+order.Uint32(block[:]), b+order.Uint32(block[4:])
		if len(rest) < len(block) { // the length takes the place of the lowest byte
			_, _, c = mix(a, b, c+order.Uint32(block[8:])<<8+uint32(len(text)))
			return termHash(c)
		}
		a, b, c = mix(a, b, c+order.Uint32(block[8:]))
	}
}

func (h termHash) atom(name string) termHash {
	var sum uint32 // Weinberger's hash, as in ELF
	for i := range len(name) {
		sum = sum<<4 + uint32(name[i])
		high := sum & 0xf0000000
		sum ^= high>>24 | high
	}
	if h == 0 {
		return termHash(sum)
	}
	return h.add(atomKind, sum, 0)
}

func (h termHash) integer(n int64) termHash {
	switch {
	case n >= 1<<27:
		return h.add(positiveKind, uint32(n), uint32(n>>32))
	case n < -1<<27:
		return h.add(negativeKind, uint32(-n), uint32(-n>>32))
	case n < 0:
		h = h.add(smallKind, uint32(-n), 0)
	}
	return h.add(smallKind, uint32(n), 0)
}

func (h termHash) tuple(size uint32) termHash { return h.add(tupleKind, size, 0) }

func (h termHash) endOfList() termHash {
	const emptyListTag = 2
	return h.add(emptyKind, emptyListTag, 0)
}

// typed adds a value after its type, as RabbitMQ has it in an array or a table.
func (h termHash) typed(v field.Value) termHash { return h.atom(v.Type()).value(v) }

func (h termHash) value(v field.Value) termHash {
	if n, ok := v.Int(); ok {
		return h.integer(n)
	}
	switch v.Type() {
	case "longstr", "binary":
		return h.binary(content(v))
	case "timestamp":
		return h.integer(int64(scalar(v)))
	case "bool":
		if scalar(v) == 0 {
			return h.atom("false")
		}
		return h.atom("true")
	case "float", "double":
		var n uint64 // also for a negative zero
		if float(v) != 0 {
			n = math.Float64bits(float(v))
		}
		return h.add(floatKind, uint32(n>>32), uint32(n))
	case "decimal":
		return h.tuple(2).integer(int64(scalar(v) >> 32)).integer(int64(uint32(scalar(v))))
	case "array":
		for item := range v.Items() {
			h = h.tuple(2).typed(item)
		}
		return h.endOfList()
	case "table":
		for name, item := range field.Table(content(v)).All() {
			h = h.tuple(3).binary(name).typed(item)
		}
		return h.endOfList()
	}
	return h.atom("undefined")
}

// Bucket returns the one of so many buckets that the consistent-hash plugin
// picks for a hash. It is Lamping and Veach's jump hash: as buckets are added, a
// key jumps to the new one with just the chance that keeps them even.
func Bucket(hash uint64, buckets int64) (bucket int64) {
	var random xorshift
	random.seed(hash)
	for {
		next := float64(bucket+1) / (float64(random.next()) / (1 << 64))
		if next >= float64(buckets) {
			return bucket
		}
		bucket = int64(next)
	}
}

// xorshift is Vigna's xorshift1024*, seeded as Erlang's rand module seeds its
// exs1024 from three equal numbers. Only the low 21 bits of the seed count.
type xorshift struct {
	state    [16]uint64
	position uint
}

func (x *xorshift) seed(seed uint64) {
	const mask = 1<<21 - 1
	n := seed&mask + 1
	r := (n*2097131&mask)<<43 | (n*2097133&mask)<<22 | (n*2097143&mask)<<1 | 1
	for i := len(x.state) - 1; i >= 0; i-- { // from xorshift64*
		r ^= r >> 12
		r ^= r << 25
		r ^= r >> 27
		x.state[i] = r * 2685821657736338717
	}
}

func (x *xorshift) next() uint64 {
	previous := x.state[x.position%16]
	x.position++
	s := &x.state[x.position%16]
	*s ^= *s << 31
	*s ^= *s>>11 ^ previous ^ previous>>30
	return *s * 1181783497276652981
}
