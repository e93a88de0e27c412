//go:build unix

package warrentest

import (
	"errors"
	"net"
	"sync"
	"syscall"
)

// socket is a TCP connection that can tell when its reader has caught up.
type socket struct {
	*net.TCPConn
	raw syscall.RawConn

	mu      sync.Mutex
	starved bool // a read waits for bytes
}

func newSocket(c *net.TCPConn) *socket {
	raw, _ := c.SyscallConn() // it fails only for a nil connection
	return &socket{TCPConn: c, raw: raw}
}

// Read takes no bytes while starved is set, so Idle cannot miss any.
func (s *socket) Read(p []byte) (int, error) {
	if err := s.raw.Read(s.readable); err != nil {
		return 0, err
	}
	return s.TCPConn.Read(p)
}

func (s *socket) readable(fd uintptr) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.starved = empty(fd)
	return !s.starved
}

func (s *socket) Idle() (idle bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.starved && s.raw.Control(func(fd uintptr) { idle = empty(fd) }) == nil && idle
}

func empty(fd uintptr) bool {
	_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
	return errors.Is(err, syscall.EAGAIN)
}
