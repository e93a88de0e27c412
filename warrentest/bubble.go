package warrentest

import (
	"errors"
	"testing/synctest"
	"time"
)

var (
	errSocketInBubble = errors.New("URL needs a socket, which would freeze the clock of this synctest bubble: " +
		"use s.Connect(), or give s.Dial to amqp.DialConfig as Config.Dial")
	errSocketInExplore = errors.New("URL needs a socket, which would freeze the virtual clock of Explore: " +
		"let the application connect with amqp.DialConfig(url, amqp.Config{Dial: s.Dial})")
	errOutsideBubble = errors.New("the server was made outside this synctest bubble: call warrentest.New inside it")
)

// inBubble relies on this: only in a bubble has the time no monotonic reading.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore the very difference
}

// checkBubble keeps goroutines and timers of two clocks apart.
func (s *Server) checkBubble() error {
	if !s.bubbled && inBubble() {
		return errOutsideBubble
	}
	return nil
}

// awaitRest is [synctest.Wait] for one goroutine at a time, as that must be.
func (s *Server) awaitRest() {
	s.resting <- struct{}{}
	synctest.Wait()
	<-s.resting
}

// runOut lets clients' last timeouts and retries end. The clock stops with the
// test, and a goroutine that still waits for it then is reported as a deadlock.
func runOut() { time.Sleep(time.Minute) }
