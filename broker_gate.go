package warren

import "sync"

// gate lets Close wait for the messages that are moving from one queue to another,
// so that the store hears of each both as added and as removed.
type gate struct {
	mu      sync.Mutex
	inside  int
	closed  bool
	emptied chan struct{}
}

// enter reports false if the gate is closed.
func (g *gate) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.inside++
	}
	return !g.closed
}

func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inside--
	if g.inside == 0 {
		wake(&g.emptied)
	}
}

// close waits for all who have entered to leave.
func (g *gate) close() {
	g.mu.Lock()
	g.closed = true
	inside, emptied := g.inside, await(&g.emptied)
	g.mu.Unlock()
	if inside > 0 {
		<-emptied
	}
}
