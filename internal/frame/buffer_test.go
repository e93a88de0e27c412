package frame_test

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/frame"
)

func written(b *frame.Buffer) string { return string(bytes.Join(b.AppendPieces(nil), nil)) }

func TestFieldsAreWrittenInNetworkOrder(t *testing.T) {
	var b frame.Buffer
	b.Method(0x0102, frame.BasicAck).Uint16(1).Uint32(2).Uint64(3).Bits(true, false, true).Short("ab").Long("c").End()
	assert.Equal(t, "\x01\x01\x02\x00\x00\x00\x1b"+"\x00\x3c\x00\x50"+"\x00\x01"+"\x00\x00\x00\x02"+
		"\x00\x00\x00\x00\x00\x00\x00\x03"+"\x05"+"\x02ab"+"\x00\x00\x00\x01c"+"\xce", written(&b))
}

func TestContentIsSplitToFitFrames(t *testing.T) {
	const frameMax, room = 8192, 8192 - frame.Overhead
	var b frame.Buffer
	for size, bodyFrames := range map[int]int{0: 0, 1: 1, 4095: 1, 4096: 1, room: 1, room + 1: 2, 3 * room: 3, 3*room + 5000: 4} {
		body := strings.Repeat("0123456", size)[:size]
		b.Reset()
		b.Content(7, "\x00\x00", body, frameMax)
		assert.Len(t, written(&b), b.Len())

		frames, err := readAll(strings.NewReader(written(&b)), room)
		require.ErrorIs(t, err, io.EOF)
		require.Len(t, frames, 1+bodyFrames)
		header := frames[0].Arguments()
		assert.Equal(t, []any{uint16(60), uint16(0), uint64(size), []byte{0, 0}}, []any{header.Uint16(), header.Uint16(), header.Uint64(), header.Rest()})
		got := ""
		for _, f := range frames[1:] {
			assert.Equal(t, frame.TypeBody, f.Type)
			got += string(f.Payload)
		}
		assert.Equal(t, body, got)
	}
}

func TestResetKeepsRoomButNotABurstsWorth(t *testing.T) {
	room := func(b *frame.Buffer) int { return cap(b.AppendPieces(nil)[0]) }
	var b frame.Buffer
	b.Raw(strings.Repeat("x", 1000)).Reset()
	assert.Zero(t, b.Len())
	assert.GreaterOrEqual(t, room(&b), 1000)
	b.Raw(strings.Repeat("x", 8<<20)).Reset()
	assert.Zero(t, room(&b))
}
