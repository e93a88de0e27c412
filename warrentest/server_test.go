package warrentest_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func TestARetryLadderRunsInExactVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := warrentest.New(t)
		conn := s.Connect()
		require.NotZero(t, conn.Config.Heartbeat)
		a := newApp(t, s, func() (*amqp.Connection, error) { return conn, nil })
		deliveries := a.consume()
		for _, wait := range []time.Duration{time.Minute, 10 * time.Minute, time.Hour} {
			rung := must(a.QueueDeclare("wait."+wait.String(), true, false, false, false, amqp.Table{
				"x-message-ttl": wait.Milliseconds(), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "jobs",
			}))
			start := time.Now()
			require.NoError(t, a.Publish("", rung.Name, false, false, amqp.Publishing{}))
			require.NoError(t, (<-deliveries).Ack(false))
			assert.Equal(t, wait, time.Since(start))
		}
		assert.False(t, conn.IsClosed())
	})
}

func TestURLInABubbleFailsAtOnceAndPointsToTheAlternatives(t *testing.T) {
	output := failure(t, func(a app) { a.server.URL() })
	assert.Contains(t, output, "s.Connect()")
	assert.Contains(t, output, "s.Dial")
}

func TestAServerFromOutsideABubbleRefusesToBeUsedInside(t *testing.T) {
	s := warrentest.New(t)
	synctest.Test(t, func(t *testing.T) {
		_, err := s.Dial("tcp", "warren")
		assert.ErrorContains(t, err, "call warrentest.New inside it")
	})
}

func TestTheApplicationsOwnLoginAndVirtualHostJustWork(t *testing.T) {
	s := warrentest.New(t)
	a := newApp(t, s, func() (*amqp.Connection, error) { return dial(s, "amqp://billing:hunter2@mq.internal/shop") })
	require.NoError(t, a.Publish("", "jobs", false, false, amqp.Publishing{UserId: "billing"}))
	assert.Equal(t, "billing", s.Next("jobs").Message().UserID)
	assert.Len(t, must(s.Broker.VirtualHost("shop")).Queues(), 1)
}

func TestOnceThereAreUsersAWrongLoginIsRefusedAtOnceAndLogged(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *warrentest.Server{
		"as an option": func(t testing.TB) *warrentest.Server {
			return warrentest.New(t, warrentest.WithUser("app", "p@ss/word"), warrentest.WithVirtualHost("a/b"))
		},
		"on the broker": func(t testing.TB) *warrentest.Server {
			s := warrentest.New(t)
			assert.NoError(t, s.Broker.SetUser(warren.User{Name: "app", Password: "secret"}))
			return s
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				output, failed := runInner(t, func(inner testing.TB) {
					s, began := start(inner), time.Now()
					_, err := dial(s, "amqp://app:wrong@warren")
					assert.ErrorIs(t, err, amqp.ErrCredentials)
					assert.Zero(t, time.Since(began))
					assert.False(t, s.Connect().IsClosed())
					synctest.Wait()
				})
				assert.False(t, failed)
				assert.Regexp(t, `(?i)login.*app`, output)
			})
		})
	}
}

func TestURLCarriesTheVirtualHostAndTheUserWhoReplacesGuest(t *testing.T) {
	s := warrentest.New(t, warrentest.WithUser("app", "p@ss/word"), warrentest.WithVirtualHost("a/b"))
	_, err := dial(s, "amqp://guest:guest@warren/")
	assert.ErrorIs(t, err, amqp.ErrCredentials)
	must(amqp.Dial(s.URL()))
	info := s.Broker.Connections()[0].Info()
	assert.Equal(t, []string{"app", "a/b"}, []string{info.User, info.VirtualHost})
}

func TestBrokerOptionsApply(t *testing.T) {
	s := warrentest.New(t, warrentest.WithBrokerOptions(warren.Options{MemoryLimit: 1 << 20}))
	assert.EqualValues(t, 1<<20, s.Broker.Options().MemoryLimit)
	_, err := warrentest.Start(warrentest.WithBrokerOptions(warren.Options{MemoryLimit: -1}))
	assert.ErrorIs(t, err, warren.ErrInvalid)
}

func writeDefinitions(t *testing.T, text string) warrentest.Option {
	path := filepath.Join(t.TempDir(), "definitions.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return warrentest.WithDefinitions(path)
}

func TestDefinitionsBringTheirTopologyAndLockNobodyOut(t *testing.T) {
	production := writeDefinitions(t, `{
		"users": [{"name": "guest", "password": "changed"}, {"name": "app", "password": "unknown"}],
		"vhosts": [{"name": "shop"}],
		"queues": [{"name": "orders", "vhost": "shop"}], "exchanges": [{"name": "dice", "type": "x-recent-history"}]}`)
	output, failed := runInner(t, func(inner testing.TB) {
		s := warrentest.New(inner, production)
		s.Connect()
		ch := must(must(dial(s, "amqp://app:guess@warren/shop")).Channel())
		assert.NoError(t, ch.Publish("", "orders", false, false, amqp.Publishing{}))
		s.WaitReady("orders", 1)
	})
	assert.False(t, failed, output)
	assert.Regexp(t, `skipped: .*x-recent-history`, output)
}

func TestBadDefinitionsFailTheTestWithTheirPlace(t *testing.T) {
	bad := writeDefinitions(t, `{"queues": [{}]}`)
	output, failed := runInner(t, func(inner testing.TB) { warrentest.New(inner, bad) })
	assert.True(t, failed)
	assert.Contains(t, output, `line 1, queues[0]: "name" is missing`)
}

func TestASharedServerIsAsNewAfterAReset(t *testing.T) {
	s := must(warrentest.Start(writeDefinitions(t, `{"queues": [{"name": "orders"}]}`)))
	defer s.Close()
	url := s.URL()
	for _, name := range []string{"first", "second"} {
		t.Run(name, func(t *testing.T) {
			s.Use(t)
			s.Reset()
			assert.Empty(t, s.Connections())
			assert.Empty(t, s.Published(""))
			s.ExpectNone("orders")
			_, err := s.Broker.Queue("jobs")
			assert.ErrorIs(t, err, warren.ErrNotFound)

			a := newApp(t, s, func() (*amqp.Connection, error) { return amqp.Dial(url) })
			require.NoError(t, a.Publish("", "orders", false, false, amqp.Publishing{}))
			s.WaitReady("orders", 1)
			require.NoError(t, s.Broker.SetPermissions(warren.Permissions{User: "guest", VirtualHost: "/"}))
			s.Block()
			s.RefuseConnections()
		})
	}
}

func TestConnectionsCloseWithTheirTest(t *testing.T) {
	s := warrentest.New(t)
	var conn *amqp.Connection
	t.Run("user", func(t *testing.T) {
		s.Use(t)
		conn = s.Connect()
	})
	assert.True(t, conn.IsClosed())
}

func TestCleanUpDoesNotHangWhateverFaultsAreInForce(t *testing.T) {
	everyWay(t, func(a app) {
		conn := must(a.dial())
		ch := must(conn.Channel())
		a.Cleanup(func() { assert.NoError(a, conn.Close()) }) // which a blocked broker would never answer
		a.consume()
		a.send("never read")
		require.NoError(a, a.Confirm(false))
		a.server.WithholdConfirms(2)
		a.send("never confirmed")
		a.server.Block()
		a.server.RefuseConnections()
		require.NoError(a, ch.Publish("", "jobs", false, false, amqp.Publishing{}))
	})
}
