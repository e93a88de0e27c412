// Package amqpserver serves a [warren.Broker] over AMQP 0-9-1, so that RabbitMQ's
// clients, in any language, run against it unmodified.
//
// It only translates: logins, permissions and all the rules of routing and
// queueing are the broker's. So a message published in Go can be consumed over
// AMQP, and the reverse. For TLS, serve a [crypto/tls.NewListener].
//
// A peer that misbehaves ends or holds up only its own connection. It has 10
// seconds for the handshake and 30 to take each write; a frame holds at most
// 128 KiB, and a connection at most 2,047 channels.
package amqpserver

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/rabbit"
)

// ErrServerClosed is what Serve and ServeConn return after Shutdown or Close.
var ErrServerClosed = errors.New("amqpserver: server closed")

// Options configure a server. The zero value gives RabbitMQ's defaults.
type Options struct {
	// AckTimeout closes a channel that holds a delivery for that long. The
	// default is 30 minutes; a negative one means none.
	AckTimeout time.Duration
	// RefusalDelay is the wait before hanging up on a failed login, which slows
	// guessing. As in RabbitMQ, a client that asks for the reason is refused at once.
	// The default is 3 seconds; a negative one means none.
	RefusalDelay time.Duration
	// Logger receives failed logins and lost or broken connections as warnings,
	// and channel errors at the debug level. The default is the broker's.
	Logger *slog.Logger
	// CertificateUser names the user that a client's certificate stands for. The
	// login EXTERNAL, which needs no password, is offered to clients whose certificate
	// the listener has verified. As in RabbitMQ, the default is the whole subject,
	// such as "CN=billing,O=Shop".
	CertificateUser func(*x509.Certificate) string

	// Authenticate and Connect replace the broker's methods of those names, which
	// are called for a client's login and for its choice of virtual host. Each checks
	// the credentials, so set both to admit users that the broker does not know.
	Authenticate func(warren.Credentials) (warren.User, error)
	Connect      func(*warren.ConnectOptions) (*warren.Connection, error)
	// Intercept sees the name of each method that a client sends on a channel,
	// such as "queue.declare", before it is carried out. A [*warren.Error] is sent
	// to the client instead; any other error drops the connection.
	Intercept func(method string) error
}

// Server accepts AMQP connections for one broker. It is safe for concurrent use.
type Server struct {
	broker      *warren.Broker
	options     Options
	maxBodySize int
	release     *rabbit.Release

	// taker is nil, or noTaker, or the connection that has taken a reader's offer.
	taker   atomic.Pointer[connection]
	blocked atomic.Int64 // connections

	mu          sync.Mutex
	closed      bool
	listeners   map[*net.Listener]struct{}
	connections map[*connection]struct{}
	drained     chan struct{} // closed with the last connection of a closed server
}

// New returns a server for b. Options may be nil. Closing the server leaves the
// broker open.
func New(b *warren.Broker, options *Options) *Server {
	var o Options
	if options != nil {
		o = *options
	}
	o.AckTimeout = max(cmp.Or(o.AckTimeout, 30*time.Minute), 0)
	o.RefusalDelay = max(cmp.Or(o.RefusalDelay, 3*time.Second), 0)
	o.Logger = cmp.Or(o.Logger, b.Options().Logger)
	if o.Authenticate == nil {
		o.Authenticate = b.Authenticate
	}
	if o.CertificateUser == nil {
		o.CertificateUser = distinguishedName
	}
	if o.Connect == nil {
		o.Connect = b.Connect
	}
	return &Server{
		broker: b, options: o, maxBodySize: b.Options().MaxBodySize, release: rabbit.ReleaseNamed(b.Options().Release),
		listeners: map[*net.Listener]struct{}{}, connections: map[*connection]struct{}{}, drained: make(chan struct{}),
	}
}

// Serve accepts connections from l, each on its own goroutine, until l fails or
// the server is closed. It closes l, and always returns an error.
func (s *Server) Serve(l net.Listener) error {
	defer l.Close()
	if !s.unlessClosed(func() { s.listeners[&l] = struct{}{} }) {
		return ErrServerClosed
	}
	defer s.unlessClosed(func() { delete(s.listeners, &l) })
	for {
		socket, err := l.Accept()
		var passing interface{ Temporary() bool }
		switch {
		case err == nil:
			if c := s.add(socket); c != nil {
				go s.run(c)
			}
		case !s.unlessClosed(func() {}):
			return ErrServerClosed
		case errors.As(err, &passing) && passing.Temporary(): // out of file descriptors, for one
			s.options.Logger.Warn("amqp: cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond)
		default:
			return err
		}
	}
}

// ServeConn serves one connection until it ends, and closes it. It returns an
// error only if the server is closed already.
//
// The peer counts as local, as "guest" must, if its address is a loopback one or
// its network is "unix" or "pipe".
func (s *Server) ServeConn(socket net.Conn) error {
	c := s.add(socket)
	if c == nil {
		return ErrServerClosed
	}
	s.run(c)
	return nil
}

func (s *Server) unlessClosed(f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		f()
	}
	return !s.closed
}

func (s *Server) add(socket net.Conn) *connection {
	c := newConnection(s, socket)
	if !s.unlessClosed(func() { s.connections[c] = struct{}{} }) {
		c.abort()
		return nil
	}
	return c
}

func (s *Server) run(c *connection) {
	defer close(c.ended)
	c.serve()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.connections, c)
	if s.closed && len(s.connections) == 0 {
		close(s.drained)
	}
}

// Shutdown stops listening, tells every client that the broker is shutting
// down, and waits for them to go. If ctx ends first it returns that error, and
// [Server.Close] cuts off the rest. Unacked messages are requeued either way.
func (s *Server) Shutdown(ctx context.Context) error {
	err := s.stop((*connection).shutDown)
	select {
	case <-s.drained:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close stops listening and drops every connection at once. When it returns,
// their unacked messages have been requeued.
func (s *Server) Close() error {
	err := s.stop((*connection).abort)
	<-s.drained
	return err
}

func (s *Server) stop(end func(*connection)) (err error) {
	s.mu.Lock()
	if !s.closed && len(s.connections) == 0 {
		close(s.drained)
	}
	listeners, connections := s.listeners, slices.Collect(maps.Keys(s.connections))
	s.closed, s.listeners = true, nil
	s.mu.Unlock()
	for l := range listeners {
		err = errors.Join(err, (*l).Close())
	}
	var sessions []*warren.Connection
	for _, c := range connections {
		c.mu.Lock()
		if c.opened {
			sessions = append(sessions, c.session)
		}
		c.mu.Unlock()
	}
	frontend.Broker.DisconnectAll(sessions)
	for _, c := range connections {
		end(c)
	}
	return err
}
