package warrentest

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/pipe"
)

// URL returns an address for amqp.Dial, or for a client in another process. The
// first call opens a port on the loopback interface.
//
// A socket would stop the clock of a synctest bubble, so there URL fails the test.
func (s *Server) URL() string {
	s.test().Helper()
	if s.bubbled || inBubble() {
		s.check(errors.New("URL needs a socket, which would freeze the clock of this synctest bubble: " +
			"use s.Connect(), or give s.Dial to amqp.DialConfig as Config.Dial"))
	}
	address, err := s.listen()
	s.check(err)
	return s.urlOf(address)
}

func (s *Server) urlOf(address string) string {
	c := s.config
	if c.user == "" {
		c.user, c.password = guest, guest
	}
	path := "/"
	if c.vhost != "/" {
		path += url.PathEscape(c.vhost)
	}
	return "amqp://" + url.UserPassword(c.user, c.password).String() + "@" + address + path
}

func (s *Server) listen() (address string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return "", errClosed
	}
	if s.listener == nil {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return "", err
		}
		s.listener = l
		s.workers.Go(func() { s.accept(l) })
	}
	return s.listener.Addr().String(), nil
}

func (s *Server) accept(l *net.TCPListener) {
	for c, err := l.AcceptTCP(); err == nil; c, err = l.AcceptTCP() {
		if s.serve(&socket{TCPConn: c}) != nil {
			c.Close()
		}
	}
}

func (s *Server) closeListener() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != nil {
		s.listener.Close()
	}
}

// Dial connects to the server in memory, whatever the address. It fits
// amqp.Config.Dial, so the application can keep its own amqp:// URL.
func (s *Server) Dial(_, _ string) (net.Conn, error) {
	client, server := pipe.New(pipe.Address(fmt.Sprint("client-", s.dialled.Add(1))), "warren")
	if err := s.serve(server); err != nil {
		return nil, &net.OpError{Op: "dial", Net: "pipe", Addr: client.RemoteAddr(), Err: err}
	}
	return client, nil
}

// Connect returns a connection in memory, which is closed with the server.
func (s *Server) Connect() *amqp.Connection {
	s.test().Helper()
	c, err := amqp.DialConfig(s.urlOf("warren"), amqp.Config{Dial: s.Dial})
	s.check(err)
	closed := c.NotifyClose(make(chan *amqp.Error, 1))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients = append(s.clients, closed)
	return c
}

// awaitClientsClosed gives those that Connect made a moment to notice.
func (s *Server) awaitClientsClosed() {
	s.mu.Lock()
	clients := s.clients
	s.mu.Unlock()
	patience := time.NewTimer(time.Second)
	defer patience.Stop()
	for _, closed := range clients {
		select {
		case <-closed:
		case <-patience.C:
			return
		}
	}
}

// peer is the server's end of a client's connection.
type peer struct {
	peerConn
	done chan struct{} // closed once its messages are requeued
}

type peerConn interface {
	net.Conn
	// Idle reports whether all that the client has written has been dealt with.
	Idle() bool
}

var errClosed = errors.New("the server is closed")

func (s *Server) serve(c peerConn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() || len(s.refusals) > 0 {
		return syscall.ECONNREFUSED
	}
	p := &peer{c, make(chan struct{})}
	s.peers = append(s.peers, p)
	s.workers.Go(func() {
		defer close(p.done)
		_ = s.server.ServeConn(c) // if the server has just closed, so has c
		s.mu.Lock()
		defer s.mu.Unlock()
		s.peers = slices.DeleteFunc(s.peers, func(other *peer) bool { return other == p })
	})
	return nil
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
		synctest.Wait()
		return
	}
	giveUp := time.Now().Add(s.timeout())
	for _, p := range s.currentPeers() {
		for !p.gone() && !p.Idle() && !s.blocked(p) && time.Now().Before(giveUp) {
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
func (s *Server) info(p *peer) (info warren.ConnectionInfo) {
	for _, c := range s.Broker.Connections() {
		if info := c.Info(); strings.HasPrefix(info.Label, p.RemoteAddr().String()+" ") {
			return info
		}
	}
	return info
}

func (s *Server) blocked(p *peer) bool { return s.info(p).Blocked }

func (s *Server) timeout() time.Duration {
	if s.bubbled {
		return cmp.Or(s.config.timeout, 48*time.Hour)
	}
	return cmp.Or(s.config.timeout, 10*time.Second)
}
