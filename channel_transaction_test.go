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

func TestPublishesTakeEffectAtCommitOnly(t *testing.T) {
	b, ch, q := channelAndQueue(t, nil)
	require.NoError(t, ch.Transact())
	sendOn(t, ch, "q", "rolled back")
	require.Positive(t, b.Totals().Memory)
	require.NoError(t, ch.Rollback())
	assert.Zero(t, b.Totals().Memory)

	sendOn(t, ch, "q", "a", "b")
	sendOn(t, ch, "nowhere", "returned")
	assert.Empty(t, peekStarred(q))
	assert.Empty(t, pollOutbox(t, ch))
	require.NoError(t, ch.Commit(t.Context()))
	assert.Equal(t, []publishOutcome{{warren.NoticeUnroutable, 0}}, pollOutcomes(t, ch))

	sendOn(t, ch, "q", "lost with the channel")
	require.NoError(t, ch.Close())
	assert.Equal(t, []string{"a", "b"}, peekStarred(q))
	must(q.Delete(nil))
	assert.Zero(t, b.Totals().Memory)
}

func TestRollbackMakesTheSameTagsOutstandingAgain(t *testing.T) {
	_, ch, q := channelAndQueue(t, nil, "a", "b", "c", "d")
	require.NoError(t, ch.Transact())
	must(ch.Consume("q", &warren.ConsumeOptions{Prefetch: 3}))
	pollOutbox(t, ch)
	require.NoError(t, ch.Nack(3, false))
	require.NoError(t, ch.Ack(1, false))
	assert.ErrorIs(t, ch.Ack(1, false), warren.ErrAlreadySettled)

	require.NoError(t, ch.Rollback())
	require.NoError(t, ch.Ack(2, true))
	assert.Equal(t, 3, q.Stats().Unacked)
	assert.Empty(t, pollOutbox(t, ch), "an uncommitted ack frees no prefetch")

	require.NoError(t, ch.Commit(t.Context()))
	assert.Equal(t, []string{"d"}, starredBodies(pollDeliveries(t, ch)))
	require.NoError(t, ch.Ack(3, false))
	require.NoError(t, ch.Close())
	assert.Equal(t, []string{"c*", "d*"}, peekStarred(q))
}

func TestRecoverInATransactionLeavesItsAcksAlone(t *testing.T) {
	_, ch, q := channelAndQueue(t, nil, "a", "b")
	require.NoError(t, ch.Transact())
	require.NoError(t, getOn(t, ch).Ack())
	getOn(t, ch)
	require.NoError(t, ch.Recover())
	assert.Equal(t, []string{"b*"}, peekStarred(q))
}

func TestAFullQueueDoesNotUndoTheRestOfACommit(t *testing.T) {
	_, ch, q := channelAndQueue(t, &warren.QueueOptions{MaxLength: 1, Overflow: warren.RejectPublish}, "old")
	require.NoError(t, ch.Transact())
	require.NoError(t, getOn(t, ch).Ack())
	sendOn(t, ch, "q", "a", "b")

	requireReply(t, ch.Commit(t.Context()), 406, warren.ErrQueueFull)

	assert.Equal(t, []string{"a"}, peekStarred(q))
	assert.Zero(t, q.Stats().Unacked)
}

func TestTransactionsAndConfirmsExcludeEachOther(t *testing.T) {
	b, plain, _ := channelAndQueue(t, nil)
	confirming, transactional := trustedChannel(b), trustedChannel(b)
	require.NoError(t, errors.Join(confirming.Confirm(), transactional.Transact(), transactional.Transact()))
	for _, request := range []func() error{
		confirming.Transact, transactional.Confirm, plain.Rollback, confirming.Rollback, func() error { return plain.Commit(t.Context()) },
	} {
		requireHarmlessRefusal(t, b, 406, warren.ErrConflict, request)
	}
}

func TestCommitWaitsForLateOutcomes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ch, _ := channelAndQueue(t, nil)
		require.NoError(t, ch.Transact())
		sendOn(t, ch, "q", "a")
		start := time.Now()
		time.AfterFunc(time.Minute, b.Faults().WithholdConfirms(1))
		require.NoError(t, ch.Commit(t.Context()))
		assert.Equal(t, time.Minute, time.Since(start))
	})
}

func TestTheDeadLettersOfACommitComeAfterAllElse(t *testing.T) {
	b, ch, q := channelAndQueue(t, nil)
	must(b.DeclareQueue("instant", &warren.QueueOptions{Args: warren.Table{
		"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q",
	}}))
	require.NoError(t, ch.Transact())
	sendOn(t, ch, "instant", "expired", "expired too")
	sendOn(t, ch, "q", "direct")
	require.NoError(t, ch.Commit(t.Context()))
	assert.Equal(t, []string{"direct", "expired", "expired too"}, peekStarred(q))
}
