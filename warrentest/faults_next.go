package warrentest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/private"
)

// hooks are the broker's, for faults that spare some clients.
var hooks = private.RegisteredFaults.(private.Faults[warren.Broker, warren.Connection, warren.Exchange, warren.Queue, warren.Message, warren.Delivery])

// What a pending fault can wait for, besides a method.
const (
	publishToNack     = "a publish to nack"
	publishToWithhold = "a confirm to withhold"
	loginToFail       = "a login"
)

// pendingFault waits for the next few occasions to fire.
type pendingFault struct {
	call      string // as the test wrote it
	awaits    string
	filters   filterList
	remaining int
	fired     bool

	err      error         // for a method
	released chan struct{} // for a confirm
	release  func()
}

// NackNext makes the broker nack, and drop, the next n publishes that expect a
// confirm and match the filters.
//
// Like the other faults that wait for something, it fails the test if it never fires.
// It never applies to [Server.Publish]. Once the application has connected through Dial
// or a URL, it does not apply to what the test does through [Server.Connect] and the
// Broker either.
func (s *Server) NackNext(n int, filters ...Filter) {
	s.test().Helper()
	s.check(filterList(filters).check(true, true))
	s.addFault(&pendingFault{call: fmt.Sprintf("NackNext(%d)", n), awaits: publishToNack, filters: filters, remaining: n})
}

// WithholdConfirms lets the next n publishes that expect a confirm, and match the
// filters, reach their queues. It holds back the confirms until release is called.
func (s *Server) WithholdConfirms(n int, filters ...Filter) (release func()) {
	s.test().Helper()
	s.check(filterList(filters).check(true, true))
	f := &pendingFault{call: fmt.Sprintf("WithholdConfirms(%d)", n), awaits: publishToWithhold, filters: filters, remaining: n}
	f.released = make(chan struct{})
	f.release = sync.OnceFunc(func() { close(f.released) })
	s.addFault(f)
	return f.release
}

// FailNext answers the next use of a method that matches the filters with an error,
// instead of carrying it out. The method has AMQP's name, such as "queue.declare". A
// code of 500 or more, or 320, closes the connection, and any other the channel.
func (s *Server) FailNext(method string, code int, text string, filters ...Filter) {
	s.test().Helper()
	if code < 300 || code > 599 {
		s.check(fmt.Errorf("%d is not the code of an AMQP error, such as amqp.NotFound", code))
	}
	s.addMethodFault("FailNext", method, &warren.Error{Code: code, Text: text}, filters)
}

// DropOnNext cuts the connection that next uses a method in a way that matches the
// filters, before it is carried out.
func (s *Server) DropOnNext(method string, filters ...Filter) {
	s.test().Helper()
	s.addMethodFault("DropOnNext", method, errors.New("dropped on purpose, at "+method), filters)
}

// FailNextLogin refuses the next login through Dial or a URL, as if its password were wrong.
func (s *Server) FailNextLogin() {
	s.addFault(&pendingFault{call: "FailNextLogin()", awaits: loginToFail, remaining: 1})
}

func (s *Server) addMethodFault(call, method string, err error, filters filterList) {
	s.test().Helper()
	if !sentOnChannels(method) {
		s.check(fmt.Errorf(`%q is not a method that a client sends on a channel, such as "basic.publish"`, method))
	}
	s.check(filters.check(false, true))
	s.addFault(&pendingFault{call: fmt.Sprintf("%s(%q)", call, method), awaits: method, filters: filters, remaining: 1, err: err})
}

func sentOnChannels(method string) bool {
	return frame.IsMethod(method) && !strings.HasPrefix(method, "connection.") && !strings.HasSuffix(method, "-ok") &&
		!slices.Contains([]string{"basic.deliver", "basic.return", "basic.get-empty"}, method)
}

func (s *Server) addFault(f *pendingFault) {
	if f.remaining <= 0 {
		return
	}
	s.awaitClients()
	hooks.Inject(s.Broker, injector{s})
	s.watching.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = append(s.pending, f)
}

// fire returns the first fault that waits for this, if any. The peer is nil for the Go API.
func (s *Server) fire(occasion string, p *peer, describe func() *subject) *pendingFault {
	s.mu.Lock()
	awaited := slices.ContainsFunc(s.pending, func(f *pendingFault) bool { return f.awaits == occasion && f.remaining > 0 })
	spared := (p == nil || p.own) && len(s.applicationHosts) > 0
	s.mu.Unlock()
	if !awaited || spared {
		return nil
	}
	what := describe()
	what.connection = p.name()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.pending {
		if f.awaits == occasion && f.remaining > 0 && !isClosed(f.released) && f.filters.match(what) {
			f.remaining--
			f.fired = true
			return f
		}
	}
	return nil
}

// intercept runs on the goroutine that reads from the tap.
func (p *peer) intercept(name string) error {
	m, s := p.tap.current, p.server
	if m == nil {
		return nil
	}
	f := s.fire(name, p, func() *subject {
		what := m.subject
		if m.id == frame.BasicPublish {
			what.queues = s.route(p.info().VirtualHost, m.exchanges[0], m.keys[0])
		}
		return &what
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if f != nil {
		return f.err
	}
	if !slices.Contains(s.methodsSeen, name) {
		s.methodsSeen = append(s.methodsSeen, name)
	}
	return nil
}

func (s *Server) route(vhost, exchange, key string) (queues []string) {
	v, err := s.Broker.VirtualHost(vhost)
	if err != nil {
		return nil
	}
	x, err := v.Exchange(exchange)
	if err != nil {
		return nil
	}
	for _, q := range x.Route(key, nil) {
		queues = append(queues, q.Name())
	}
	return queues
}

// injector answers the broker for the pending faults, and for a run of Explore.
type injector struct{ server *Server }

func (i injector) Publishing(c *warren.Connection, publish private.Publish[warren.Delivery]) (fault private.PublishFault) {
	s := i.server
	p := s.peerOf(c)
	if s.run != nil {
		fault = s.run.publishing(p, publish)
	}
	if !publish.Confirmed || fault.Nack || fault.Withhold != nil {
		return fault
	}
	describe := func() *subject { return subjectOf(publish.Message, publish.Queues...) }
	if s.fire(publishToNack, p, describe) != nil {
		fault.Nack = true
	} else if f := s.fire(publishToWithhold, p, describe); f != nil {
		fault.Withhold = f.released
	}
	return fault
}

func (i injector) Settling(c *warren.Connection, settle private.Settle) private.SettleFault {
	if i.server.run == nil {
		return private.NoFault
	}
	return i.server.run.settling(i.server.peerOf(c), settle)
}

// liftFaults ends them all, and notes those that never fired.
func (s *Server) liftFaults() {
	s.mu.Lock()
	unfired := slices.ContainsFunc(s.pending, func(f *pendingFault) bool { return !f.fired })
	s.mu.Unlock()
	if unfired {
		s.pollClients(time.Second) // what is written and not yet read may still fire it
	}
	s.Broker.Faults().Clear()
	s.watching.Store(s.run != nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.pending {
		if f.release != nil {
			f.release()
		}
		if !f.fired {
			s.unfired = append(s.unfired, fmt.Sprintf("%s%v never fired, so the test did not try that fault. The methods that clients sent meanwhile: %s",
				f.call, f.filters, list(s.methodsSeen, mostListed, ", ")))
		}
	}
	s.refusals, s.pending, s.methodsSeen = nil, nil, nil
}
