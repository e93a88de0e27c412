package bus_test

import (
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

// The first release's events have no timestamp, and another client's need not.
func TestEventsWithNoTimestampAreInTheHistoryByTheirArrival(t *testing.T) {
	overAMQP(t, func(w *world) {
		b := w.openWith(retaining)
		connection, err := amqp.DialConfig(w.url, w.config)
		require.NoError(w, err)
		defer connection.Close()
		ch, err := connection.Channel()
		require.NoError(w, err)
		require.NoError(w, ch.Confirm(false))
		publishUndated := func(n int) {
			m := amqp.Publishing{ContentType: "application/json", Body: []byte(strconv.Itoa(n))}
			confirmation, err := ch.PublishWithDeferredConfirm("bus.events", string(numbers), false, false, m)
			require.NoError(w, err)
			require.True(w, confirmation.Wait())
		}
		publishUndated(1)
		time.Sleep(1100 * time.Millisecond)
		from := time.Now()
		publishUndated(2)
		w.publish(b, 3)

		all, recent := newInbox[int](w), newInbox[int](w)
		w.subscribe(b, "all", &fromBeginning, numbers.Handler(all.put))
		w.subscribe(b, "recent", &bus.SubscribeOptions{From: from}, numbers.Handler(recent.put))
		w.publish(b, 4, 5, 6)
		assert.Equal(w, span(1, 4), all.take(4))
		assert.Equal(w, span(2, 5), recent.take(4))
	})
}
