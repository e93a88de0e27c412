package warren_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func publishPersistent(t *testing.T, q *warren.Queue, bodies ...string) {
	t.Helper()
	for _, body := range bodies {
		require.NoError(t, q.Publish(t.Context(), warren.Message{Body: []byte(body), DeliveryMode: warren.Persistent}))
	}
}

func TestRestartKeepsWhatRabbitMQKeeps(t *testing.T) {
	b, ch, durable := channelAndQueue(t, &warren.QueueOptions{Durable: true})
	quorum := must(b.DeclareQueue("quorum", &warren.QueueOptions{Durable: true, Type: warren.Quorum}))
	transient := must(b.DeclareQueue("transient", nil))
	exclusive := must(ch.DeclareQueue("exclusive", &warren.QueueOptions{Durable: true, Exclusive: true}))
	x := must(b.DeclareExchange("x", warren.Fanout, nil))
	for _, q := range []*warren.Queue{durable, quorum, transient, exclusive} {
		must(q.Bind(x, "", nil))
		publishTransient(t, q, "transient")
		publishPersistent(t, q, "persistent")
	}

	require.NoError(t, b.Restart())

	require.NoError(t, x.Publish(t.Context(), "", text("new")))
	assert.Equal(t, []*warren.Queue{durable, quorum}, must(b.VirtualHost("/")).Queues())
	assert.Equal(t, []string{"persistent", "new"}, takeAll(t, durable))
	assert.Equal(t, []string{"transient", "persistent", "new"}, takeAll(t, quorum))
	assert.ErrorIs(t, transient.Publish(t.Context(), text("")), warren.ErrNotFound)
}

func TestRestartEndsWhoeverHoldsMessagesAndTakesThemBack(t *testing.T) {
	b, ch, q := channelAndQueue(t, &warren.QueueOptions{Durable: true, AutoDelete: true})
	publishPersistent(t, q, "a", "b", "c", "d", "e")
	held := []warren.Delivery{getOn(t, ch), get(t, q)}
	c := must(q.Consume(t.Context(), &warren.ConsumeOptions{Prefetch: 2}))
	held = append(held, <-c.Deliveries())

	require.NoError(t, b.Restart())

	assert.ErrorIs(t, c.Err(), warren.ErrRestarted)
	requireReply(t, ch.Confirm(), 320, warren.ErrRestarted)
	assert.Empty(t, b.Connections())
	assert.Equal(t, []string{"a*", "b*", "c*", "d", "e"}, peekStarred(q))
	get(t, q)
	for _, d := range held {
		assert.ErrorIs(t, d.Ack(), warren.ErrAlreadySettled)
		assert.ErrorIs(t, d.Nack(), warren.ErrRestarted)
	}
	assert.Equal(t, 1, q.Stats().Unacked)
}

func TestRestartHandsNothingToAWaitingSingleActiveConsumer(t *testing.T) {
	b, _, q := channelAndQueue(t, &warren.QueueOptions{Durable: true, SingleActiveConsumer: true})
	must(q.Consume(t.Context(), nil))
	waiting := must(q.Consume(t.Context(), nil))
	publishPersistent(t, q, "a")

	require.NoError(t, b.Restart())

	assert.ErrorIs(t, waiting.Err(), warren.ErrRestarted)
	assert.EqualValues(t, 1, q.Stats().Delivered)
	assert.Equal(t, []string{"a"}, bodiesOf(buffered(must(q.Consume(t.Context(), nil)))))
}

func TestDeadlinesAndDelaysRunOnAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, q := channelAndQueue(t, &warren.QueueOptions{Durable: true, MessageTTL: time.Minute})
		publishPersistent(t, q, "expires")
		m := warren.Message{Body: []byte("delayed"), DeliveryMode: warren.Persistent, Delay: time.Minute}
		require.NoError(t, delayingFor(b, q).Publish(t.Context(), "", m))
		time.Sleep(30 * time.Second)

		require.NoError(t, b.Restart())

		assert.Equal(t, []string{"expires"}, peekStarred(q))
		time.Sleep(30 * time.Second)
		synctest.Wait()
		assert.Equal(t, []string{"delayed"}, peekStarred(q))
	})
}

func TestRestartWakesNextAndIsRefusedOnceClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, q := channelAndQueue(t, &warren.QueueOptions{Durable: true})
		time.AfterFunc(time.Second, func() { assert.NoError(t, b.Restart()) })
		assert.ErrorIs(t, onlyError(q.Next(t.Context())), warren.ErrRestarted)
		synctest.Wait()
		require.NoError(t, b.Close())
		assert.ErrorIs(t, b.Restart(), warren.ErrClosed)
	})
}

func TestAQuorumQueueKeepsItsOrderAndCountsAcrossARestart(t *testing.T) {
	b, ch, q := channelAndQueue(t, quorumWith(warren.QueueOptions{}))
	publishPriorities(t, q, "1")
	getOn(t, ch)
	publishPriorities(t, q, "29")

	require.NoError(t, b.Restart())

	assert.Equal(t, []string{"1*", "9", "2"}, peekStarred(q))
	assert.Equal(t, warren.Table{"x-delivery-count": int64(1)}, get(t, q).Headers())
}

func TestAPlainHandleKeepsAMessageUnlessItIsTransient(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		publish(t, q, "unset")
		publishTransient(t, q, "transient")
		sendOn(t, trustedChannel(b), "q", "unset on a channel")
		letPass(time.Second)
		assert.Equal(t, []string{"unset"}, takeAll(t, must(d.crash().open(t).Queue("q"))))
	})
}

func TestClosingLosesNothingThatACrashKeeps(t *testing.T) {
	d := new(disk)
	for range 4 {
		b := d.open(t)
		q := must(b.DeclareQueue("q", &warren.QueueOptions{Type: warren.Quorum, Durable: true, DeliveryLimit: 1}))
		publish(t, q, "m")
		c := must(q.Consume(t.Context(), nil))
		buffered(c)
		require.NoError(t, b.Close())
	}
	assert.Equal(t, 4, must(d.open(t).Queue("q")).Stats().Ready)
}

func TestASecondCloseWaitsForTheStore(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		publish(t, q, "m")
		release, closed := d.hold(), make(chan error, 2)
		require.NoError(t, get(t, q).Ack())
		for range 2 {
			go func() { closed <- b.Close() }()
		}
		synctest.Wait()
		assert.Empty(t, closed)
		release()
		require.NoError(t, errors.Join(<-closed, <-closed))
	})
}
