package warrentest

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/clock"
)

// await fails the test unless obstacle comes to return "" in time.
func (s *Server) await(obstacle func() string) {
	s.test().Helper()
	s.awaitPausing(obstacle, func(d time.Duration, changed <-chan struct{}) { clock.Sleep(d, changed) })
}

func (s *Server) awaitPausing(obstacle func() string, pause func(d time.Duration, changed <-chan struct{})) {
	s.test().Helper()
	s.check(s.checkBubble())
	defer s.run.beginWait()()
	for patience := s.newPatience(); ; {
		changed := s.history.next()
		if s.bubbled {
			s.awaitRest()
		}
		s.check(s.checkVirtualHost())
		problem := obstacle()
		if problem == "" {
			return
		}
		if waited := patience.exhausted(); waited != "" {
			s.fail("after %s, %s", waited, problem)
		}
		pause(patience.pause(), changed) // not every change comes with an event, or after it
	}
}

func (s *Server) fail(format string, args ...any) {
	t := s.test()
	t.Helper()
	t.Fatal("warrentest: " + fmt.Sprintf(format, args...) + s.explain())
}

// Queue waits for a queue to be declared, and returns it. Like all methods that
// take a name, it looks in [Server.VirtualHost] first, and then in others.
func (s *Server) Queue(name string) (q *warren.Queue) {
	s.test().Helper()
	s.await(func() (problem string) {
		q, problem = s.findQueue(name)
		return problem
	})
	return q
}

// WaitReady waits until exactly n messages are ready in a queue.
func (s *Server) WaitReady(queue string, n int) {
	s.test().Helper()
	s.awaitCount(queue, "ready messages", n, func(stats warren.QueueStats) int { return stats.Ready })
}

// WaitConsumers waits until a queue has exactly n consumers.
func (s *Server) WaitConsumers(queue string, n int) {
	s.test().Helper()
	s.awaitCount(queue, "consumers", n, func(stats warren.QueueStats) int { return stats.Consumers })
}

func (s *Server) awaitCount(queue, what string, wanted int, count func(warren.QueueStats) int) {
	s.test().Helper()
	s.awaitClients()
	s.await(func() string {
		q, problem := s.findQueue(queue)
		if q == nil {
			return problem
		}
		if got := count(q.Stats()); got != wanted {
			return fmt.Sprintf("queue %q has %d %s, not %d", queue, got, what, wanted)
		}
		return ""
	})
}

// WaitBinding waits until an exchange has a binding with that key to the queue
// or exchange named destination or, if that is empty, to any.
func (s *Server) WaitBinding(exchange, key, destination string) {
	s.test().Helper()
	s.await(func() string {
		exchanges := s.findExchanges(exchange)
		if len(exchanges) == 0 {
			return fmt.Sprintf("there is no exchange %q", exchange)
		}
		var others []warren.BindingSpec
		for _, x := range exchanges {
			others = append(others, x.Bindings()...)
		}
		if slices.ContainsFunc(others, func(b warren.BindingSpec) bool {
			return b.Key == key && (destination == "" || b.Destination == destination)
		}) {
			return ""
		}
		return fmt.Sprintf("exchange %q has no binding %q to %q; it has %s", exchange, key, destination, describeBindings(others))
	})
}

// WaitSettled waits until no message is unacked, and none is ready in a queue
// that has a consumer, or has lost its last one during the wait. The consumers of a
// stream must have reached its end. It does not wait for TTLs or delays, nor for what
// an auto-ack consumer does with a message.
//
// After a fault of [Explore] it also waits for the application to recover.
func (s *Server) WaitSettled() {
	s.test().Helper()
	lastServed := map[*warren.Queue]warren.QueueInfo{}
	look := func() (problem string) {
		// An ack on one connection may overtake the publish before it on another,
		// so it takes two looks with nothing happening between them.
		s.awaitClients()
		before := s.Broker.Totals().Counters
		for _, v := range s.Broker.VirtualHosts() {
			for _, q := range v.Queues() {
				problem = cmp.Or(problem, unsettled(q, lastServed), s.run.abandoned(q))
			}
		}
		s.awaitClients()
		if problem == "" && s.Broker.Totals().Counters != before {
			return "messages are still moving"
		}
		return problem
	}
	s.await(func() string {
		problem := look()
		if problem == "" && s.run.awaitRecovery() {
			return look()
		}
		return problem
	})
}

// unsettled does not take a consumer that timed out, or failed, for one that has finished.
func unsettled(q *warren.Queue, lastServed map[*warren.Queue]warren.QueueInfo) (problem string) {
	info := q.Info()
	if info.Type == warren.Stream {
		return unread(info)
	}
	if info.Unacked > 0 || info.Consumers > 0 && info.Bytes > 0 {
		lastServed[q] = info
		return fmt.Sprintf("queue %q has %d unacked and %d ready", info.Name, info.Unacked, info.Ready)
	}
	if last, served := lastServed[q]; served && info.Ready > 0 {
		return fmt.Sprintf("queue %q has %d ready, and has lost its consumers. Before that, %s", info.Name, info.Ready, describeQueue(last))
	}
	return ""
}

// unread is unsettled for a stream, which keeps the messages that have been read.
func unread(stream warren.QueueInfo) (problem string) {
	for _, h := range stream.Holders {
		if h.Unacked > 0 || h.Active && h.Offset < stream.NextOffset {
			return fmt.Sprintf("consumer %q of stream %q has %d unacked, and is at offset %d of %d", h.Tag, stream.Name, h.Unacked, h.Offset, stream.NextOffset)
		}
	}
	return ""
}

// ExpectNone fails the test if a queue is missing or holds any message, ready
// or unacked, once all that clients have written has been dealt with. In a
// bubble it first waits until every goroutine is idle. No time passes, except
// that after a fault of [Explore] the application may first recover.
func (s *Server) ExpectNone(queue string) {
	s.test().Helper()
	look := func() string {
		q, problem := s.findQueue(queue)
		if q == nil {
			return problem
		}
		if stats := q.Stats(); stats.Ready+stats.Unacked > 0 {
			return fmt.Sprintf("queue %q should be empty, but has %d ready and %d unacked", queue, stats.Ready, stats.Unacked)
		}
		return ""
	}
	s.awaitClients()
	s.check(s.checkVirtualHost())
	problem := look()
	if problem != "" && s.run.awaitRecovery() {
		problem = look()
	}
	if problem != "" {
		s.fail("%s", problem)
	}
}
