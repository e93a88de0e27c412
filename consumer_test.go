package warren_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestConsumersTakeTurnsInOrderOfSubscription(t *testing.T) {
	w := newWorkbench(t)
	q := w.queue("q")
	a, b, c := w.consume(q, 0), w.consume(q, 0), w.consume(q, 0)
	w.fill(q, 7)
	assert.Equal(t, []string{"0", "3", "6"}, bodiesOf(buffered(a)))
	assert.Equal(t, []string{"1", "4"}, bodiesOf(buffered(b)))
	assert.Equal(t, []string{"2", "5"}, bodiesOf(buffered(c)))
}

func TestAStalledConsumerHoldsUpOnlyItsOwnPrefetch(t *testing.T) {
	w := newWorkbench(t)
	q := w.queue("q")
	stalled, busy := w.consume(q, 1), w.consume(q, 1)
	w.fill(q, 10)
	for range 9 {
		require.NoError(t, (<-busy.Deliveries()).Ack())
	}
	assert.Equal(t, []string{"0"}, bodiesOf(buffered(stalled)))
	assert.Zero(t, q.Stats().Ready)
}

func TestPrefetchIs256UnlessSetAndAnyAckFreesOnePlace(t *testing.T) {
	w := newWorkbench(t)
	q := w.queue("q")
	w.fill(q, 300)
	c := must(q.Consume(t.Context(), nil))
	stats := q.Stats()
	assert.Equal(t, []int{44, 256, 1}, []int{stats.Ready, stats.Unacked, stats.Consumers})
	require.NoError(t, buffered(c)[100].Ack())
	assert.Equal(t, []string{"256"}, bodiesOf(buffered(c)))
}

func TestRequeuedMessagesGoBackToTheirPlaces(t *testing.T) {
	w := newWorkbench(t)
	q := w.queue("q")
	w.fill(q, 4)
	held := []warren.Delivery{get(t, q), get(t, q), get(t, q)}
	for _, i := range []int{1, 2, 0} {
		require.NoError(t, held[i].Nack())
	}
	for i := range 4 {
		d := get(t, q)
		assert.Equal(t, strconv.Itoa(i), d.BodyString())
		assert.Equal(t, i < 3, d.Redelivered())
	}
}

func TestADeliveryIsSettledOnlyOnce(t *testing.T) {
	settlements := []func(warren.Delivery) error{warren.Delivery.Ack, warren.Delivery.Nack, warren.Delivery.Reject}
	for _, first := range settlements {
		w := newWorkbench(t)
		q := w.queue("q")
		w.fill(q, 2)
		c := w.consume(q, 1)
		d := <-c.Deliveries()
		require.NoError(t, first(d))
		for _, second := range settlements {
			assertFails(t, second(d), warren.ErrAlreadySettled, "'q'")
		}
		assert.NoError(t, (<-c.Deliveries()).Ack(), "the delivery that took its place is untouched")
	}
}

func TestCancellingLeavesDeliveriesReadableAndUnacked(t *testing.T) {
	for _, cause := range []error{nil, context.Canceled} {
		inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
			q := w.queue("q")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			c := must(q.Consume(ctx, nil))
			publish(t, q, "a", "b")
			if cause == nil {
				require.NoError(t, c.Cancel())
			}
			cancel()
			synctest.Wait()
			publish(t, q, "late")
			var bodies []string
			for d := range c.Deliveries() {
				bodies = append(bodies, d.BodyString())
				assert.NoError(t, d.Ack())
			}
			assert.Equal(t, []string{"a", "b"}, bodies)
			assert.Equal(t, cause, c.Err())
			assert.Equal(t, []string{"late"}, takeAll(t, q))
		})
	}
}

func TestClosingAConsumerRequeuesInOrderAndMarksOnlyWhatWasReceived(t *testing.T) {
	for _, options := range []warren.ConsumeOptions{{Prefetch: 5}, {Prefetch: warren.Unlimited}, {AutoAck: true}} {
		w := newWorkbench(t)
		q := w.queue("q")
		w.fill(q, 600)
		c := must(q.Consume(t.Context(), &options))
		received := <-c.Deliveries()
		require.NoError(t, c.Close())
		require.NoError(t, c.Close())
		assertFails(t, received.Ack(), warren.ErrAlreadySettled, "closed")
		if !options.AutoAck {
			d := get(t, q)
			assert.Equal(t, "0", d.BodyString())
			assert.True(t, d.Redelivered())
		}
		for i := 1; i < 600; i++ {
			d := get(t, q)
			require.Equal(t, strconv.Itoa(i), d.BodyString())
			require.False(t, d.Redelivered())
		}
	}
}

func TestABacklogDrainsInOrderWithNoFurtherPublish(t *testing.T) {
	const backlog = 100_000
	for _, options := range []warren.ConsumeOptions{{AutoAck: true}, {Prefetch: warren.Unlimited}} {
		inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
			q := w.queue("q")
			w.fill(q, backlog)
			c := must(q.Consume(t.Context(), &options))
			for i := range backlog {
				d := <-c.Deliveries()
				if d.BodyString() != strconv.Itoa(i) || !options.AutoAck && d.Ack() != nil {
					t.Fatalf("delivery %d is %s, or could not be acked", i, d.BodyString())
				}
			}
			require.NoError(t, w.Drain(t.Context()))
			assert.EqualValues(t, backlog, q.Stats().Acked)
		})
	}
}

func TestAnAutoAckedDeliveryCannotBeSettled(t *testing.T) {
	q := newWorkbench(t).queue("q")
	c := must(q.Consume(t.Context(), &warren.ConsumeOptions{AutoAck: true, Prefetch: 1}))
	publish(t, q, "a", "b")
	deliveries := buffered(c)
	require.Len(t, deliveries, 2)
	assertFails(t, deliveries[0].Nack(), warren.ErrAlreadySettled, "auto-acked")
	assert.EqualValues(t, 2, q.Stats().Acked)
}

func TestGetDoesNotWaitAndNextDoes(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		q := w.queue("q")
		_, ok, err := q.Get()
		require.NoError(t, err)
		assert.False(t, ok)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, failureOf(q.Next(ctx)), context.DeadlineExceeded)

		time.AfterFunc(time.Hour, func() { assert.NoError(t, q.Publish(ctx, text("late")), "it need not wait") })
		assert.Equal(t, "late", must(q.Next(t.Context())).BodyString())
		assert.Equal(t, 1, q.Stats().Unacked)
		assert.Zero(t, q.Stats().Consumers)
	})
}
