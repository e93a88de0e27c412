package warrentest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren"
)

func (s *Server) timeout() time.Duration {
	if s.bubbled {
		return cmp.Or(s.config.timeout, 48*time.Hour)
	}
	return cmp.Or(s.config.timeout, 10*time.Second)
}

// await fails the test unless obstacle comes to return "" in time.
func (s *Server) await(obstacle func() string) {
	s.test().Helper()
	s.check(s.checkBubble())
	start := time.Now()
	for {
		changed := s.history.next()
		if s.bubbled {
			s.awaitRest()
		}
		problem := obstacle()
		waited := time.Since(start)
		if problem == "" {
			return
		}
		if waited >= s.timeout() {
			s.fail("after %v, %s", s.timeout(), problem)
		}
		// Not every change comes with an event, or after it.
		pause := time.NewTimer(min(max(waited/8, time.Millisecond), s.timeout()-waited))
		select {
		case <-changed:
		case <-pause.C:
		}
		pause.Stop()
	}
}

func (s *Server) fail(format string, args ...any) {
	t := s.test()
	t.Helper()
	t.Fatal("warrentest: " + fmt.Sprintf(format, args...) + s.explain())
}

// virtualHosts lists the server's own first. A name is sought in them in turn.
func (s *Server) virtualHosts() []*warren.VirtualHost {
	all := s.Broker.VirtualHosts()
	if i := slices.IndexFunc(all, func(v *warren.VirtualHost) bool { return v.Name() == s.config.vhost }); i > 0 {
		all[0], all[i] = all[i], all[0]
	}
	return all
}

func (s *Server) findQueue(name string) (_ *warren.Queue, problem string) {
	for _, v := range s.virtualHosts() {
		if q, err := v.Queue(name); err == nil {
			return q, ""
		}
	}
	return nil, fmt.Sprintf("there is no queue %q", name)
}

func (s *Server) findExchanges(name string) (all []*warren.Exchange) {
	for _, v := range s.virtualHosts() {
		if x, err := v.Exchange(name); err == nil {
			all = append(all, x)
		}
	}
	return all
}

// Queue waits for a queue to be declared, and returns it. Like all methods that
// take a name, it looks in the server's virtual host first, and then in others.
func (s *Server) Queue(name string) (q *warren.Queue) {
	s.test().Helper()
	s.await(func() (problem string) {
		q, problem = s.findQueue(name)
		return problem
	})
	return q
}

// Next waits for a message in a queue, takes it out and acks it. To leave the
// queue to its consumers, see [Server.WaitPublished].
func (s *Server) Next(queue string) warren.Delivery {
	s.test().Helper()
	return s.NextN(queue, 1)[0]
}

// NextN is [Server.Next] for n messages.
func (s *Server) NextN(queue string, n int) (taken []warren.Delivery) {
	s.test().Helper()
	q := s.Queue(queue)
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout())
	defer cancel()
	for len(taken) < n {
		d, err := q.Next(ctx)
		if err != nil && ctx.Err() != nil {
			s.fail("after %v, %d of %d messages have come to queue %q", s.timeout(), len(taken), n, queue)
		}
		s.check(err)
		s.check(d.Ack())
		taken = append(taken, d)
	}
	return taken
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
// that has a consumer, or has lost its last one during the wait. It does not wait
// for TTLs or delays, nor for what an auto-ack consumer does with a message.
func (s *Server) WaitSettled() {
	s.test().Helper()
	lastServed := map[*warren.Queue]warren.QueueInfo{}
	s.await(func() string {
		// An ack on one connection may overtake the publish before it on another,
		// so it takes two looks with nothing happening between them.
		s.awaitClients()
		before := s.Broker.Totals().Counters
		var problem string
		for _, v := range s.Broker.VirtualHosts() {
			for _, q := range v.Queues() {
				problem = cmp.Or(problem, unsettled(q, lastServed))
			}
		}
		if s.awaitClients(); problem == "" && s.Broker.Totals().Counters != before {
			return "messages are still moving"
		}
		return problem
	})
}

// unsettled does not take a consumer that timed out, or failed, for one that has finished.
func unsettled(q *warren.Queue, lastServed map[*warren.Queue]warren.QueueInfo) (problem string) {
	info := q.Info()
	if info.Unacked > 0 || info.Consumers > 0 && info.Bytes > 0 {
		lastServed[q] = info
		return fmt.Sprintf("queue %q has %d unacked and %d ready", info.Name, info.Unacked, info.Ready)
	}
	if last, served := lastServed[q]; served && info.Ready > 0 {
		return fmt.Sprintf("queue %q has %d ready, and has lost its consumers. Before that, %s", info.Name, info.Ready, describeQueue(last))
	}
	return ""
}

// ExpectNone fails the test if a queue is missing or holds any message, ready
// or unacked, once all that clients have written has been dealt with. In a
// bubble it first waits until every goroutine is idle. No time passes.
func (s *Server) ExpectNone(queue string) {
	s.test().Helper()
	s.awaitClients()
	q, problem := s.findQueue(queue)
	if q == nil {
		s.fail("%s", problem)
	}
	if stats := q.Stats(); stats.Ready+stats.Unacked > 0 {
		s.fail("queue %q should be empty, but has %d ready and %d unacked", queue, stats.Ready, stats.Unacked)
	}
}

// Published returns all that was published to an exchange so far, in any virtual
// host, whether or not a queue was bound. They can be read, but not settled.
//
// It fails the test if there are none and no such exchange, or if some are no
// longer among the last 64 MiB of messages, which is all that is remembered.
func (s *Server) Published(exchange string) []warren.Delivery {
	s.test().Helper()
	s.awaitClients()
	all, complete := s.history.publishedTo(exchange)
	if !complete {
		s.fail("more was published to exchange %q than the %d MiB that are remembered", exchange, largestHistory>>20)
	}
	if len(all) == 0 && len(s.findExchanges(exchange)) == 0 {
		s.fail("there is no exchange %q", exchange)
	}
	return all
}

// WaitPublished is [Server.Published] once there are at least n.
func (s *Server) WaitPublished(exchange string, n int) []warren.Delivery {
	s.test().Helper()
	s.await(func() string {
		if all, complete := s.history.publishedTo(exchange); complete && len(all) < n {
			return fmt.Sprintf("%d of %d messages have been published to exchange %q", len(all), n, exchange)
		}
		return ""
	})
	return s.Published(exchange)
}
