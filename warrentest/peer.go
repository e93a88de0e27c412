package warrentest

import (
	"bufio"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
)

// peer is the server's end of a client's connection. Each has an AMQP server of its
// own, so that the hooks know whom they are called for.
type peer struct {
	peerConn
	server *Server
	amqp   *amqpserver.Server
	host   string // that the client meant to reach
	own    bool   // Connect made it

	tap      tap
	out      io.Writer
	deadline atomic.Pointer[time.Time] // for reads
	muted    atomic.Bool               // what the server writes is lost

	session   atomic.Pointer[warren.Connection]
	onBlocked func(reason string) // tells the client

	closing sync.Once
	closed  chan struct{}
	done    chan struct{} // closed once its messages are requeued
}

type peerConn interface {
	net.Conn
	// Idle reports whether all that the client has written has been dealt with.
	Idle() bool
}

func (s *Server) serve(c peerConn, host string, own bool) (*peer, error) {
	p := &peer{peerConn: c, server: s, host: host, own: own, out: c, closed: make(chan struct{}), done: make(chan struct{})}
	p.amqp = amqpserver.New(s.Broker, &amqpserver.Options{
		Logger: s.logger, RefusalDelay: -1, Authenticate: p.authenticate, Connect: p.connect, Intercept: p.intercept,
	})
	down := !own && s.run.refusesDial()
	s.mu.Lock()
	defer s.mu.Unlock()
	if down || s.closed.Load() || len(s.refusals) > 0 {
		s.refusedDials++
		return nil, syscall.ECONNREFUSED
	}
	s.peers = append(s.peers, p)
	s.workers.Go(func() {
		defer close(p.done)
		_ = p.amqp.ServeConn(p) // if the server has just closed, so has c
		s.mu.Lock()
		defer s.mu.Unlock()
		s.peers = slices.DeleteFunc(s.peers, func(other *peer) bool { return other == p })
	})
	return p, nil
}

func (p *peer) Read(b []byte) (int, error) {
	if p.tap.in == nil {
		in, err := p.unwrapTLS(bufio.NewReaderSize(p.peerConn, tapBuffer))
		if err != nil {
			return 0, err
		}
		p.tap = tap{in: in, watcher: p, channels: map[uint16]*channelState{}}
	}
	return p.tap.Read(b)
}

func (p *peer) Write(b []byte) (int, error) {
	if p.muted.Load() {
		return len(b), nil
	}
	return p.out.Write(b)
}

func (p *peer) SetReadDeadline(t time.Time) error {
	p.deadline.Store(&t)
	return p.peerConn.SetReadDeadline(t)
}

func (p *peer) Close() error {
	p.closing.Do(func() { close(p.closed) })
	return p.peerConn.Close()
}

func (p *peer) watching() bool { return p.server.watching.Load() }

func (p *peer) before(m *method) (after func() error, err error) {
	if p.own || p.server.run == nil {
		return nil, nil
	}
	return p.server.run.before(p, m)
}

// info returns what the broker knows of p, which is nothing during the handshake.
func (p *peer) info() warren.ConnectionInfo {
	if c := p.session.Load(); c != nil {
		return c.Info()
	}
	return warren.ConnectionInfo{}
}

// name returns the "connection_name" that the client gave, if any.
func (p *peer) name() string {
	if p == nil {
		return ""
	}
	name, _ := p.info().Properties["connection_name"].(string)
	return name
}

func (s *Server) currentPeers() []*peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.peers)
}

// applicationPeers are those that came through Dial or a URL.
func (s *Server) applicationPeers() []*peer {
	return slices.DeleteFunc(s.currentPeers(), func(p *peer) bool { return p.own })
}

// peerOf returns nil for a connection that was not made over AMQP.
func (s *Server) peerOf(c *warren.Connection) *peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.peers {
		if c != nil && p.session.Load() == c {
			return p
		}
	}
	return nil
}

func sessions(peers []*peer) (all []*warren.Connection) {
	for _, p := range peers {
		if c := p.session.Load(); c != nil {
			all = append(all, c)
		}
	}
	return all
}

// awaitClients waits until the server has dealt with all that clients have
// written so far, except those that the broker has blocked.
func (s *Server) awaitClients() {
	if s.bubbled {
		s.awaitRest()
	} else {
		s.pollClients(s.timeout())
	}
}

func (s *Server) pollClients(limit time.Duration) {
	giveUp := time.Now().Add(limit)
	for _, p := range s.currentPeers() {
		for !isClosed(p.done) && !p.Idle() && !p.info().Blocked && time.Now().Before(giveUp) {
			time.Sleep(50 * time.Microsecond)
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func drop(peers ...*peer) {
	for _, p := range peers {
		p.Close()
	}
	for _, p := range peers {
		<-p.done
	}
}
