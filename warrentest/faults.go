package warrentest

import (
	"net"
	"slices"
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
		all = append(all, Connection{p.name(), p.RemoteAddr(), s, p})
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

// RefusedDials returns how many connections have been turned away so far.
func (s *Server) RefusedDials() int {
	s.awaitClients()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusedDials
}

// Block holds up publishers, as a memory alarm does, until unblock is called. A
// client is told with connection.blocked when it next publishes.
func (s *Server) Block() (unblock func()) {
	s.awaitClients()
	return s.Broker.Faults().Block("low on memory")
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
