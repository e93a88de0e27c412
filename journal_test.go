package warren_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/store"
)

var errDiskFull = errors.New("no space left on device")

// onDisk runs a test in a bubble, with a stored broker and its durable queue "q".
func onDisk(t *testing.T, test func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue)) {
	synctest.Test(t, func(t *testing.T) {
		d := new(disk)
		b := d.open(t)
		test(t, d, b, must(b.DeclareQueue("q", durable)))
	})
}

func TestPublishAndCommitWaitForTheDiskAndNothingElseDoes(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		ch, release := trustedChannel(b), d.hold()
		require.NoError(t, ch.Transact())
		must(ch.Publish(t.Context(), "", "q", persistent("committed")))
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		results := make(chan error, 2)
		go func() { results <- q.Publish(ended, persistent("published")) }()
		synctest.Wait()
		go func() { results <- ch.Commit(ended) }()
		synctest.Wait()

		publishTransient(t, q, "transient")
		publishPersistent(t, must(b.DeclareQueue("not durable", nil)), "elsewhere")
		require.NoError(t, get(t, q).Nack())
		assert.Empty(t, results)

		release()
		require.NoError(t, errors.Join(<-results, <-results))
		assert.Equal(t, []string{"published", "committed"}, waitingIn(d.crash().open(t), "q"))
	})
}

func TestPipelinedPublishesShareASyncAndAreConfirmedInOrder(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Queue) {
		ch, before, release := trustedChannel(b), d.writeCount(), d.hold()
		require.NoError(t, ch.Confirm())
		var want []publishOutcome
		for i := range 100 {
			m := warren.Message{DeliveryMode: warren.Persistent - uint8(i%2)}
			want = append(want, publishOutcome{warren.NoticeAccepted, must(ch.Publish(t.Context(), "", "q", m))})
		}
		synctest.Wait()
		assert.Empty(t, pollOutcomes(t, ch))

		release()
		synctest.Wait()
		assert.Equal(t, want, pollOutcomes(t, ch))
		assert.LessOrEqual(t, d.writeCount()-before, 2)
	})
}

func TestAMessageThatIsAckedInTimeNeverReachesTheDisk(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		before := d.writeCount()
		must(trustedChannel(b).Publish(t.Context(), "", "q", persistent("brief")))
		require.NoError(t, get(t, q).Ack())
		time.Sleep(time.Hour)
		assert.Equal(t, before, d.writeCount())
	})
}

func TestWhatNobodyWaitsForIsWrittenSoon(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		publishPersistent(t, q, "acked")
		require.NoError(t, get(t, q).Ack())
		must(trustedChannel(b).Publish(t.Context(), "", "q", persistent("unconfirmed")))
		time.Sleep(10 * time.Millisecond)
		synctest.Wait()
		assert.Equal(t, []string{"unconfirmed"}, waitingIn(d.crash().open(t), "q"))
	})
}

func TestAFailedWriteFailsThePublishAndLosesNothing(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, _ *warren.Broker, q *warren.Queue) {
		publishPersistent(t, q, "confirmed")
		d.fail(errDiskFull)

		err := q.Publish(t.Context(), persistent("in doubt"))
		assert.ErrorIs(t, err, warren.ErrUnconfirmed)
		assert.ErrorIs(t, err, errDiskFull)
		err = q.Publish(t.Context(), persistent("refused"))
		assert.ErrorIs(t, err, warren.ErrStore)
		assert.NotErrorIs(t, err, warren.ErrUnconfirmed)
		publishTransient(t, q, "transient")
		assert.Equal(t, []string{"confirmed"}, waitingIn(d.crash().open(t), "q"))

		d.fail(nil)
		publishPersistent(t, q, "later")
		assert.Equal(t, []string{"confirmed", "in doubt", "later"}, waitingIn(d.crash().open(t), "q"))
	})
}

func TestAFailedWriteIsANackAndIsTriedAgainUnasked(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Queue) {
		ch := trustedChannel(b)
		require.NoError(t, ch.Confirm())
		confirm := func() warren.NoticeKind {
			must(ch.Publish(t.Context(), "", "q", persistent("")))
			time.Sleep(time.Second)
			return pollOutcomes(t, ch)[0].kind
		}
		d.fail(errDiskFull)
		assert.Equal(t, warren.NoticeRefused, confirm())
		assert.Equal(t, warren.NoticeRefused, confirm())
		d.fail(nil)
		time.Sleep(time.Second)
		assert.Equal(t, warren.NoticeAccepted, confirm())
	})
}

func TestADeadLetterIsNotLostWhileTheDiskFails(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Queue) {
		work := must(b.DeclareQueue("work", deadLetteringTo("q", warren.QueueOptions{})))
		publishPersistent(t, work, "letter")
		d.fail(errDiskFull)
		require.NoError(t, get(t, work).Reject())
		time.Sleep(time.Second)
		assert.Equal(t, []string{"letter"}, waitingIn(d.crash().open(t), "work"))

		d.fail(nil)
		time.Sleep(time.Second)
		recovered := d.crash().open(t)
		assert.Empty(t, waitingIn(recovered, "work"))
		assert.Equal(t, []string{"letter"}, waitingIn(recovered, "q"))
	})
}

func deadLetteringTo(queue string, o warren.QueueOptions) *warren.QueueOptions {
	o.Durable, o.DeadLetterRoutingKey, o.Args = true, queue, warren.Table{"x-dead-letter-exchange": ""}
	return &o
}

func TestConsumingTakesAFailedMessageOutOfTheNextWrite(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, _ *warren.Broker, q *warren.Queue) {
		d.fail(errDiskFull)
		require.Error(t, q.Publish(t.Context(), persistent("too large")))
		takeAll(t, q)
		d.fail(nil)
		before := len(d.crash().log)
		time.Sleep(time.Second)
		assert.Len(t, d.crash().log, before)
	})
}

func TestADeclarationIsNotVouchedForUntilItIsSaved(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Queue) {
		d.fail(errDiskFull)
		for range 2 {
			assert.ErrorIs(t, onlyError(b.DeclareQueue("new", durable)), warren.ErrUnconfirmed)
		}
		assert.NoError(t, onlyError(b.DeclareQueue("not durable", nil)))
		d.fail(nil)
		must(b.DeclareQueue("new", durable))
		assert.NoError(t, onlyError(d.crash().open(t).Queue("new")))
	})
}

func TestCloseReportsWhatItCouldNotWriteAndOnlyWhatItDrops(t *testing.T) {
	var log strings.Builder
	d := new(disk)
	b := must(warren.Open(&warren.Options{Store: d, Logger: slog.New(slog.NewTextHandler(&log, nil))}))
	q := must(b.DeclareQueue("q", durable))
	publishPersistent(t, q, "acked", "kept")
	publishTransient(t, q, "dropped")
	d.fail(errDiskFull)
	require.NoError(t, get(t, q).Ack())

	assert.ErrorIs(t, b.Close(), errDiskFull)
	assert.True(t, d.closed)
	assert.Contains(t, log.String(), "dropped=1")
	assert.Equal(t, 1, strings.Count(log.String(), "the store cannot be written"))
}

func TestClosingNamesTheQueuesThatTheStoreDoesNotKeep(t *testing.T) {
	var log strings.Builder
	b := must(warren.Open(&warren.Options{Store: new(disk), Logger: slog.New(slog.NewTextHandler(&log, nil))}))
	publishPersistent(t, must(b.DeclareQueue("kept", durable)), "1")
	publishPersistent(t, must(b.DeclareQueue("jobs", nil)), "2")
	must(b.DeclareQueue("empty", nil))

	require.NoError(t, b.Close())
	assert.Contains(t, log.String(), `in Durable queues" dropped=1 unstored_queues=[jobs]`)
}

func TestALongBatchIsWrittenInParts(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Queue) {
		ch, before := trustedChannel(b), d.writeCount()
		require.NoError(t, ch.Transact())
		release := d.hold()
		for range 40 {
			must(ch.Publish(t.Context(), "", "q", persistent(strings.Repeat("x", 1<<20))))
		}
		time.AfterFunc(time.Second, release)
		require.NoError(t, ch.Commit(t.Context()))
		assert.GreaterOrEqual(t, d.writeCount()-before, 3)
		assert.Len(t, d.records(store.Messages), 40)
	})
}

func TestACommitThatTheDiskTurnsAwayRequeuesWhatItWouldHaveAcked(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		other := must(b.DeclareQueue("other", durable))
		publishPersistent(t, q, "job")
		ch := trustedChannel(b)
		require.NoError(t, ch.Transact())
		job, _, _, err := ch.Get("q", false)
		require.NoError(t, err)
		must(ch.Publish(t.Context(), "", "other", persistent("result")))
		require.NoError(t, job.Ack())

		d.fail(errDiskFull)
		defer d.fail(nil)
		require.Error(t, other.Publish(t.Context(), persistent("finds the disk full")))
		assert.ErrorIs(t, ch.Commit(t.Context()), warren.ErrStore)
		assert.Equal(t, []string{"job"}, waitingIn(b, "q"))
	})
}

func TestRepeatingAnUnsavedRemovalDoesNotVouchForIt(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		publishPersistent(t, q, "a")
		ch := trustedChannel(b)
		must(q.Bind(must(b.DeclareExchange("x", warren.Direct, nil)), "k", nil))
		d.fail(errDiskFull)
		defer d.fail(nil)
		for i, remove := range []func() error{
			func() error { return failureOf(q.Purge()) },
			func() error { return ch.Unbind(warren.BindingSpec{Source: "x", Destination: "q", Key: "k"}) },
			func() error { return ch.DeleteExchange("x", nil) },
			func() error { return failureOf(ch.DeleteQueue("q", nil)) },
		} {
			assert.ErrorIs(t, remove(), warren.ErrUnconfirmed, i)
			assert.ErrorIs(t, remove(), warren.ErrUnconfirmed, i)
		}
	})
}

func TestOnAFullDiskAnAckIsWrittenButADeadLetterKeepsItsOldRecord(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		work, x := must(b.DeclareQueue("work", deadLetteringTo("q", warren.QueueOptions{}))), must(b.Exchange("amq.fanout"))
		must(work.Bind(x, "", nil))
		must(q.Bind(x, "", nil))
		require.NoError(t, x.Publish(t.Context(), "", persistent("shared")))
		d.set(func() { d.full = true })
		defer d.set(func() { d.full = false })
		require.Error(t, q.Publish(t.Context(), persistent("finds the disk full")))
		require.NoError(t, get(t, work).Reject())
		require.NoError(t, get(t, q).Ack())
		letPass(time.Second)
		recovered := d.crash().open(t)
		assert.Empty(t, waitingIn(recovered, "q"))
		assert.Equal(t, []string{"shared"}, waitingIn(recovered, "work"))
	})
}

func TestReturnsDoNotPileUpWhileTheDiskFails(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Queue) {
		q := must(b.DeclareQueue("quorum", &warren.QueueOptions{Durable: true, Type: warren.Quorum, DeliveryLimit: 1000}))
		publish(t, q, "a")
		before := len(d.crash().log)
		d.fail(errDiskFull)
		for range 100 {
			require.NoError(t, get(t, q).Nack())
			letPass(time.Second)
		}
		d.fail(nil)
		letPass(time.Second)
		assert.Len(t, d.crash().log, before+1)
	})
}
