// Package warrentest gives each test a RabbitMQ of its own, in one line:
//
//	s := warrentest.New(t)
//
// The code under test connects in one of these ways, or uses s.Broker directly:
//
//	amqp.Dial(s.URL())                              // through a loopback port
//	amqp.DialConfig(url, amqp.Config{Dial: s.Dial}) // in memory, with any URL
//
// The test gives it work with [Server.Publish], and waits for the results, without
// sleeping, with [Server.WaitPublished], [Server.WaitAcked] or [Server.Next]. A wait
// that times out fails the test, and says what happened instead.
//
// Methods such as [Server.DropConnections] and [Server.NackNext] inject one fault.
// [Explore] runs a test once for every place at which the broker could fail.
//
// Inside a [testing/synctest] bubble, TTLs, heartbeats and back-offs run in virtual
// time. Connections there must be in memory.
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

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
	"github.com/warren/warren/internal/frontend"
)

// Server is a broker for tests. It is safe for concurrent use, but the methods
// that can fail the test belong on the test's goroutine.
//
// Until the test configures users, with [WithUser] or on the Broker, any login
// is accepted, and any virtual host is created when a client asks for it.
type Server struct {
	// Broker is the broker that the server serves. Its own methods for queues and
	// exchanges use the virtual host "/": see [Server.VirtualHost].
	Broker *warren.Broker

	config   config
	bubbled  bool
	resting  chan struct{} // held during synctest.Wait
	logger   *slog.Logger
	history  *history
	run      *run // or nil, outside Explore
	workers  sync.WaitGroup
	dialled  atomic.Int64
	watching atomic.Bool // some fault needs to see each method
	closed   atomic.Bool

	mu               sync.Mutex       // never held during a call to the broker that locks a queue
	t                testing.TB       // or nil, between tests
	accounts         accounts         // as they were set up
	listener         *net.TCPListener // once URL has been called
	management       *management
	certificateFile  string
	peers            []*peer
	clients          []client // that Connect made for t
	applicationHosts []string // the virtual hosts of connections through Dial or a URL
	complaints       []string // what clients were told they did wrong

	refusals     []*int // one for each RefuseConnections in force
	refusedDials int
	pending      []*pendingFault
	methodsSeen  []string // while faults were pending
	unfired      []string // about faults that were lifted before they fired
}

// New returns a server that is ready, and is closed when the test ends.
func New(t testing.TB, options ...Option) *Server {
	t.Helper()
	return startFor(t, configure(options), nil)
}

func startFor(t testing.TB, c config, r *run) *Server {
	t.Helper()
	s, err := start(t, c, r)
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
func Start(options ...Option) (*Server, error) { return start(nil, configure(options), nil) }

func start(t testing.TB, c config, r *run) (_ *Server, err error) {
	s := &Server{t: t, config: c, run: r, bubbled: inBubble(), resting: make(chan struct{}, 1)}
	mostRecent := recentEvents
	if r != nil {
		r.server, mostRecent = s, mostEventsOfRun
	} else if c.explore.given {
		return nil, errors.New("warrentest: an option that only Explore takes was given to New or Start")
	}
	s.logger = slog.New(testLog{server: s})
	s.config.broker.Logger = cmp.Or(s.config.broker.Logger, s.logger)
	s.config.broker.Release = cmp.Or(s.config.release, s.config.broker.Release)
	if s.Broker, err = warren.Open(&s.config.broker); err != nil {
		return nil, err
	}
	err = s.applyOptions()
	if err == nil {
		s.history, err = newHistory(s.Broker, mostRecent)
	}
	if err != nil {
		return nil, errors.Join(err, s.Broker.Close())
	}
	s.workers.Go(s.history.follow)
	return s, nil
}

// applyOptions gives a broker that is as new what the options ask for.
func (s *Server) applyOptions() error {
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
	s.recountApplicationHosts()
	s.history.forgetDefaultHost()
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
		<-lifted
		if s.bubbled {
			s.awaitRest() // so that an application which stops with the test closes before it is cut
		}
		s.reportOversights(t)
		if t.Failed() {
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

// reportOversights fails a test that has passed without testing what it meant to.
func (s *Server) reportOversights(t testing.TB) {
	s.mu.Lock()
	oversights := s.unfired
	s.unfired = nil
	s.mu.Unlock()
	if t.Failed() || t.Skipped() || s.run.hasFired() { // a fault of Explore may have come in the way
		return
	}
	if err := s.checkVirtualHost(); err != nil {
		oversights = append(oversights, err.Error())
	}
	for _, text := range oversights {
		t.Error("warrentest: " + text)
	}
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
	for _, p := range s.Broker.GlobalParameters() {
		err = errors.Join(err, s.Broker.DeleteGlobalParameter(p.Name))
	}
	_, homeErr := s.Broker.DeclareVirtualHost(warren.DefaultVirtualHost, nil)
	s.check(errors.Join(err, homeErr, s.addUser(guest, guest), s.applyOptions()))
	s.history.forget()
	s.mu.Lock()
	s.applicationHosts, s.refusedDials = nil, 0
	s.mu.Unlock()
}

// Close lifts the faults and closes the server's side of every connection, so it
// does not wait for the code under test. Closing again does nothing.
func (s *Server) Close() {
	if s.closed.Swap(true) {
		return
	}
	s.liftFaults()
	peers := s.currentPeers()
	for _, p := range peers {
		p.muted.Store(true) // so that every client sees the same: a cut
	}
	frontend.Broker.DisconnectAll(sessions(peers))
	for _, p := range peers {
		p.amqp.Close()
	}
	s.Broker.Close()
	s.closeListeners()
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
