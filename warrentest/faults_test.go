package warrentest_test

import (
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func TestDroppingOneConnectionRequeuesItsMessagesAndSparesTheOthers(t *testing.T) {
	everyWay(t, func(a app) {
		other, closed := must(a.dial()), a.closing()
		a.send("held")
		receive(a, a.consume())
		a.server.Connections()[0].Drop()
		assert.Equal(a, 1, a.server.Queue("jobs").Stats().Ready)
		assert.NotNil(a, receive(a, closed))
		assert.True(a, a.server.Next("jobs").Redelivered())
		must(other.Channel())
	})
}

func TestConnectionsHaveTheNamesThatClientsGave(t *testing.T) {
	s := warrentest.New(t)
	conn := must(amqp.DialConfig(s.URL(), amqp.Config{Properties: amqp.Table{"connection_name": "billing"}}))
	listed := s.Connections()[0]
	assert.Equal(t, "billing", listed.Name)
	assert.Equal(t, conn.LocalAddr().String(), listed.Addr.String())
}

func TestDroppingAllAndAgainOnTheNextDeclare(t *testing.T) {
	everyWay(t, func(a app) {
		a.server.DropConnections()
		assert.Empty(a, a.server.Connections())
		a.server.DropOnNext("queue.declare")
		_, err := must(must(a.dial()).Channel()).QueueDeclare("new", true, false, false, false, nil)
		assert.Error(a, err)
		_, err = a.server.Broker.Queue("new")
		assert.ErrorIs(a, err, warren.ErrNotFound)
		newApp(a.T, a.server, a.dial)
	})
}

func TestARestartKeepsWhatIsDurable(t *testing.T) {
	everyWay(t, func(a app) {
		closed := a.closing()
		a.send("transient")
		require.NoError(a, a.Publish("", "jobs", false, false, amqp.Publishing{Body: []byte("kept"), DeliveryMode: amqp.Persistent}))
		a.server.Restart()
		assert.Equal(a, amqp.ConnectionForced, receive(a, closed).Code)
		assert.Equal(a, "kept", string(receive(a, newApp(a.T, a.server, a.dial).consume()).Body))
	})
}

func TestConnectionsAreRefusedUntilEveryRefusalEnds(t *testing.T) {
	everyWay(t, func(a app) {
		for _, accept := range []func(){a.server.RefuseConnections(), a.server.RefuseConnections()} {
			_, err := a.dial()
			assert.Error(a, err)
			accept()
		}
		must(a.dial())
	})
}

func TestBlockedPublishersAreToldAndThenConfirmed(t *testing.T) {
	everyWay(t, func(a app) {
		conn := must(a.dial())
		notices := conn.NotifyBlocked(make(chan amqp.Blocking, 2))
		a.Channel = must(conn.Channel())
		require.NoError(a, a.Confirm(false))
		unblock := a.server.Block()
		confirm := a.send("1", "2")
		assert.True(a, receive(a, notices).Active)
		a.server.ExpectNone("jobs")
		unblock()
		assert.False(a, receive(a, notices).Active)
		assert.True(a, confirm.Wait())
		a.server.WaitReady("jobs", 2)
	})
}

func TestTheNextPublishesCanBeNacked(t *testing.T) {
	everyWay(t, func(a app) {
		require.NoError(a, a.Confirm(false))
		earlier := a.send("0")
		a.server.NackNext(2)
		assert.Equal(a, []bool{true, false, false, true}, []bool{earlier.Wait(), a.send("1").Wait(), a.send("2").Wait(), a.send("3").Wait()})
		assert.Equal(a, []string{"0", "3"}, bodies(a.server.NextN("jobs", 2)))
	})
}

func TestAWithheldConfirmComesOnRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, start := inMemory(t, warrentest.New(t)), time.Now()
		require.NoError(t, a.Confirm(false))
		time.AfterFunc(time.Hour, a.server.WithholdConfirms(1))
		confirm := a.send("1")
		a.server.WaitReady("jobs", 1)
		assert.Zero(t, time.Since(start))
		assert.True(t, confirm.Wait())
		assert.Equal(t, time.Hour, time.Since(start))
	})
}

func TestARedeliveryIsADuplicateAndBothCanBeAcked(t *testing.T) {
	everyWay(t, func(a app) {
		deliveries := a.consume()
		a.send("1")
		first := receive(a, deliveries)
		assert.Equal(a, 1, a.server.Redeliver("jobs"))
		second := receive(a, deliveries)
		assert.True(a, second.Redelivered)
		require.NoError(a, first.Ack(false))
		require.NoError(a, second.Ack(false))
		a.server.ExpectNone("jobs")
		assert.False(a, a.IsClosed())
	})
}

func TestACancelledConsumerIsTold(t *testing.T) {
	everyWay(t, func(a app) {
		cancelled := a.NotifyCancel(make(chan string, 1))
		a.consume()
		a.server.CancelConsumer("jobs", "worker")
		assert.Equal(a, "worker", receive(a, cancelled))
	})
}

func TestAMethodFailsOnceWithTheChosenError(t *testing.T) {
	everyWay(t, func(a app) {
		for code, closesConnection := range map[int]bool{amqp.AccessRefused: false, amqp.InternalError: true} {
			conn := must(a.dial())
			a.server.FailNext("queue.purge", code, "on purpose")
			_, err := must(conn.Channel()).QueuePurge("jobs", false)
			var refusal *amqp.Error
			require.ErrorAs(a, err, &refusal)
			assert.Equal(a, code, refusal.Code)
			assert.Contains(a, refusal.Reason, "on purpose")
			assert.Equal(a, closesConnection, conn.IsClosed())
		}
		must(a.QueuePurge("jobs", false))
	})
}

func TestTheClientsOwnRecoverySurvivesFaults(t *testing.T) {
	for name, fault := range map[string]func(*warrentest.Server){
		"a drop":    (*warrentest.Server).DropConnections,
		"a restart": (*warrentest.Server).Restart,
		"a drop during recovery": func(s *warrentest.Server) {
			s.DropOnNext("queue.declare")
			s.DropConnections()
		},
		"an outage": func(s *warrentest.Server) {
			time.AfterFunc(50*time.Millisecond, s.RefuseConnections())
			s.DropConnections()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := warrentest.New(t)
			conn := must(amqp.DialConfig(s.URL(), amqp.Config{Recovery: &amqp.Recovery{
				ReconnectionConfig: &amqp.ReconnectionConfig{MaxRetryCount: 100, RetryInterval: 10 * time.Millisecond},
			}}))
			defer conn.Close()
			a := newApp(t, s, func() (*amqp.Connection, error) { return conn, nil })
			deliveries := a.consume()
			require.NoError(t, a.Publish("", "jobs", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent}))
			receive(t, deliveries)

			fault(s)
			again := receive(t, deliveries)
			assert.True(t, again.Redelivered)
			assert.Equal(t, "worker", again.ConsumerTag)
		})
	}
}
