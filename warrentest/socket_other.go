//go:build !unix

package warrentest

import (
	"net"
	"sync/atomic"
	"time"
)

// quiet is how long a read must find nothing for the socket to count as idle,
// where the kernel cannot be asked.
const quiet = 10 * time.Millisecond

// socket is a TCP connection that can tell when its reader has caught up.
type socket struct {
	*net.TCPConn
	turns atomic.Uint64 // odd during a read
}

func newSocket(c *net.TCPConn) *socket { return &socket{TCPConn: c} }

func (s *socket) Read(p []byte) (int, error) {
	s.turns.Add(1)
	defer s.turns.Add(1)
	return s.TCPConn.Read(p)
}

func (s *socket) Idle() bool {
	before := s.turns.Load()
	time.Sleep(quiet)
	return before%2 == 1 && s.turns.Load() == before
}
