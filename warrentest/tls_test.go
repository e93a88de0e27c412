package warrentest_test

import (
	"testing"
	"testing/synctest"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/warrentest"
)

func TestTLSWorksOverASocketWithTheURLAlone(t *testing.T) {
	s := warrentest.New(t)
	conn := must(amqp.Dial(s.TLSURL()))
	assert.True(t, conn.ConnectionState().HandshakeComplete)
	newApp(t, s, func() (*amqp.Connection, error) { return conn, nil }).send("secret")
	assert.Equal(t, []string{"secret"}, bodies(s.Published("")))
}

func TestTLSWorksInABubbleForAnyHostAndWithFaults(t *testing.T) {
	for _, url := range []string{"amqps://mq.internal", "amqps://10.1.2.3:5671"} {
		synctest.Test(t, func(t *testing.T) {
			s := warrentest.New(t)
			a := newApp(t, s, func() (*amqp.Connection, error) {
				return amqp.DialConfig(url, amqp.Config{Dial: s.Dial, TLSClientConfig: s.TLSConfig()})
			})
			s.FailNext("queue.purge", amqp.NotFound, "on purpose")
			_, err := a.QueuePurge("jobs", false)
			assert.ErrorContains(t, err, "on purpose")
		})
	}
}

func TestAClientThatDoesNotTrustTheServerIsToldHowTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		output, _ := runInner(t, func(inner testing.TB) {
			_, err := dial(warrentest.New(inner), "amqps://mq.internal")
			assert.ErrorContains(t, err, "certificate")
			synctest.Wait()
		})
		assert.Contains(t, output, "s.TLSConfig()")
	})
}
