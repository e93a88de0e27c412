package warrentest_test

import (
	"context"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func TestAFaultThatNeverFiresFailsTheTest(t *testing.T) {
	for want, fault := range map[string]func(*warrentest.Server){
		`DropOnNext\("basic.reject"\) never fired.*: basic.publish, basic.consume, basic.nack`: func(s *warrentest.Server) { s.DropOnNext("basic.reject") },
		`NackNext\(1\) never fired`:         func(s *warrentest.Server) { s.NackNext(1) },
		`WithholdConfirms\(1\) never fired`: func(s *warrentest.Server) { s.WithholdConfirms(1) },
		`FailNextLogin\(\) never fired`:     (*warrentest.Server).FailNextLogin,
		`FailNext\("basic.publish"\) matching ByKey\("other"\) never fired`: func(s *warrentest.Server) {
			s.FailNext("basic.publish", 404, "", warrentest.ByKey("other"))
		},
	} {
		assert.Regexp(t, want, failure(t, func(a app) {
			fault(a.server)
			a.send("1")
			require.NoError(a, receive(a, a.consume()).Nack(false, false))
		}))
	}
}

func TestAFaultThatTheLastWriteFiresCounts(t *testing.T) {
	everyWay(t, func(a app) {
		a.server.DropOnNext("basic.publish")
		_ = a.Publish("", "jobs", false, false, amqp.Publishing{}) // the cut may come between its frames
	})
}

func TestANackCanBeAimed(t *testing.T) {
	for name, filter := range map[string]warrentest.Filter{
		"exchange":   warrentest.ByExchange("amq.topic"),
		"queue":      warrentest.ByQueue("audit"),
		"key":        warrentest.ByKey("audit.*"),
		"connection": warrentest.ByConnection("auditor"),
		"predicate":  warrentest.Where(func(d warren.Delivery) bool { return d.BodyString() == "hit" }),
	} {
		t.Run(name, func(t *testing.T) {
			s := warrentest.New(t)
			a := inMemory(t, s)
			auditor := must(must(amqp.DialConfig(s.URL(), amqp.Config{Properties: amqp.Table{"connection_name": "auditor"}})).Channel())
			must(must(s.Broker.DeclareQueue("audit", nil)).Bind(must(s.Broker.Exchange("amq.topic")), "#", nil))
			require.NoError(t, a.Confirm(false))
			require.NoError(t, auditor.Confirm(false))

			s.NackNext(1, filter)
			assert.True(t, a.send("spared").Wait())
			assert.False(t, must(auditor.PublishWithDeferredConfirm("amq.topic", "audit.login", false, false, amqp.Publishing{Body: []byte("hit")})).Wait())
			assert.Equal(t, []string{"hit"}, bodies(s.Nacked("amq.topic")))
			assert.Empty(t, s.Nacked(""))
		})
	}
}

func TestAMethodsFailureCanBeAimed(t *testing.T) {
	everyWay(t, func(a app) {
		a.server.FailNext("queue.declare", amqp.AccessRefused, "no", warrentest.ByQueue("secret"))
		a.server.DropOnNext("basic.publish", warrentest.ByQueue("open"))
		a.server.DropOnNext("basic.ack", warrentest.ByQueue("jobs"))
		must(a.QueueDeclare("open", true, false, false, false, nil))
		a.send("spared")
		_, err := must(must(a.dial()).Channel()).QueueDeclare("secret", true, false, false, false, nil)
		assert.ErrorContains(a, err, "403")
		_ = must(must(a.dial()).Channel()).Publish("", "open", false, false, amqp.Publishing{})
		a.server.ExpectNone("open")
		require.NoError(a, receive(a, a.consume()).Ack(false))
		assert.Equal(a, []string{"spared"}, bodies(a.server.WaitRequeued("jobs", 1)))
	})
}

func TestFaultsSpareTheTestsOwnPublishes(t *testing.T) {
	everyWay(t, func(a app) {
		s, own := a.server, must(a.server.Connect().Channel())
		require.NoError(a, own.Confirm(false))
		require.NoError(a, a.Confirm(false))
		s.NackNext(1)
		assert.True(a, must(own.PublishWithDeferredConfirm("", "jobs", false, false, amqp.Publishing{})).Wait())
		assert.NoError(a, s.Queue("jobs").Publish(context.Background(), warren.Message{}))
		unblock := s.Block()
		s.Publish("", "jobs", warren.Message{})
		unblock()
		assert.False(a, a.send("the application's").Wait())
		s.WaitReady("jobs", 3)
	})
}

func TestWithNoOtherClientFaultsHitConnectAndTheBroker(t *testing.T) {
	s := warrentest.New(t)
	a := newApp(t, s, func() (*amqp.Connection, error) { return s.Connect(), nil })
	require.NoError(t, a.Confirm(false))
	s.NackNext(2)
	s.Publish("", "jobs", warren.Message{})
	assert.False(t, a.send("1").Wait())
	assert.ErrorIs(t, s.Queue("jobs").Publish(t.Context(), warren.Message{}), warren.ErrRefused)
}

func TestALoginFailsOnceAndRefusedDialsAreCounted(t *testing.T) {
	everyWay(t, func(a app) {
		a.server.FailNextLogin()
		a.server.Connect()
		_, err := a.dial()
		assert.ErrorIs(a, err, amqp.ErrCredentials)
		must(a.dial())

		assert.Zero(a, a.server.RefusedDials())
		a.server.RefuseConnections()
		_, err = a.dial()
		assert.Error(a, err)
		assert.Equal(a, 1, a.server.RefusedDials())
	})
}

func TestAFilterThatCannotMatchIsRefused(t *testing.T) {
	for want, use := range map[string]func(*warrentest.Server){
		"cannot aim at a method": func(s *warrentest.Server) { s.DropOnNext("basic.publish", warrentest.Where(nil)) },
		"is for faults":          func(s *warrentest.Server) { s.WaitAcked("jobs", 1, warrentest.ByConnection("a")) },
		"must come from":         func(s *warrentest.Server) { s.Published("", warrentest.Filter{}) },
	} {
		assert.Contains(t, failure(t, func(a app) { use(a.server) }), want)
	}
}
