package warrentest_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func TestNextTakesMessagesInOrder(t *testing.T) {
	everyWay(t, func(a app) {
		a.send("1", "2", "3")
		a.server.WaitReady("jobs", 3)
		assert.Equal(a, "1", a.server.Next("jobs").BodyString())
		assert.Equal(a, []string{"2", "3"}, bodies(a.server.NextN("jobs", 2)))
		a.server.ExpectNone("jobs")
	})
}

func TestWaitsSeeWhatTheApplicationSetsUpInTheBackground(t *testing.T) {
	everyWay(t, func(a app) {
		go func() {
			assert.NoError(a, a.ExchangeDeclare("orders", "topic", true, false, false, false, nil))
			assert.NoError(a, a.QueueBind("jobs", "order.*", "orders", false, nil))
			_, _ = a.Consume("jobs", "", true, false, false, true, nil)
		}()
		a.server.WaitBinding("orders", "order.*", "jobs")
		a.server.WaitConsumers("jobs", 1)
		assert.Equal(a, 1, a.server.Queue("jobs").Stats().Consumers)
	})
}

func TestWaitSettledFollowsWhatHandlersPublishOnAnotherConnection(t *testing.T) {
	everyWay(t, func(a app) {
		publisher, deliveries := newApp(a.T, a.server, a.dial), a.consume()
		go func() {
			for d := range deliveries {
				if len(d.Body) < 50 {
					publisher.send(string(d.Body) + "x")
				}
				assert.NoError(a, d.Ack(false))
			}
		}()
		publisher.send("x")
		a.server.WaitSettled()
		assert.EqualValues(a, 50, a.server.Queue("jobs").Stats().Acked)
	})
}

func TestWaitSettledEndsWhenAStreamHasBeenRead(t *testing.T) {
	everyWay(t, func(a app) {
		must(a.QueueDeclare("log", true, false, false, false, amqp.Table{"x-queue-type": "stream"}))
		for range 3 {
			a.server.Publish("", "log", warren.Message{})
		}
		require.NoError(a, a.Qos(1, 0, false))
		deliveries := must(a.Consume("log", "", false, false, false, false, amqp.Table{"x-stream-offset": "first"}))
		go func() {
			for d := range deliveries {
				assert.NoError(a, d.Ack(false))
			}
		}()
		a.server.WaitSettled()
		assert.EqualValues(a, 3, a.server.Queue("log").Stats().Acked)
	})
}

func TestPublishedHasAllThatWasWrittenEvenWithNoQueueBound(t *testing.T) {
	everyWay(t, func(a app) {
		assert.Empty(a, a.server.Published("amq.topic"))
		for i := range 500 {
			require.NoError(a, a.Publish("amq.topic", fmt.Sprint("key.", i), false, false, amqp.Publishing{}))
		}
		published := a.server.Published("amq.topic")
		require.Len(a, published, 500)
		assert.Equal(a, "key.499", published[499].RoutingKey())
	})
}

func TestWaitPublishedWaitsInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, start := inMemory(t, warrentest.New(t)), time.Now()
		time.AfterFunc(7*time.Hour, func() { a.send("late") })
		assert.Equal(t, []string{"late"}, bodies(a.server.WaitPublished("", 1)))
		assert.Equal(t, 7*time.Hour, time.Since(start))
	})
}

func TestExpectNoneSeesAMessageThatWasJustWrittenToASocket(t *testing.T) {
	for range 50 {
		output, _ := runInner(t, func(inner testing.TB) {
			s := warrentest.New(inner)
			newApp(t, s, func() (*amqp.Connection, error) { return amqp.Dial(s.URL()) }).send("oops")
			s.ExpectNone("jobs")
		})
		require.Contains(t, output, `queue "jobs" should be empty, but has 1 ready`)
	}
}

func TestAWaitThatFailsSaysWhatItFoundInstead(t *testing.T) {
	for want, wait := range map[string]func(*warrentest.Server){
		`there is no queue "job"`:                    func(s *warrentest.Server) { s.Next("job") },
		`there is no queue "jbos"`:                   func(s *warrentest.Server) { s.ExpectNone("jbos") },
		`1 of 2 messages have come to queue "jobs"`:  func(s *warrentest.Server) { s.NextN("jobs", 2) },
		`queue "jobs" has 1 ready messages, not 0`:   func(s *warrentest.Server) { s.WaitReady("jobs", 0) },
		`queue "jobs" has 0 consumers, not 1`:        func(s *warrentest.Server) { s.WaitConsumers("jobs", 1) },
		`exchange "amq.topic" has no binding "a"`:    func(s *warrentest.Server) { s.WaitBinding("amq.topic", "a", "") },
		`there is no exchange "nowhere"`:             func(s *warrentest.Server) { s.Published("nowhere") },
		`1 of 3 messages have been published`:        func(s *warrentest.Server) { s.WaitPublished("", 3) },
		`queue "jobs" has no consumer "x" to cancel`: func(s *warrentest.Server) { s.CancelConsumer("jobs", "x") },
		`"queue.declair" is not a method`:            func(s *warrentest.Server) { s.DropOnNext("queue.declair") },
		`200 is not the code of an AMQP error`:       func(s *warrentest.Server) { s.FailNext("basic.get", 200, "") },
	} {
		assert.Contains(t, failure(t, func(a app) {
			a.send("one")
			wait(a.server)
		}), want)
	}
}

func TestAFailureShowsTheKeyAndTheBindingsThatItMissed(t *testing.T) {
	output := failure(t, func(a app) {
		require.NoError(a, a.QueueBind("jobs", "order.*.paid", "amq.topic", false, nil))
		require.NoError(a, a.Publish("amq.topic", "order.paid", false, false, amqp.Publishing{Body: []byte("42")}))
		a.server.Next("jobs")
	})
	assert.Contains(t, output, `"42" unroutable: the key "order.paid" matched no binding of exchange "amq.topic" (topic), which now has "order.*.paid" to "jobs"`)
}

func TestAFailureShowsWhoHoldsTheUnackedMessages(t *testing.T) {
	output := failure(t, func(a app) {
		deliveries := a.consume()
		a.send("rejected", "forgotten")
		require.NoError(a, receive(a, deliveries).Reject(false))
		a.server.WaitSettled()
	})
	assert.Regexp(t, `"rejected" discarded by queue "jobs" \(rejected\)`, output)
	assert.Contains(t, output, "closed for holding a delivery too long")
	assert.Contains(t, output, `consumer "worker" on channel 1 of "client-1 -> warren" holds 1`)
}

func TestIgnoredChannelErrorsAreLoggedOnlyIfTheTestFails(t *testing.T) {
	mistake := func(a app) { _ = a.Publish("odrers", "", false, false, amqp.Publishing{}) }
	assert.Contains(t, failure(t, func(a app) {
		mistake(a)
		a.server.Next("jobs")
	}), "no exchange 'odrers'")

	output, failed := runInner(t, func(inner testing.TB) {
		a := inMemory(t, warrentest.New(inner))
		mistake(a)
		a.server.ExpectNone("jobs")
	})
	assert.False(t, failed)
	assert.Empty(t, output)
}

func TestPublishedFailsRatherThanForget(t *testing.T) {
	assert.Contains(t, failure(t, func(a app) {
		m := warren.Message{Body: make([]byte, 13<<20), Optional: true}
		for range 5 {
			require.NoError(a, must(a.server.Broker.Exchange("amq.topic")).Publish(context.Background(), "", m))
		}
		a.server.Published("amq.topic")
	}), "than the 64 MiB that are remembered")
}

func TestAProbeTellsHowADeliveryWasSettled(t *testing.T) {
	for want, settle := range map[warrentest.Settlement]func(warren.Delivery) error{
		warrentest.Acked: warren.Delivery.Ack, warrentest.Nacked: warren.Delivery.Nack, warrentest.Rejected: warren.Delivery.Reject,
	} {
		d, probe := warrentest.Deliver(t, "order.paid", warren.Message{Body: []byte("42")})
		assert.Equal(t, []string{"order.paid", "42"}, []string{d.RoutingKey(), d.BodyString()})
		assert.Equal(t, warrentest.Unsettled, probe.Settlement())
		require.NoError(t, settle(d))
		assert.ErrorIs(t, d.Ack(), warren.ErrAlreadySettled)
		assert.Equal(t, want, probe.Settlement())
	}
}
