package docs_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/warrentest"
)

// testing.md opens with this test.

func TestAnOrderIsAnnounced(t *testing.T) {
	s := warrentest.New(t)

	require.NoError(t, announceOrder(s.URL(), "42")) // your code, which calls amqp.Dial

	published := s.WaitPublished("amq.topic", 1, warrentest.ByKey("order.placed"))
	assert.Equal(t, "42", published[0].BodyString())
}

func announceOrder(url, order string) error {
	connection, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer connection.Close()
	ch, err := connection.Channel()
	if err != nil {
		return err
	}
	return ch.Publish("amq.topic", "order.placed", false, false, amqp.Publishing{Body: []byte(order)})
}
