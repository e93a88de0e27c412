// Package warrentest gives each test a RabbitMQ of its own, in one line:
//
//	s := warrentest.New(t)
//
// The code under test reaches it through [Server.URL], [Server.Connect] or
// [Server.Dial], or as a plain [warren.Broker]. The test then waits for results
// without sleeping, and can inject faults. Inside a [testing/synctest] bubble,
// TTLs, heartbeats and back-offs run in virtual time.
package warrentest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/definitions"
)

// Option configures a [Server].
type Option func(*config)

type config struct {
	vhost, user, password string
	release               string
	definitions           []string
	broker                warren.Options
	timeout               time.Duration
}

// WithVirtualHost sets the virtual host that URL and Connect lead to, and that
// takes definitions which name none. The default is "/".
func WithVirtualHost(name string) Option { return func(c *config) { c.vhost = name } }

// WithUser makes this the login that URL and Connect use, with all permissions
// in the server's virtual hosts. It takes the place of guest, and logins and
// permissions are then checked.
func WithUser(name, password string) Option {
	return func(c *config) { c.user, c.password = name, password }
}

// WithDefinitions imports RabbitMQ's definitions.json, and logs what it skips.
// The file's users do not keep anybody out. It may be given more than once.
func WithDefinitions(path string) Option {
	return func(c *config) { c.definitions = append(c.definitions, path) }
}

// WithBrokerOptions sets the broker's options. Without a Logger, the broker logs
// to the test.
func WithBrokerOptions(o warren.Options) Option { return func(c *config) { c.broker = o } }

// WithRelease makes the server behave as that release of RabbitMQ: "4.2", the
// default, or "4.3".
func WithRelease(release string) Option { return func(c *config) { c.release = release } }

// WithTimeout sets how long the waiting methods wait. The default is 10 seconds
// or, in a synctest bubble, 48 virtual hours.
func WithTimeout(d time.Duration) Option { return func(c *config) { c.timeout = d } }

// Server is a broker for tests. It is safe for concurrent use, but the methods
// that can fail the test belong on the test's goroutine.
//
// Until the test configures users, with [WithUser] or on the Broker, any login
// is accepted, and any virtual host is created when a client asks for it.
type Server struct {
	Broker *warren.Broker

	config  config
	bubbled bool
	resting chan struct{} // held during synctest.Wait
	server  *amqpserver.Server
	history *history
	workers sync.WaitGroup
	dialled atomic.Int64
	closed  atomic.Bool

	mu         sync.Mutex
	t          testing.TB       // or nil, between tests
	accounts   accounts         // as they were set up
	listener   *net.TCPListener // once URL has been called
	peers      []*peer
	clients    []client // that Connect made for t
	refusals   []*int   // one for each RefuseConnections in force
	ambushes   []ambush
	complaints []string // what clients were told they did wrong
}

// New returns a server that is ready, and is closed when the test ends.
func New(t testing.TB, options ...Option) *Server {
	t.Helper()
	s, err := start(t, options)
	if err != nil {
		t.Fatal(err)
	}
	if s.bubbled {
		t.Cleanup(runOut)
	}
	t.Cleanup(s.Close)
	s.Use(t)
	return s
}

// Start is [New] for TestMain. The caller must call [Server.Close]. Each test
// then calls [Server.Use], and [Server.Reset] if it wants a clean broker.
func Start(options ...Option) (*Server, error) { return start(nil, options) }

func start(t testing.TB, options []Option) (_ *Server, err error) {
	s := &Server{t: t, bubbled: inBubble(), resting: make(chan struct{}, 1)}
	for _, apply := range options {
		apply(&s.config)
	}
	s.config.vhost = cmp.Or(s.config.vhost, warren.DefaultVirtualHost)
	logger := slog.New(testLog{server: s})
	s.config.broker.Logger = cmp.Or(s.config.broker.Logger, logger)
	s.config.broker.Release = cmp.Or(s.config.release, s.config.broker.Release)
	if s.Broker, err = warren.Open(&s.config.broker); err != nil {
		return nil, err
	}
	if err = s.furnish(); err == nil {
		s.history, err = newHistory(s.Broker)
	}
	if err != nil {
		return nil, errors.Join(err, s.Broker.Close())
	}
	s.workers.Go(s.history.follow)
	s.server = amqpserver.New(s.Broker, &amqpserver.Options{
		Logger: logger, RefusalDelay: -1, Authenticate: s.authenticate, Connect: s.connect, Intercept: s.intercept,
	})
	return s, nil
}

// furnish gives a broker that is as new what the options ask for.
func (s *Server) furnish() error {
	if _, err := s.Broker.DeclareVirtualHost(s.config.vhost, nil); err != nil {
		return err
	}
	for _, path := range s.config.definitions {
		report, err := definitions.ImportFile(s.Broker, path, &definitions.Options{VirtualHost: s.config.vhost})
		if err != nil {
			return err
		}
		if len(report.Skipped) > 0 {
			s.log(fmt.Sprintf("imported %s: %s", path, report))
		}
	}
	return s.setUpAccounts()
}

// Use makes t the test that the server logs to and fails, until it ends. Then the
// faults are lifted, and the connections that it got from [Server.Connect] are
// closed. Tests that share a server cannot run in parallel.
func (s *Server) Use(t testing.TB) {
	t.Helper()
	if err := s.checkBubble(); err != nil {
		t.Fatal("warrentest: " + err.Error())
	}
	// The context ends before any clean-up runs, so a fault cannot hang the test's own.
	lifted := make(chan struct{})
	context.AfterFunc(t.Context(), func() {
		s.liftFaults()
		close(lifted)
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	outer, outerClients := s.t, s.clients
	s.t, s.clients, s.complaints = t, nil, nil
	t.Cleanup(func() {
		if <-lifted; t.Failed() {
			s.awaitClients()
			s.logComplaints()
		}
		s.mu.Lock()
		clients := s.clients
		s.t, s.clients = outer, outerClients
		s.mu.Unlock()
		hangUp(clients)
	})
}

// Reset makes the server as it was at the start: it drops the connections, lifts
// the faults, and forgets all messages and whatever was declared since. The
// Broker and the URL stay valid.
func (s *Server) Reset() {
	s.test().Helper()
	s.liftFaults()
	defer s.RefuseConnections()() // or a client that reconnects would find half a broker
	drop(s.currentPeers()...)
	var err error
	for _, v := range s.Broker.VirtualHosts() {
		err = errors.Join(err, v.Delete())
	}
	for _, u := range s.Broker.Users() {
		err = errors.Join(err, s.Broker.DeleteUser(u.Name))
	}
	_, homeErr := s.Broker.DeclareVirtualHost(warren.DefaultVirtualHost, nil)
	s.check(errors.Join(err, homeErr, s.addUser(guest, guest), s.furnish()))
	s.history.forget()
}

// Close lifts the faults and closes the server's side of every connection, so it
// does not wait for the code under test. Closing again does nothing.
func (s *Server) Close() {
	if s.closed.Swap(true) {
		return
	}
	s.liftFaults()
	s.server.Close()
	s.Broker.Close()
	s.closeListener()
	s.workers.Wait()
}

// reporter is the part of testing.TB that the server needs.
type reporter interface {
	Helper()
	Fatal(args ...any)
}

// noTest stands in between tests.
type noTest struct{}

func (noTest) Helper()           {}
func (noTest) Fatal(args ...any) { panic(fmt.Sprint(args...)) }

func (s *Server) test() reporter {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.t == nil {
		return noTest{}
	}
	return s.t
}

func (s *Server) check(err error) {
	if t := s.test(); err != nil {
		t.Helper()
		t.Fatal("warrentest: " + err.Error())
	}
}
