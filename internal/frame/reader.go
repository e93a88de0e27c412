// Package frame reads and writes the frames of AMQP 0-9-1.
package frame

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// ProtocolHeader is what a client sends first.
const ProtocolHeader = "AMQP\x00\x00\x09\x01"

// Type is what a frame carries.
type Type uint8

// The types of frame.
const (
	TypeMethod    Type = 1
	TypeHeader    Type = 2
	TypeBody      Type = 3
	TypeHeartbeat Type = 8
)

const (
	headSize = 7
	endMark  = 0xCE
	// Overhead is what a frame adds to its payload.
	Overhead = headSize + 1
)

// Frame is valid until the next one is read.
type Frame struct {
	Type    Type
	Channel uint16
	Payload []byte
}

// String describes the frame as RabbitMQ's reply texts do.
func (f Frame) String() string {
	const longest = 16
	which, shown := "all", f.Payload
	if len(shown) > longest {
		which, shown = "first 16", shown[:longest]
	}
	octets := strings.ReplaceAll(strings.Trim(fmt.Sprintf("%d", shown), "[]"), " ", ",")
	if len(shown) > 0 && !slices.ContainsFunc(shown, func(b byte) bool { return b < ' ' || b > '~' }) {
		octets = strconv.Quote(string(shown))
	}
	return fmt.Sprintf("type %d, %s octets = <<%s>>", f.Type, which, octets)
}

// Error is a frame that cannot be read. Nor can any after it.
type Error string

func (e Error) Error() string { return string(e) }

const (
	smallestBuffer = 1 << 10
	largestBuffer  = 256 << 10
)

// Reader parses frames in place. Its buffer grows with the traffic, so an idle
// connection costs little.
type Reader struct {
	Source io.Reader
	// MaxPayload is the size of the largest payload that is allowed.
	MaxPayload int

	buffer     []byte
	start, end int
}

// Next returns the next frame, an [Error], or the error of the source.
func (r *Reader) Next() (Frame, error) {
	if err := r.fill(headSize); err != nil {
		return Frame{}, err
	}
	head := r.buffer[r.start:]
	f := Frame{Type: Type(head[0]), Channel: binary.BigEndian.Uint16(head[1:])}
	size := binary.BigEndian.Uint32(head[3:])
	if size > uint32(r.MaxPayload) {
		return f, Error(fmt.Sprintf("%v: {frame_too_large,%d,%d}", f, size, r.MaxPayload-Overhead))
	}
	whole, err := r.Take(Overhead + int(size))
	if err != nil {
		return f, err
	}
	f.Payload = whole[headSize : len(whole)-1]
	if mark := whole[len(whole)-1]; mark != endMark {
		return f, Error(fmt.Sprintf("%v: {invalid_frame_end_marker,%d}", f, mark))
	}
	return f, nil
}

// Buffered returns the number of bytes that have been read and not yet parsed.
func (r *Reader) Buffered() int { return r.end - r.start }

// Take returns the next n bytes, which are valid until the next call.
func (r *Reader) Take(n int) ([]byte, error) {
	if err := r.fill(n); err != nil {
		return nil, err
	}
	r.start += n
	return r.buffer[r.start-n : r.start], nil
}

func (r *Reader) fill(n int) error {
	if r.end-r.start >= n {
		return nil
	}
	return r.read(n)
}

func (r *Reader) read(n int) error {
	size := max(len(r.buffer), smallestBuffer, n)
	if r.end == len(r.buffer) && r.end > 0 { // the last read could have given more
		size = max(size, min(4*len(r.buffer), largestBuffer))
	}
	unread := r.buffer[r.start:r.end]
	if size > len(r.buffer) {
		r.buffer = make([]byte, size)
	}
	r.start, r.end = 0, copy(r.buffer, unread)
	count, err := io.ReadAtLeast(r.Source, r.buffer[r.end:], n-r.end)
	r.end += count
	return err
}
