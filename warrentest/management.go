package warrentest

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/internal/pipe"
)

var errHTTPInBubble = errors.New("ManagementURL needs a socket, which would freeze the clock of this synctest bubble: use s.ManagementClient()")

// management is the HTTP side of a server. It starts on first use.
type management struct {
	server  *http.Server
	address string // of the loopback port, if that is open
	memory  *memoryListener
}

// ManagementURL returns the address of RabbitMQ's management API and of the page, with
// the login, such as http://guest:guest@127.0.0.1:41234. The first call opens a port on
// the loopback interface. In a synctest bubble it fails the test.
func (s *Server) ManagementURL() string {
	s.test().Helper()
	if inBubble() {
		s.check(errHTTPInBubble)
	}
	var address string
	s.check(s.withManagement(func(m *management) error {
		if m.address == "" {
			l, err := listenOnLoopback()
			if err != nil {
				return err
			}
			m.address = l.Addr().String()
			s.workers.Go(func() { _ = m.server.Serve(l) }) // until Close
		}
		address = m.address
		return nil
	}))
	return "http://" + s.login() + "@" + address
}

// ManagementClient returns a client that reaches the management API in memory,
// whatever the URL's scheme and host. It works in a synctest bubble.
func (s *Server) ManagementClient() *http.Client {
	dial := func(context.Context, string, string) (net.Conn, error) {
		var l *memoryListener
		err := s.withManagement(func(m *management) error {
			if m.memory == nil {
				m.memory = &memoryListener{arrivals: make(chan net.Conn), closed: make(chan struct{})}
				s.workers.Go(func() { _ = m.server.Serve(m.memory) }) // until Close
			}
			l = m.memory
			return nil
		})
		if err != nil {
			return nil, err
		}
		return l.dial()
	}
	return &http.Client{Transport: &http.Transport{DialContext: dial, DialTLSContext: dial}}
}

func (s *Server) withManagement(use func(*management) error) error {
	if err := s.checkBubble(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return errClosed
	}
	if s.management == nil {
		open, guarded := admin.New(s.Broker, &admin.Options{GuardedByApplication: true}), admin.New(s.Broker, &admin.Options{LocalGuest: true})
		s.management = &management{server: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// A request with no login gets the broker's own refusal, as from RabbitMQ.
			if _, _, hasLogin := r.BasicAuth(); hasLogin && s.open() {
				open.ServeHTTP(w, r)
			} else {
				guarded.ServeHTTP(w, r)
			}
		})}}
	}
	return use(s.management)
}

// memoryListener accepts what its dial connects.
type memoryListener struct {
	arrivals chan net.Conn
	closed   chan struct{}
	closing  sync.Once
}

func (l *memoryListener) dial() (net.Conn, error) {
	near, far := pipe.New("127.0.0.1:1", "127.0.0.1:15672") // local, as guest must be
	select {
	case l.arrivals <- far:
		return near, nil
	case <-l.closed:
		return nil, errClosed
	}
}

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.arrivals:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *memoryListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *memoryListener) Addr() net.Addr { return pipe.Address("warren") }
