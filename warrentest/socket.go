package warrentest

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// quiet is how long a read must find nothing for the socket to count as idle.
// On loopback, what a client has written is there at once.
const quiet = 2 * time.Millisecond

// socket is a TCP connection that can tell when its reader has caught up. The
// kernel cannot be asked portably, so a question interrupts the read in
// progress, and the answer is a new one that times out.
type socket struct {
	*net.TCPConn

	mu              sync.Mutex
	deadline        time.Time // the reader's own
	asked, answered bool
}

// Idle asks if it has not yet, and reports whether the answer has come.
func (s *socket) Idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := s.answered
	if s.answered = false; !idle && !s.asked {
		s.asked = s.TCPConn.SetReadDeadline(time.Unix(1, 0)) == nil
	}
	return idle
}

func (s *socket) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

// SetReadDeadline applies from the next Read on.
func (s *socket) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deadline = t
	return nil
}

func (s *socket) Read(p []byte) (int, error) {
	for {
		answering, err := s.prepare()
		if err != nil {
			return 0, err
		}
		n, err := s.TCPConn.Read(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) || !s.resume(answering) {
			return n, err
		}
	}
}

func (s *socket) prepare() (answering bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asked {
		return true, s.TCPConn.SetReadDeadline(time.Now().Add(quiet))
	}
	return false, s.TCPConn.SetReadDeadline(s.deadline)
}

// resume reports whether a timeout was only part of a question.
func (s *socket) resume(answering bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if answering {
		s.asked, s.answered = false, true
	}
	return s.deadline.IsZero() || time.Now().Before(s.deadline)
}
