package warren_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestMessagesExpireOnTimeAndInOrderWithNobodyReading(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		work, dead := w.withDeadLetters(warren.QueueOptions{MessageTTL: time.Hour})
		publish(t, work, "a", "b")
		letPass(time.Minute)
		require.NoError(t, work.Publish(t.Context(), warren.Message{Body: []byte("c"), Expiration: 2 * time.Hour}))
		letPass(59*time.Minute - 1)
		assert.Empty(t, takeAll(t, dead))
		letPass(1)
		assert.Equal(t, []string{"a", "b"}, takeAll(t, dead))
		letPass(time.Minute)
		assert.Equal(t, []string{"c"}, takeAll(t, dead), "the shorter of the two TTLs counts")
	})
}

func TestAnExpiredMessageWaitsBehindALiveOneAndExpiresOnlyOnce(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		work, dead := w.withDeadLetters(warren.QueueOptions{})
		publish(t, work, "live")
		require.NoError(t, work.Publish(t.Context(), warren.Message{Expiration: time.Second}))
		letPass(time.Minute)
		assert.Equal(t, 2, work.Stats().Ready)
		assert.Equal(t, []string{"live"}, bodiesOf(buffered(w.consume(work, 0))))

		letPass(time.Hour)
		d := get(t, dead)
		assert.Zero(t, d.Message().Expiration)
		assert.Equal(t, "expired", d.Deaths()[0].Reason)
		assert.Equal(t, "1000", d.Deaths()[0].OriginalExpiration)
	})
}

func TestATTLOfZeroNeedsAConsumerWithRoom(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		work, dead := w.withDeadLetters(warren.QueueOptions{Args: warren.Table{"x-message-ttl": 0}})
		publish(t, work, "no consumer")
		c := w.consume(work, 1)
		publish(t, work, "taken", "no room")
		assert.Equal(t, []string{"taken"}, bodiesOf(buffered(c)))
		assert.Equal(t, []string{"no consumer", "no room"}, takeAll(t, dead))
	})
}

func TestAnUnackedMessageDoesNotExpireButKeepsItsDeadline(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		work, dead := w.withDeadLetters(warren.QueueOptions{MessageTTL: time.Minute})
		c := w.consume(work, 1)
		publish(t, work, "a")
		letPass(time.Hour)
		assert.Empty(t, takeAll(t, dead))
		require.NoError(t, (<-c.Deliveries()).Nack())
		assert.Empty(t, buffered(c))
		assert.Equal(t, []string{"a"}, takeAll(t, dead))
	})
}

func TestAQueueExpiresWithoutAConsumerEvenIfPublishedTo(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		q := must(w.DeclareQueue("q", &warren.QueueOptions{Expires: time.Minute}))
		c := w.consume(q, 1)
		letPass(time.Hour)
		require.NoError(t, c.Close())
		letPass(time.Minute - 1)
		publish(t, q, "a")
		letPass(1)
		assert.ErrorIs(t, failureOf(w.Queue("q")), warren.ErrNotFound)
	})
}
