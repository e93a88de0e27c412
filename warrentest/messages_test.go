package warrentest_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func TestASeedWaitsForItsBindingAndIsNotCounted(t *testing.T) {
	everyWay(t, func(a app) {
		go func() { _ = a.QueueBind("jobs", "order.*", "amq.topic", true, nil) }()
		a.server.Publish("amq.topic", "order.placed", warren.Message{Body: []byte("seed")})
		assert.Equal(a, "seed", a.server.Next("jobs").BodyString())
		assert.Empty(a, a.server.Published("amq.topic"))
		assert.Empty(a, a.server.WaitAcked("jobs", 0))
	})
}

func TestASeedThatNothingRoutesFailsTheTest(t *testing.T) {
	assert.Contains(t, failure(t, func(a app) { a.server.Publish("amq.topic", "lost", warren.Message{}) }), `the key "lost" matched no binding`)
}

func TestWaitsTellHowEachMessageWasSettled(t *testing.T) {
	everyWay(t, func(a app) {
		s := a.server
		must(a.QueueDeclare("work", true, false, false, false, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "jobs"}))
		deliveries := must(a.Consume("work", "", false, false, false, false, nil))
		go func() {
			for d := range deliveries {
				if string(d.Body) == "good" {
					assert.NoError(a, d.Ack(false))
				} else {
					assert.NoError(a, d.Reject(!d.Redelivered))
				}
			}
		}()
		for _, body := range []string{"good", "bad"} {
			s.Publish("", "work", warren.Message{Body: []byte(body)})
		}
		assert.Equal(a, []string{"good"}, bodies(s.WaitAcked("work", 1)))
		assert.Equal(a, []string{"bad"}, bodies(s.WaitRequeued("work", 1)))
		assert.Equal(a, []string{"bad"}, bodies(s.WaitRejected("work", 1)))
		assert.Equal(a, "rejected", s.WaitDeadLettered("work", 1, warrentest.ByQueue("jobs"))[0].Deaths()[0].Reason)
	})
}

func TestPublishesCanBeAwaitedByKeyAndPredicate(t *testing.T) {
	everyWay(t, func(a app) {
		for _, key := range []string{"order.placed", "order.paid.eu", "order.paid.us"} {
			require.NoError(a, a.Publish("amq.topic", key, false, false, amqp.Publishing{Body: []byte(key)}))
		}
		inEurope := warrentest.Where(func(d warren.Delivery) bool { return strings.HasSuffix(d.BodyString(), "eu") })
		assert.Len(a, a.server.WaitPublished("amq.topic", 2, warrentest.ByKey("order.paid.#")), 2)
		assert.Equal(a, []string{"order.paid.eu"}, bodies(a.server.Published("amq.topic", inEurope)))
	})
}

func tick(t testing.TB) {
	go func() {
		for ticks := time.Tick(25 * time.Millisecond); t.Context().Err() == nil; {
			<-ticks
		}
	}()
}

func TestAFailingWaitEndsEarlyIfTheApplicationHasAFastTicker(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		output, _ := runInner(t, func(inner testing.TB) {
			s := warrentest.New(inner)
			tick(inner)
			s.Next("missing")
		})
		assert.Regexp(t, `after 2h\d+m0s of virtual time \(fast timers.*WithTimeout`, output)
	})
}

func TestAFastTickerDoesNotCutShortTheWaitForATTL(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := warrentest.New(t)
		tick(t)
		must(s.Broker.DeclareQueue("wait", &warren.QueueOptions{MessageTTL: 150 * time.Minute}))
		s.Publish("", "wait", warren.Message{})
		s.WaitReady("wait", 0)
	})
}
