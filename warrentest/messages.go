package warrentest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/clock"
)

// Publish gives the application a message. It first waits until the exchange exists
// and, unless the message is Optional, routes the key to a queue. The exchange "" takes
// a queue's name as the key.
//
// The message is persistent unless it says otherwise. No fault touches the publish,
// and [Server.Published] and [Server.WaitPublished] do not count it.
func (s *Server) Publish(exchange, key string, m warren.Message) {
	s.test().Helper()
	s.awaitClients()
	var target *warren.Exchange
	s.await(func() string {
		exchanges := s.findExchanges(exchange)
		if len(exchanges) == 0 {
			return fmt.Sprintf("there is no exchange %q to publish to", exchange)
		}
		for _, target = range exchanges {
			if m.Optional || m.Delay > 0 || len(target.Route(key, m.Headers)) > 0 {
				return ""
			}
		}
		return "the message cannot be published: " + describeMiss(exchanges[0], key)
	})
	s.check(hooks.Seed(target, key, m, s.history.expectSeed))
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
	var q *warren.Queue
	take := func(pause time.Duration) {
		s.test().Helper()
		ctx, cancel := context.WithTimeout(context.Background(), pause)
		defer cancel()
		for len(taken) < n {
			d, err := q.Next(ctx)
			if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, warren.ErrNotFound) || errors.Is(err, warren.ErrRestarted) {
				return
			}
			s.check(err)
			if s.history.ack(queue, d) == nil { // or a restart has taken it back
				taken = append(taken, d)
			}
		}
	}
	s.awaitPausing(func() (problem string) {
		q, problem = s.findQueue(queue)
		if q != nil {
			take(0)
		}
		switch {
		case len(taken) >= n:
			return ""
		case q == nil:
			return problem
		}
		return fmt.Sprintf("%d of %d messages have come to queue %q", len(taken), n, queue)
	}, func(d time.Duration, changed <-chan struct{}) {
		if q == nil {
			clock.Sleep(d, changed)
		} else {
			take(d) // which comes before the queue's consumers
		}
	})
	return taken
}

// Published returns what was published to an exchange so far and matches the filters,
// in any virtual host, whether or not a queue was bound. It leaves out what came from
// [Server.Publish]. The messages can be read, but not settled.
//
// It fails the test if there are none and no such exchange, or if some are no
// longer among the last 64 MiB of messages, which is all that is remembered.
func (s *Server) Published(exchange string, filters ...Filter) []warren.Delivery {
	s.test().Helper()
	return s.soFar(topic{warren.EventPublished, exchange}, filters)
}

// Nacked is [Server.Published] for the attempts that the broker refused and dropped,
// through a fault or a full queue.
func (s *Server) Nacked(exchange string, filters ...Filter) []warren.Delivery {
	s.test().Helper()
	return s.soFar(topic{warren.EventDiscarded, exchange}, filters)
}

func (s *Server) soFar(t topic, filters filterList) []warren.Delivery {
	s.test().Helper()
	s.check(filters.check(true, false))
	s.awaitClients()
	s.run.awaitRecovery()
	s.check(s.checkVirtualHost())
	all := s.remembered(t, filters)
	if len(all) == 0 && len(s.findExchanges(t.name)) == 0 {
		s.fail("there is no exchange %q", t.name)
	}
	return all
}

func (s *Server) remembered(t topic, filters filterList) []warren.Delivery {
	s.test().Helper()
	all, complete := s.history.find(t, filters)
	if !complete {
		s.fail("more was %v than the %d MiB that are remembered", t, largestHistory>>20)
	}
	return all
}

func (t topic) String() string {
	switch t.kind {
	case warren.EventPublished:
		return fmt.Sprintf("published to exchange %q", t.name)
	case warren.EventDiscarded:
		return fmt.Sprintf("nacked at exchange %q", t.name)
	}
	return fmt.Sprintf("%v in queue %q", t.kind, t.name)
}

// WaitPublished is [Server.Published] once there are at least n.
func (s *Server) WaitPublished(exchange string, n int, filters ...Filter) []warren.Delivery {
	s.test().Helper()
	return s.awaitMessages(topic{warren.EventPublished, exchange}, n, filters)
}

// WaitAcked waits until at least n messages of a queue that match the filters have
// been acked, and returns them all. It leaves out those that [Server.Next] took.
func (s *Server) WaitAcked(queue string, n int, filters ...Filter) []warren.Delivery {
	s.test().Helper()
	return s.awaitMessages(topic{warren.EventAcked, queue}, n, filters)
}

// WaitRequeued is [Server.WaitAcked] for messages that went back to the queue, by a
// nack or with the loss of their consumer.
func (s *Server) WaitRequeued(queue string, n int, filters ...Filter) []warren.Delivery {
	s.test().Helper()
	return s.awaitMessages(topic{warren.EventRequeued, queue}, n, filters)
}

// WaitRejected is [Server.WaitAcked] for messages that were rejected or nacked without requeue.
func (s *Server) WaitRejected(queue string, n int, filters ...Filter) []warren.Delivery {
	s.test().Helper()
	return s.awaitMessages(topic{warren.EventRejected, queue}, n, filters)
}

// WaitDeadLettered is [Server.WaitAcked] for messages that died in the queue, for any
// reason, and were routed on. They are as the dead-letter exchange got them.
func (s *Server) WaitDeadLettered(queue string, n int, filters ...Filter) []warren.Delivery {
	s.test().Helper()
	return s.awaitMessages(topic{warren.EventDeadLettered, queue}, n, filters)
}

func (s *Server) awaitMessages(t topic, n int, filters filterList) []warren.Delivery {
	s.test().Helper()
	s.check(filters.check(true, false))
	s.await(func() string {
		if all, complete := s.history.find(t, filters); complete && len(all) < n {
			return fmt.Sprintf("%d of %d messages%v have been %v", len(all), n, filters, t)
		}
		return ""
	})
	s.awaitClients()
	return s.remembered(t, filters)
}
