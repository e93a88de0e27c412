package warrentest

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/pipe"
)

// URL returns an address for amqp.Dial, or for a client in another process. The
// first call opens a port on the loopback interface.
//
// A socket would stop the clock of a synctest bubble, so there URL fails the test.
func (s *Server) URL() string {
	s.test().Helper()
	if s.run != nil {
		s.check(errSocketInExplore)
	} else if inBubble() {
		s.check(errSocketInBubble)
	}
	address, err := s.listen()
	s.check(err)
	return s.urlOf(address, s.config.vhost)
}

func (s *Server) urlOf(address, vhost string) string {
	path := "/"
	if vhost != "/" {
		path += url.PathEscape(vhost)
	}
	return "amqp://" + s.login() + "@" + address + path
}

func (s *Server) login() string {
	if s.config.user == "" {
		return url.UserPassword(guest, guest).String()
	}
	return url.UserPassword(s.config.user, s.config.password).String()
}

const loopback = "127.0.0.1"

func listenOnLoopback() (*net.TCPListener, error) {
	return net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback)})
}

var errClosed = errors.New("the server is closed")

func (s *Server) listen() (address string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return "", errClosed
	}
	if s.listener == nil {
		l, err := listenOnLoopback()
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
		if _, err := s.serve(newSocket(c), loopback, false); err != nil {
			c.Close()
		}
	}
}

func (s *Server) closeListeners() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != nil {
		s.listener.Close()
	}
	if s.management != nil {
		s.management.server.Close()
	}
	if s.certificateFile != "" {
		os.Remove(s.certificateFile)
	}
}

// Dial connects to the server in memory, whatever the address. It fits
// amqp.Config.Dial, so the application can keep its own URL. For amqps://, see
// [Server.TLSConfig].
func (s *Server) Dial(_, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address) // only a certificate needs it
	c, _, err := s.dial(host, false)
	return c, err
}

func (s *Server) dial(host string, own bool) (net.Conn, *peer, error) {
	if err := s.checkBubble(); err != nil {
		return nil, nil, err
	}
	near, far := pipe.New(pipe.Address(fmt.Sprint("client-", s.dialled.Add(1))), "warren")
	p, err := s.serve(far, host, own)
	if err != nil {
		return nil, nil, &net.OpError{Op: "dial", Net: "pipe", Addr: near.RemoteAddr(), Err: err}
	}
	return near, p, nil
}

// client is a connection that Connect made.
type client struct {
	peer   *peer
	closed <-chan *amqp.Error
}

// Connect returns a connection in memory to [Server.VirtualHost], which is closed
// when the test ends. [Explore] never faults it.
func (s *Server) Connect() *amqp.Connection {
	s.test().Helper()
	conn, p, err := s.dial("warren", true)
	s.check(err)
	c, err := amqp.DialConfig(s.urlOf("warren", s.home()), amqp.Config{Dial: func(_, _ string) (net.Conn, error) { return conn, nil }})
	s.check(err)
	closed := c.NotifyClose(make(chan *amqp.Error, 1))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients = append(s.clients, client{p, closed})
	return c
}

// hangUp closes the server's side, and gives the clients a moment to notice.
func hangUp(clients []client) {
	for _, c := range clients {
		drop(c.peer)
	}
	patience := time.NewTimer(time.Second)
	defer patience.Stop()
	for _, c := range clients {
		select {
		case <-c.closed:
		case <-patience.C:
			return
		}
	}
}
