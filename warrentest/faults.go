package warrentest

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
)

// Connection is a client's connection, as the server sees it.
type Connection struct {
	// Name is the "connection_name" that the client gave, if any.
	Name string
	// Addr is the client's LocalAddr.
	Addr net.Addr

	server *Server
	peer   *peer
}

// Connections lists the AMQP connections, oldest first.
func (s *Server) Connections() (all []Connection) {
	s.awaitClients()
	for _, p := range s.currentPeers() {
		name, _ := p.info().Properties["connection_name"].(string)
		all = append(all, Connection{name, p.RemoteAddr(), s, p})
	}
	return all
}

// Drop cuts the connection without a word, as a network does. When it returns,
// the connection's unacked messages are back in their queues.
func (c Connection) Drop() {
	c.server.awaitClients()
	drop(c.peer)
}

// DropConnections is [Connection.Drop] for all of them.
func (s *Server) DropConnections() {
	s.awaitClients()
	drop(s.currentPeers()...)
}

// Restart is [warren.Broker.Restart]: clients are told of a shutdown, and what
// is durable survives. The URL stays valid.
func (s *Server) Restart() {
	s.test().Helper()
	s.awaitClients()
	s.check(s.Broker.Restart())
}

// RefuseConnections turns new connections away until accept is called.
func (s *Server) RefuseConnections() (accept func()) {
	mine := new(int)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusals = append(s.refusals, mine)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.refusals = slices.DeleteFunc(s.refusals, func(other *int) bool { return other == mine })
	}
}

// Block holds up publishers, as a memory alarm does, until unblock is called. A
// client is told with connection.blocked when it next publishes.
func (s *Server) Block() (unblock func()) {
	s.awaitClients()
	return s.Broker.Faults().Block("low on memory")
}

// NackNext makes the broker nack, and drop, the next n publishes that expect a confirm.
func (s *Server) NackNext(n int) {
	s.awaitClients()
	s.Broker.Faults().NackNext(n)
}

// WithholdConfirms lets the next n publishes that expect a confirm reach their
// queues, and holds back the confirms until release is called.
func (s *Server) WithholdConfirms(n int) (release func()) {
	s.awaitClients()
	return s.Broker.Faults().WithholdConfirms(n)
}

// Redeliver delivers a queue's unacked messages again, and returns how many.
// Settling the earlier deliveries then has no effect.
func (s *Server) Redeliver(queue string) int {
	s.test().Helper()
	s.awaitClients()
	return s.Broker.Faults().Redeliver(s.Queue(queue))
}

// CancelConsumer cancels, from the broker's side, the queue's consumer with that
// tag or, if it is empty, all of them. It fails the test if there is none.
func (s *Server) CancelConsumer(queue, tag string) {
	s.test().Helper()
	s.awaitClients()
	if s.Broker.Faults().CancelConsumer(s.Queue(queue), tag) == 0 {
		s.fail("queue %q has no consumer %q to cancel", queue, tag)
	}
}

// ambush waits for the next use of a method.
type ambush struct {
	method string
	err    error
}

// FailNext answers the next use of a method, such as "queue.declare", with an
// error instead of carrying it out. As in AMQP, a code of 500 or more, or 320,
// closes the connection, and any other the channel.
func (s *Server) FailNext(method string, code int, text string) {
	s.test().Helper()
	if code < 300 || code > 599 {
		s.check(fmt.Errorf("%d is not the code of an AMQP error, such as amqp.NotFound", code))
	}
	s.lieInWait(method, &warren.Error{Code: code, Text: text})
}

// DropOnNext cuts the connection that next uses a method, before it is carried out.
func (s *Server) DropOnNext(method string) {
	s.test().Helper()
	s.lieInWait(method, errors.New("dropped on purpose, at "+method))
}

func (s *Server) lieInWait(method string, err error) {
	s.test().Helper()
	if !sentOnChannels(method) {
		s.check(fmt.Errorf(`%q is not a method that a client sends on a channel, such as "basic.publish"`, method))
	}
	s.awaitClients()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ambushes = append(s.ambushes, ambush{method, err})
}

func sentOnChannels(method string) bool {
	return frame.IsMethod(method) && !strings.HasPrefix(method, "connection.") && !strings.HasSuffix(method, "-ok") &&
		!slices.Contains([]string{"basic.deliver", "basic.return", "basic.get-empty"}, method)
}

func (s *Server) intercept(method string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, a := range s.ambushes {
		if a.method == method {
			s.ambushes = slices.Delete(s.ambushes, i, i+1)
			return a.err
		}
	}
	return nil
}

func (s *Server) liftFaults() {
	s.Broker.Faults().Clear()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusals, s.ambushes = nil, nil
}
