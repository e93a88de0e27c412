package warren_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestClosingAChannelMarksOnlyWhatWasReceived(t *testing.T) {
	for autoAck, want := range map[bool][]string{false: {"a*", "b*", "c", "d"}, true: {"c", "d"}} {
		_, ch, q := channelAndQueue(t, nil, "a", "b", "c", "d")
		must(ch.Consume("q", &warren.ConsumeOptions{Prefetch: 3, AutoAck: autoAck}))
		require.Equal(t, 2, must(ch.Receive(t.Context(), make([]warren.Notice, 2))))

		require.NoError(t, ch.Close())
		require.NoError(t, ch.Close())

		assert.Equal(t, want, peekStarred(q))
		assert.Zero(t, q.Stats().Consumers)
	}
}

func TestAClosedChannelRefusesEverything(t *testing.T) {
	_, ch, q := channelAndQueue(t, nil, "a")
	require.NoError(t, ch.Close())
	binding := warren.BindingSpec{Source: "amq.topic", Destination: "q"}
	for i, err := range []error{
		ch.Ack(0, true), ch.Recover(), ch.Confirm(), ch.Transact(), ch.Commit(t.Context()), ch.Rollback(),
		ch.Cancel("tag"), ch.SetSharedPrefetch(1), ch.Bind(binding), ch.Unbind(binding), ch.DeleteExchange("x", nil),
		channelGetError(ch, "q"), onlyError(ch.Consume("q", nil)), onlyError(ch.Purge("q")), onlyError(ch.DeleteQueue("q", nil)),
		onlyError(ch.DeclareQueue("new", nil)), onlyError(ch.DeclareExchange("x", warren.Topic, nil)), onlyError(ch.Exchange("amq.topic")),
		onlyError(ch.Publish(t.Context(), "", "q", text("b"))), onlyError(ch.Receive(t.Context(), make([]warren.Notice, 1))),
	} {
		assert.ErrorIs(t, err, warren.ErrClosed, "request %d", i)
	}
	assert.Equal(t, []string{"a"}, peekStarred(q))
}

func TestReceiveWaitsForANoticeOrTheClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ch, q := channelAndQueue(t, nil)
		must(ch.Consume("q", nil))
		buffer := make([]warren.Notice, 4)
		assert.ErrorIs(t, onlyError(ch.Receive(t.Context(), nil)), warren.ErrInvalid)

		time.AfterFunc(time.Minute, func() { assert.NoError(t, q.Publish(t.Context(), text("a"))) })
		assert.Equal(t, 1, must(ch.Receive(t.Context(), buffer)))

		time.AfterFunc(time.Minute, func() { assert.NoError(t, b.Close()) })
		requireReply(t, onlyError(ch.Receive(t.Context(), buffer)), 320, warren.ErrClosed)
	})
}

func TestChannelsAreNumberedFromOne(t *testing.T) {
	connection := must(newBroker(t).Connect(nil))
	assert.Equal(t, 1, must(connection.Channel(nil)).Number())
	assert.Equal(t, 7, must(connection.Channel(&warren.ChannelOptions{Number: 7})).Number())
	assert.Equal(t, 8, must(connection.Channel(nil)).Number())
}
