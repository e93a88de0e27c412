//go:build unix

package amqpserver

import (
	"net"
	"syscall"
)

// immediateWriter writes what a socket takes without waiting.
type immediateWriter struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) bool // made once, so that a write allocates nothing
	bytes   []byte
	written int
}

// newImmediateWriter returns nil for any but a plain socket, since it would go round
// the Write of whatever wraps one.
func newImmediateWriter(socket net.Conn) *immediateWriter {
	var raw syscall.RawConn
	switch socket := socket.(type) {
	case *net.TCPConn:
		raw, _ = socket.SyscallConn() // nil if it fails
	case *net.UnixConn:
		raw, _ = socket.SyscallConn()
	}
	if raw == nil {
		return nil
	}
	w := &immediateWriter{raw: raw}
	w.attempt = func(fd uintptr) bool {
		w.written, _ = syscall.Write(int(fd), w.bytes)
		return true
	}
	return w
}

// write returns how many bytes went. It leaves an error for the next Write to meet.
func (w *immediateWriter) write(p []byte) int {
	w.bytes, w.written = p, 0
	_ = w.raw.Write(w.attempt)
	w.bytes = nil
	return max(w.written, 0)
}
