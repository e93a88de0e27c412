package warrentest

import (
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

// peer is the server's end of a client's connection.
type peer struct {
	peerConn
	done    chan struct{} // closed once its messages are requeued
	session atomic.Pointer[warren.Connection]
}

type peerConn interface {
	net.Conn
	// Idle reports whether all that the client has written has been dealt with.
	Idle() bool
}

func (s *Server) serve(c peerConn) (*peer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() || len(s.refusals) > 0 {
		return nil, syscall.ECONNREFUSED
	}
	p := &peer{peerConn: c, done: make(chan struct{})}
	s.peers = append(s.peers, p)
	s.workers.Go(func() {
		defer close(p.done)
		_ = s.server.ServeConn(p) // if the server has just closed, so has c
		s.mu.Lock()
		defer s.mu.Unlock()
		s.peers = slices.DeleteFunc(s.peers, func(other *peer) bool { return other == p })
	})
	return p, nil
}

func (s *Server) currentPeers() []*peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.peers)
}

// awaitClients waits until the server has dealt with all that clients have
// written so far, except those that the broker has blocked.
func (s *Server) awaitClients() {
	if s.bubbled {
		s.awaitRest()
		return
	}
	giveUp := time.Now().Add(s.timeout())
	for _, p := range s.currentPeers() {
		for !p.gone() && !p.Idle() && !p.info().Blocked && time.Now().Before(giveUp) {
			time.Sleep(50 * time.Microsecond)
		}
	}
}

func (p *peer) gone() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// info returns what the broker knows of p, which is nothing during the handshake.
func (p *peer) info() warren.ConnectionInfo {
	if c := p.session.Load(); c != nil {
		return c.Info()
	}
	return warren.ConnectionInfo{}
}

// Opened implements [frontend.WatchedSocket].
func (p *peer) Opened(c *warren.Connection) { p.session.Store(c) }

var _ frontend.WatchedSocket = (*peer)(nil)

func drop(peers ...*peer) {
	for _, p := range peers {
		p.Close()
	}
	for _, p := range peers {
		<-p.done
	}
}
