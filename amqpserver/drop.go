package amqpserver

import (
	"maps"
	"slices"
)

// Drop cuts every connection without a word, as a network does, and returns how
// many. By then their unacked messages have been requeued. The server goes on
// accepting new ones.
func (s *Server) Drop() int {
	s.mu.Lock()
	connections := slices.Collect(maps.Keys(s.connections))
	s.mu.Unlock()
	for _, c := range connections {
		c.abort()
	}
	for _, c := range connections {
		<-c.ended
	}
	return len(connections)
}
