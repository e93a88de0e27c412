package warrentest

import (
	"bufio"
	"encoding/binary"
	"math"

	"github.com/warren/warren/internal/frame"
)

const (
	frameHead    = frame.Overhead - 1
	largestFrame = 128 << 10
	// methodPrefix has room for all the names that a method has before its table.
	methodPrefix = 1 << 10
	tapBuffer    = 8 << 10
)

// watcher is told of a client's methods as the server comes to them.
type watcher interface {
	// watching reports whether to call before.
	watching() bool
	// before may wait. If it returns an error, the server gets that in place of the
	// method. Otherwise after, unless it is nil, runs once the method is carried out.
	before(m *method) (after func() error, err error)
}

// tap passes a client's bytes to the server unchanged, and follows the frames. A
// method that is watched goes in reads of its own. The server reads again only when
// it has carried out all that it has, so the tap knows when that is.
type tap struct {
	in      *bufio.Reader
	watcher watcher

	greeted  bool
	left     int // bytes until the next frame
	channels map[uint16]*channelState

	current *method // that is watched, and not yet carried out
	after   func() error
	content int64 // bytes of its body to come, or awaitingHeader
}

const awaitingHeader = -1

func (t *tap) Read(p []byte) (n int, err error) {
	for n < len(p) {
		if t.left == 0 {
			if n > 0 && !t.canGoOn() {
				break
			}
			if err := t.beginFrame(n == 0); err != nil {
				return n, err
			}
		}
		if n > 0 && t.in.Buffered() == 0 {
			break
		}
		count, err := t.in.Read(p[n : n+min(len(p)-n, t.left)])
		n, t.left = n+count, t.left-count
		if err != nil {
			return n, err
		}
	}
	return n, nil
}

// canGoOn reports whether the next frame can share a read with the last.
func (t *tap) canGoOn() bool {
	if t.current != nil || t.watcher.watching() || t.in.Buffered() < frameHead {
		return false
	}
	head, _ := t.in.Peek(frameHead) // which is buffered
	return int64(t.in.Buffered()) >= frameHead+int64(binary.BigEndian.Uint32(head[3:]))
}

// beginFrame can be called again after a read has timed out.
func (t *tap) beginFrame(alone bool) error {
	if !t.greeted {
		t.greeted, t.left = true, len(frame.ProtocolHeader)
		return nil
	}
	if t.content == 0 {
		if err := t.finish(); err != nil {
			return err
		}
	}
	head, err := t.in.Peek(frameHead)
	if err != nil {
		return err
	}
	f, size := frame.Frame{Type: frame.Type(head[0]), Channel: binary.BigEndian.Uint16(head[1:])}, binary.BigEndian.Uint32(head[3:])
	if size > largestFrame { // the server is about to refuse it, and read no further frame
		t.left = math.MaxInt
		return nil
	}
	prefix, err := t.in.Peek(frameHead + min(int(size), methodPrefix))
	if err != nil {
		return err
	}
	f.Payload, t.left = prefix[frameHead:], frame.Overhead+int(size)
	switch {
	case f.Type == frame.TypeMethod:
		return t.beginMethod(f, alone && t.watcher.watching())
	case t.current == nil || t.current.channel != f.Channel:
	case f.Type == frame.TypeHeader:
		a := f.Arguments()
		a.Uint32() // the class and the weight
		t.content = max(int64(a.Uint64()), 0)
	case f.Type == frame.TypeBody:
		t.content = max(t.content-int64(size), 0)
	}
	return nil
}

func (t *tap) beginMethod(f frame.Frame, watched bool) (err error) {
	a := f.Arguments()
	id := frame.Method(a.Uint32())
	if !watched && (id == frame.BasicPublish || id == frame.BasicAck) {
		return t.finish()
	}
	m := t.parse(id, f.Channel, &a)
	if err := t.finish(); err != nil || !watched { // another channel may cut into a publish
		return err
	}
	t.current = m
	if id == frame.BasicPublish {
		t.content = awaitingHeader
	}
	t.after, err = t.watcher.before(m)
	return err
}

func (t *tap) finish() error {
	after := t.after
	t.current, t.after, t.content = nil, nil, 0
	if after == nil {
		return nil
	}
	return after()
}
