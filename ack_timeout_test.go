package warren_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestHoldingADeliveryTooLongClosesTheChannel(t *testing.T) {
	for name, c := range map[string]struct {
		queueArgs warren.Table
		own, want time.Duration
	}{
		"the connection's": {want: 30 * time.Minute},
		"the queue's":      {queueArgs: warren.Table{"x-consumer-timeout": 3_600_000}, want: time.Hour},
		"the consumer's":   {queueArgs: warren.Table{"x-consumer-timeout": 1000}, own: time.Minute, want: time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			b, _, q := channelAndQueue(t, &warren.QueueOptions{Args: c.queueArgs}, "a")
			ch := must(must(b.Connect(&warren.ConnectOptions{AckTimeout: 30 * time.Minute})).Channel(nil))
			must(ch.Consume("q", &warren.ConsumeOptions{AckTimeout: c.own}))
			pollOutbox(t, ch)
			start := time.Now()

			requireReply(t, onlyError(ch.Receive(t.Context(), make([]warren.Notice, 1))), 406, warren.ErrAckTimeout)

			synctest.Wait()
			assert.Equal(t, c.want, time.Since(start), name)
			assert.Equal(t, []string{"a*"}, peekStarred(q), name)
		})
	}
}

func TestTheAckTimeoutCoversAChannelsGets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, q := channelAndQueue(t, nil, "a")
		d := getOn(t, must(must(b.Connect(&warren.ConnectOptions{AckTimeout: time.Minute})).Channel(nil)))
		assert.True(t, must(q.Next(t.Context())).Redelivered())
		assert.ErrorIs(t, d.Ack(), warren.ErrAckTimeout)
	})
}

func TestEachDeliveryHasItsOwnAckTimeoutAndByDefaultNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, q := channelAndQueue(t, nil)
		hurried := must(q.Consume(t.Context(), &warren.ConsumeOptions{AckTimeout: time.Minute}))
		publish(t, q, "a")
		time.Sleep(50 * time.Second)
		publish(t, q, "b")
		require.NoError(t, buffered(hurried)[0].Ack())
		time.Sleep(59 * time.Second)
		require.NoError(t, hurried.Err())

		patient := must(q.Consume(t.Context(), nil))
		d := <-patient.Deliveries()
		assert.ErrorIs(t, hurried.Err(), warren.ErrAckTimeout)
		time.Sleep(1000 * time.Hour)
		assert.NoError(t, d.Ack())
	})
}
