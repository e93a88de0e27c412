package warrentest_test

import (
	"context"
	"testing"
	"testing/synctest"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func inProduction(t *testing.T, s *warrentest.Server) app {
	return newApp(t, s, func() (*amqp.Connection, error) { return dial(s, "amqp://rabbitmq/prod") })
}

func TestTheKitFollowsTheApplicationToItsVirtualHost(t *testing.T) {
	s := warrentest.New(t, writeDefinitions(t, `{"queues": [{"name": "jobs"}]}`))
	inProduction(t, s)
	s.Publish("", "jobs", warren.Message{})
	require.NoError(t, must(s.Connect().Channel()).Publish("", "jobs", false, false, amqp.Publishing{}))
	s.WaitReady("jobs", 2)
	assert.Equal(t, "prod", s.VirtualHost().Name())
	assert.Equal(t, 2, must(s.VirtualHost().Queue("jobs")).Stats().Ready)
}

func TestWhatStaysInTheDefaultVirtualHostFailsTheTestAndNamesTheOption(t *testing.T) {
	definitions := writeDefinitions(t, `{"queues": [{"name": "unused"}]}`)
	seed := func(s *warrentest.Server) {
		require.NoError(t, must(s.Broker.Queue("unused")).Publish(context.Background(), warren.Message{}))
	}
	for _, mistake := range []func(*warrentest.Server){
		seed,
		func(s *warrentest.Server) { seed(s); s.WaitSettled() },
		func(s *warrentest.Server) { s.ExpectNone("unused") },
	} {
		synctest.Test(t, func(t *testing.T) {
			output, failed := runInner(t, func(inner testing.TB) {
				s := warrentest.New(inner, definitions)
				inProduction(t, s)
				mistake(s)
			})
			assert.True(t, failed)
			assert.Contains(t, output, `WithVirtualHost("prod")`)
		})
	}
}

func TestAFailureDoesNotBlameTheVirtualHostIfTheDefaultOneIsUnused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		output, failed := runInner(t, func(inner testing.TB) {
			s := warrentest.New(inner)
			inProduction(t, s)
			s.ExpectNone("missing")
		})
		assert.True(t, failed)
		assert.NotContains(t, output, "WithVirtualHost")
	})
}

func TestAChosenVirtualHostIsKept(t *testing.T) {
	s := warrentest.New(t, warrentest.WithVirtualHost("/"))
	inProduction(t, s)
	must(s.Broker.DeclareQueue("jobs", nil))
	s.Publish("", "jobs", warren.Message{})
	assert.Equal(t, 1, must(s.Broker.Queue("jobs")).Stats().Ready)
}
