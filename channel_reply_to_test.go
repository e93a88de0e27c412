package warren_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// askForReply sends a request to q, and returns the address that a responder sees.
func askForReply(t *testing.T, ch *warren.Channel, q *warren.Queue) string {
	t.Helper()
	must(ch.Consume(warren.DirectReplyTo, &warren.ConsumeOptions{AutoAck: true, Tag: "replies"}))
	must(ch.Publish(t.Context(), "", q.Name(), warren.Message{ReplyTo: warren.DirectReplyTo}))
	return get(t, q).Message().ReplyTo
}

func TestAPlainResponderAnswersOnlyItsRequester(t *testing.T) {
	b, ch, q := channelAndQueue(t, nil)
	other := trustedChannel(b)
	address := askForReply(t, ch, q)
	assert.Regexp(t, `^amq\.rabbitmq\.reply-to\..+`, address)
	assert.NotEqual(t, address, askForReply(t, other, q))

	require.NoError(t, must(b.Exchange("")).Publish(t.Context(), address, text("answer")))

	replies := pollDeliveries(t, ch)
	require.Equal(t, []string{"answer"}, bodiesOf(replies))
	assert.Equal(t, address, replies[0].RoutingKey())
	assert.Empty(t, replies[0].Exchange())
	assert.Empty(t, pollOutbox(t, other))
	assert.Len(t, b.Snapshot().VirtualHosts[0].Queues, 1)
	assert.ErrorIs(t, onlyError(other.Consume(address, nil)), warren.ErrNotFound)
}

func TestDirectReplyToRefusals(t *testing.T) {
	b, ch, q := channelAndQueue(t, nil)
	request := warren.Message{ReplyTo: warren.DirectReplyTo}
	requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, func() error { return onlyError(ch.Consume(warren.DirectReplyTo, nil)) })
	requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, func() error { return onlyError(ch.Publish(t.Context(), "", "q", request)) })
	requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, func() error { return q.Publish(t.Context(), request) })

	askForReply(t, ch, q)
	requireHarmlessRefusal(t, b, 406, warren.ErrConflict, func() error {
		return onlyError(ch.Consume(warren.DirectReplyTo, &warren.ConsumeOptions{AutoAck: true}))
	})
	require.NoError(t, ch.Cancel("replies"))
	requireReply(t, onlyError(ch.Publish(t.Context(), "", "q", request)), 406, warren.ErrInvalid)
}

func TestDeclaringAReplyAddressTellsWhetherItsRequesterIsThere(t *testing.T) {
	b, requester, q := channelAndQueue(t, nil)
	address, responder := askForReply(t, requester, q), trustedChannel(b)
	assert.Equal(t, 1, must(responder.DeclareQueue(address, nil)).Stats().Consumers)
	require.NoError(t, requester.Close())
	requireReply(t, onlyError(responder.Queue(address)), 404, warren.ErrNotFound)
}

func TestDeclaringDirectReplyToItselfSucceedsAndMakesNothing(t *testing.T) {
	b, ch, _ := channelAndQueue(t, nil)
	before := b.Snapshot()
	for _, q := range []*warren.Queue{must(ch.DeclareQueue(warren.DirectReplyTo, nil)), must(ch.Queue(warren.DirectReplyTo))} {
		assert.Equal(t, warren.DirectReplyTo, q.Info().Name)
		assert.ErrorIs(t, q.Publish(t.Context(), text("")), warren.ErrNotFound)
		assert.ErrorIs(t, onlyError(q.Delete(nil)), warren.ErrNotFound)
	}
	assert.Equal(t, before, b.Snapshot())
}

func TestOnlyAPlainResponderHearsThatItsRequesterHasGone(t *testing.T) {
	b, requester, q := channelAndQueue(t, nil)
	address := askForReply(t, requester, q)
	require.NoError(t, requester.Close())
	plain, confirming, transactional := trustedChannel(b), trustedChannel(b), trustedChannel(b)
	require.NoError(t, errors.Join(confirming.Confirm(), transactional.Transact()))

	for _, ch := range []*warren.Channel{plain, confirming, transactional} {
		sendOn(t, ch, address, "late")
	}
	require.NoError(t, transactional.Commit(t.Context()))

	assert.Empty(t, pollOutbox(t, plain))
	assert.Empty(t, pollOutbox(t, transactional))
	assert.Equal(t, []publishOutcome{{warren.NoticeAccepted, 1}}, pollOutcomes(t, confirming))
	assert.ErrorIs(t, must(b.Exchange("")).Publish(t.Context(), address, text("late")), warren.ErrUnroutable)
	assert.EqualValues(t, 4, b.Totals().Discards[warren.ReasonUnroutable])
}
