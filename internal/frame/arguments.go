package frame

import (
	"cmp"
	"encoding/binary"

	"github.com/warren/warren/internal/field"
)

// Arguments reads a payload field by field. After the first fault, all read as
// zero and Err reports it.
type Arguments struct {
	rest []byte
	err  error
}

// Arguments starts reading the frame's payload.
func (f Frame) Arguments() Arguments { return Arguments{rest: f.Payload} }

var zeros [8]byte

func (a *Arguments) take(n uint32) []byte {
	if uint64(n) > uint64(len(a.rest)) {
		a.rest, a.err = nil, cmp.Or(a.err, error(Error("the payload is cut short")))
		return nil
	}
	taken := a.rest[:n]
	a.rest = a.rest[n:]
	return taken
}

func (a *Arguments) number(size uint32) []byte {
	if b := a.take(size); b != nil {
		return b
	}
	return zeros[:]
}

// Uint16 reads a short.
func (a *Arguments) Uint16() uint16 { return binary.BigEndian.Uint16(a.number(2)) }

// Uint32 reads a long.
func (a *Arguments) Uint32() uint32 { return binary.BigEndian.Uint32(a.number(4)) }

// Uint64 reads a long long.
func (a *Arguments) Uint64() uint64 { return binary.BigEndian.Uint64(a.number(8)) }

// Bits is up to eight flags in a row.
type Bits uint8

// At returns the flag in that place, counted from 0.
func (b Bits) At(place int) bool { return b>>place&1 != 0 }

// Bits reads a row of flags.
func (a *Arguments) Bits() Bits { return Bits(a.number(1)[0]) }

// ShortBytes reads a short string without copying it.
func (a *Arguments) ShortBytes() []byte { return a.take(uint32(a.number(1)[0])) }

// Short reads a short string.
func (a *Arguments) Short() string { return string(a.ShortBytes()) }

// Long reads a long string.
func (a *Arguments) Long() string { return string(a.take(a.Uint32())) }

// Table reads a field table, and checks it.
func (a *Arguments) Table() field.Table {
	table := field.Table(a.Long())
	if err := table.Check(); err != nil {
		a.rest, a.err = nil, cmp.Or(a.err, error(Error("invalid table: "+err.Error())))
		return ""
	}
	return table
}

// Rest reads all that is left, without copying it.
func (a *Arguments) Rest() []byte { return a.take(uint32(len(a.rest))) }

// Err returns an [Error] unless the payload was read exactly to its end.
func (a *Arguments) Err() error {
	if a.err == nil && len(a.rest) > 0 {
		return Error("the payload has bytes after its last field")
	}
	return a.err
}
