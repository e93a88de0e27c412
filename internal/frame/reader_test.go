package frame_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/frame"
)

// readAll returns copies of the frames in source, and the error that ends them.
func readAll(source io.Reader, maxPayload int) (frames []frame.Frame, err error) {
	r := frame.Reader{Source: source, MaxPayload: maxPayload}
	for {
		f, err := r.Next()
		if err != nil {
			return frames, err
		}
		f.Payload = bytes.Clone(f.Payload)
		frames = append(frames, f)
	}
}

func TestFramesReadTheSameHoweverTheyArrive(t *testing.T) {
	var b frame.Buffer
	var want []frame.Frame
	for i, size := range []int{0, 1, 1008, 1016, 1017, 5000, 3, 131072, 131072, 131072, 0} {
		payload := bytes.Repeat([]byte{byte(i)}, size)
		want = append(want, frame.Frame{Type: frame.TypeBody, Channel: uint16(250 + i), Payload: payload})
		b.Begin(frame.TypeBody, uint16(250+i)).Raw(string(payload)).End()
	}
	for name, pace := range map[string]func(io.Reader) io.Reader{
		"byte by byte": iotest.OneByteReader, "in halves": iotest.HalfReader, "with the end": iotest.DataErrReader,
	} {
		got, err := readAll(pace(strings.NewReader(written(&b))), 131072)
		assert.ErrorIs(t, err, io.EOF, name)
		assert.True(t, assert.ObjectsAreEqual(want, got), name)
	}
}

func TestBrokenFramesAreErrors(t *testing.T) {
	for input, want := range map[string]error{
		"\x01\x00":                            io.ErrUnexpectedEOF,
		"\x01\x00\x01\x00\x00\x00\x05ab":      io.EOF,
		"\x03\x00\x01\x00\x00\x00\x65":        frame.Error("type 3, all octets = <<>>: {frame_too_large,101,92}"),
		"\x01\x00\x01\xff\xff\xff\xff":        frame.Error("type 1, all octets = <<>>: {frame_too_large,4294967295,92}"),
		"\x03\x00\x01\x00\x00\x00\x02abc\xce": frame.Error(`type 3, all octets = <<"ab">>: {invalid_frame_end_marker,99}`),
		"\x03\x00\x01\x00\x00\x00\x11" + strings.Repeat("\x01", 18): frame.Error(
			"type 3, first 16 octets = <<1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1>>: {invalid_frame_end_marker,1}"),
	} {
		frames, err := readAll(strings.NewReader(input), 100)
		assert.Empty(t, frames)
		assert.Equal(t, want, err, "%q", input)
	}
}

func TestReadingAllocatesNothing(t *testing.T) {
	r := frame.Reader{Source: strings.NewReader(strings.Repeat("\x03\x00\x01\x00\x00\x00\x01x\xce", 2000)), MaxPayload: 1}
	assert.Zero(t, testing.AllocsPerRun(1000, func() {
		if _, err := r.Next(); err != nil {
			t.Fatal(err)
		}
	}))
}

// The frames that are read, written again, are the input up to its first fault.
func FuzzReader(f *testing.F) {
	f.Add("\x01\x00\x01\x00\x00\x00\x05\x00\x14\x00\x0a\x00\xce\x08\x00\x00\x00\x00\x00\x00\xce")
	f.Add("\x03\x00\x01\xff\xff\xff\xff")
	f.Fuzz(func(t *testing.T, input string) {
		frames, err := readAll(iotest.HalfReader(strings.NewReader(input)), 8192)
		var b frame.Buffer
		for _, f := range frames {
			b.Begin(f.Type, f.Channel).Raw(string(f.Payload)).End()
		}
		rest, ok := strings.CutPrefix(input, written(&b))
		require.True(t, ok)

		more, again := readAll(strings.NewReader(rest), 8192)
		require.Empty(t, more, "a whole frame was passed over")
		if malformed := frame.Error(""); errors.As(err, &malformed) {
			require.Equal(t, err, again)
		}
	})
}
