package warrentest_test

import (
	"io"
	"net"
	"runtime"
	"testing"
	"testing/synctest"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/warrentest"
)

// dribbling writes a byte at a time, and lets the server read each.
type dribbling struct{ net.Conn }

func (c dribbling) Write(p []byte) (int, error) {
	for i := range p {
		if _, err := c.Conn.Write(p[i : i+1]); err != nil {
			return i, err
		}
		runtime.Gosched()
	}
	return len(p), nil
}

func TestAMethodIsRecognisedHoweverItsBytesArrive(t *testing.T) {
	s := warrentest.New(t)
	a := newApp(t, s, func() (*amqp.Connection, error) {
		return amqp.DialConfig("amqp://rabbitmq", amqp.Config{Dial: func(network, address string) (net.Conn, error) {
			return dribbling{must(s.Dial(network, address))}, nil
		}})
	})
	s.FailNext("queue.purge", amqp.NotFound, "on purpose", warrentest.ByQueue("jobs"))
	a.send("", "a body")
	_, err := a.QueuePurge("jobs", false)
	assert.ErrorContains(t, err, "on purpose")
	assert.Equal(t, []string{"", "a body"}, bodies(s.NextN("jobs", 2)))
}

func TestACutAfterAPublishComesAfterItsLastFrame(t *testing.T) {
	for _, size := range []int{0, 300_000} {
		published := 0
		warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
			conn, err := dial(s, "amqp://rabbitmq")
			if err != nil {
				return
			}
			if ch, err := conn.Channel(); err == nil {
				assert.NoError(t, ch.Publish("amq.topic", "", false, false, amqp.Publishing{Body: make([]byte, size)}))
				published += len(s.Published("amq.topic"))
			}
		}, only(warrentest.CutAfter))
		assert.Equal(t, 2, published, "once without a fault, and once with")
	}
}

func TestAPeerThatDoesNotSpeakAMQPGetsTheServersOwnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := must(warrentest.New(t).Dial("tcp", "rabbitmq:5672"))
		must(io.WriteString(c, "GET / HTTP/1.1\r\n\r\n"))
		assert.Equal(t, "AMQP\x00\x00\x09\x01", string(must(io.ReadAll(c))))
	})
}
