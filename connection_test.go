package warren_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

func TestConnectRefusals(t *testing.T) {
	b := newBroker(t)
	must(b.DeclareVirtualHost("private", nil))
	guest := &warren.Credentials{User: "guest", Password: "guest", Local: true}
	for _, c := range []struct {
		options warren.ConnectOptions
		code    int
		kind    error
	}{
		{warren.ConnectOptions{Credentials: &warren.Credentials{User: "guest", Local: true}}, 403, warren.ErrAccessRefused},
		{warren.ConnectOptions{Credentials: &warren.Credentials{}}, 403, warren.ErrAccessRefused},
		{warren.ConnectOptions{Credentials: guest, VirtualHost: "missing"}, 530, warren.ErrNotFound},
		{warren.ConnectOptions{Credentials: guest, VirtualHost: "private"}, 530, warren.ErrAccessRefused},
		{warren.ConnectOptions{AckTimeout: -1}, 406, warren.ErrInvalid},
		{warren.ConnectOptions{Properties: warren.Table{"k": struct{}{}}}, 406, warren.ErrInvalid},
	} {
		requireHarmlessRefusal(t, b, c.code, c.kind, func() error { return onlyError(b.Connect(&c.options)) })
	}
}

func TestAnExclusiveQueueBelongsToItsConnection(t *testing.T) {
	b := newBroker(t)
	owner, stranger := must(b.Connect(nil)), trustedChannel(b)
	exclusive := &warren.QueueOptions{Exclusive: true}
	first := must(owner.Channel(nil))
	must(first.DeclareQueue("q", &warren.QueueOptions{Exclusive: true, Durable: true}))
	require.NoError(t, first.Close())
	sendOn(t, stranger, "q", "anyone may publish")

	for _, request := range []func() error{
		func() error { return onlyError(stranger.DeclareQueue("q", exclusive)) },
		func() error { return onlyError(stranger.DeclareQueue("q", nil)) },
		func() error { return onlyError(stranger.Queue("q")) },
		func() error { return stranger.Bind(warren.BindingSpec{Source: "amq.topic", Destination: "q"}) },
		func() error { return onlyError(stranger.Consume("q", nil)) },
		func() error { return channelGetError(stranger, "q") },
		func() error { return onlyError(stranger.Purge("q")) },
		func() error { return onlyError(stranger.DeleteQueue("q", nil)) },
	} {
		requireHarmlessRefusal(t, b, 405, warren.ErrAccessRefused, request)
	}

	second := must(owner.Channel(nil))
	assert.NoError(t, onlyError(second.DeclareQueue("q", exclusive)))
	assert.Equal(t, "anyone may publish", getOn(t, second).BodyString())
	require.NoError(t, owner.Close())
	assert.ErrorIs(t, onlyError(b.Queue("q")), warren.ErrNotFound)
	assert.Zero(t, b.Totals().Memory)
}

func TestOnlyANewQueueOnAChannelCanBeExclusive(t *testing.T) {
	b, ch, _ := channelAndQueue(t, nil)
	exclusive := &warren.QueueOptions{Exclusive: true}
	requireReply(t, onlyError(ch.DeclareQueue("q", exclusive)), 405, warren.ErrAccessRefused)
	assert.ErrorIs(t, onlyError(b.DeclareQueue("new", exclusive)), warren.ErrInvalid)
}

func TestKickingAConnectionRequeuesWhatAllItsChannelsHeld(t *testing.T) {
	b, _, q := channelAndQueue(t, nil, "a", "b")
	connection := must(b.Connect(nil))
	first, second := must(connection.Channel(nil)), must(connection.Channel(nil))
	getOn(t, second)
	held := getOn(t, first)
	must(second.Consume("q", nil))

	connection.Kick("maintenance")

	<-connection.Done()
	requireReply(t, connection.Err(), 320, warren.ErrClosed)
	assert.ErrorContains(t, onlyError(first.Queue("q")), "maintenance")
	assert.ErrorIs(t, onlyError(connection.Channel(nil)), warren.ErrClosed)
	assert.ErrorIs(t, held.Ack(), warren.ErrAlreadySettled)
	assert.NotContains(t, b.Connections(), connection)
	assert.Equal(t, []string{"a*", "b*"}, peekStarred(q))
	assert.EqualValues(t, 2, q.Stats().Delivered, "nothing passed from one closing channel to the other")
}

func TestPendingListsEachChannelWithNewsOnce(t *testing.T) {
	b, _, q := channelAndQueue(t, nil)
	connection := must(b.Connect(nil))
	notified := 0
	frontend.Broker.Attach(connection, func() { notified++ })
	quiet, busy := must(connection.Channel(nil)), must(connection.Channel(nil))
	must(busy.Consume("q", nil))
	assert.Zero(t, notified)

	publish(t, q, "a", "b")
	assert.Equal(t, 1, notified)
	assert.Equal(t, []*warren.Channel{busy}, frontend.Broker.Pending(connection, nil))
	assert.Empty(t, frontend.Broker.Pending(connection, nil))

	assert.Equal(t, 1, must(busy.Receive(t.Context(), make([]warren.Notice, 1))))
	assert.Equal(t, []*warren.Channel{busy}, frontend.Broker.Pending(connection, nil), "one notice is left")

	require.NoError(t, quiet.Close())
	assert.Empty(t, frontend.Broker.Pending(connection, nil), "whoever closes a channel knows")
}

func TestAConnectionHearsWhenMemoryBlocksItsPublisher(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, warren.Options{MemoryLimit: 1000})
		q := must(b.DeclareQueue("q", nil))
		large := strings.Repeat("x", 700)
		publish(t, q, large)
		reasons, published := make(chan string, 2), make(chan error)
		connection := must(b.Connect(&warren.ConnectOptions{OnBlocked: func(reason string) { reasons <- reason }}))
		frontend.Broker.Attach(connection, func() {})
		go func() {
			published <- onlyError(must(connection.Channel(nil)).Publish(t.Context(), "", "q", text(large)))
		}()

		assert.Equal(t, "low on memory", <-reasons)
		time.Sleep(time.Hour)
		assert.True(t, connection.Info().Blocked)
		assert.True(t, b.Totals().Blocked)

		require.NoError(t, get(t, q).Ack())
		assert.NoError(t, <-published)
		assert.Empty(t, <-reasons)
		assert.False(t, connection.Info().Blocked)
		assert.Equal(t, 1, q.Stats().Ready)
	})
}
