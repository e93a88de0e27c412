package frame_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/frame"
)

const everyField = "\x00\x01" + "\x00\x00\x00\x02" + "\x00\x00\x00\x00\x00\x00\x00\x03" + "\x02" + "\x02ab" + "\x00\x00\x00\x01c" +
	"\x00\x00\x00\x04\x01kt\x01"

func arguments(payload string) frame.Arguments {
	return frame.Frame{Payload: []byte(payload)}.Arguments()
}

func readEveryField(a *frame.Arguments) []any {
	return []any{a.Uint16(), a.Uint32(), a.Uint64(), a.Bits().At(1), a.Short(), a.Long(), a.Table().Decode()}
}

func TestArgumentsAreReadInOrder(t *testing.T) {
	a := arguments(everyField)
	assert.Equal(t, []any{uint16(1), uint32(2), uint64(3), true, "ab", "c", map[string]any{"k": true}}, readEveryField(&a))
	assert.NoError(t, a.Err())
}

func TestAPayloadOfTheWrongLengthIsAnError(t *testing.T) {
	for length := range len(everyField) {
		a := arguments(everyField[:length])
		readEveryField(&a)
		assert.Equal(t, frame.Error("the payload is cut short"), a.Err(), "length %d", length)
	}
	a := arguments(everyField + "x")
	readEveryField(&a)
	assert.Equal(t, frame.Error("the payload has bytes after its last field"), a.Err())
}

func TestTheFirstFaultIsKeptAndTheRestReadsAsZero(t *testing.T) {
	a := arguments("\x00\x00\x00\x03\x01k?" + "\xff\xff")
	assert.Empty(t, a.Table())
	assert.Zero(t, a.Uint16())
	assert.ErrorContains(t, a.Err(), "invalid table")
}

// Fields that are read without a fault, written again, are the payload.
func FuzzArguments(f *testing.F) {
	f.Add([]byte{0, 1, 2, 3, 4, 5, 6}, everyField)
	f.Add([]byte{6}, "\x00\x00\x00\x0c\x01kA\x00\x00\x00\x05F\x00\x00\x00\x00")
	f.Fuzz(func(t *testing.T, layout []byte, payload string) {
		a := arguments(payload)
		var b frame.Buffer
		for _, kind := range layout {
			switch kind % 7 {
			case 0:
				b.Uint16(a.Uint16())
			case 1:
				b.Uint32(a.Uint32())
			case 2:
				b.Uint64(a.Uint64())
			case 3:
				row := a.Bits()
				b.Bits(row.At(0), row.At(1), row.At(2), row.At(3), row.At(4), row.At(5), row.At(6), row.At(7))
			case 4:
				b.Short(a.Short())
			case 5:
				b.Long(a.Long())
			case 6:
				table := a.Table()
				require.Equal(t, table == "", len(table.Decode()) == 0)
				b.Long(string(table))
			}
		}
		if a.Err() == nil {
			require.Equal(t, payload, written(&b))
		}
	})
}
