package warren_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func texts(bodies ...string) (messages []warren.Message) {
	for _, body := range bodies {
		messages = append(messages, text(body))
	}
	return messages
}

func TestABatchStopsAtItsFirstFailure(t *testing.T) {
	w := newWorkbench(t)
	x, q := w.exchange("x", warren.Direct), must(w.DeclareQueue("q", &warren.QueueOptions{MaxLength: 20, Overflow: warren.RejectPublish}))
	must(q.Bind(x, "k", nil))
	messages := texts(strings.Split("abcdefghijklmnopqrstuvwxyz", "")...)
	messages[15].Expiration = -1
	n, err := x.PublishBatch(t.Context(), "k", messages)
	assert.Equal(t, 15, n)
	assert.ErrorIs(t, err, warren.ErrInvalid)
	n, err = q.PublishBatch(t.Context(), messages[16:])
	assert.Equal(t, 5, n)
	assert.ErrorIs(t, err, warren.ErrQueueFull)
	assert.Equal(t, "abcdefghijklmnoqrstu", strings.Join(takeAll(t, q), ""))
	assert.Zero(t, must(x.PublishBatch(t.Context(), "k", nil)))
}

// The block has to come just after a publish has found that it fits, so it takes many tries.
func TestABatchThatHasWaitedForMemoryFollowsTheBindingsOfAfterTheWait(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		x, batch := w.exchange("x", warren.Direct), texts("a", "b")
		before, after := w.queue("before"), w.queue("after")
		for range 500 {
			consumer, binding := w.consume(before, warren.Unlimited), must(before.Bind(x, "k", nil))
			var started, rebound atomic.Bool
			go func() {
				for i := 0; i < 200 && !rebound.Load(); i++ {
					_, _ = x.PublishBatch(t.Context(), "k", batch)
					started.Store(true)
				}
			}()
			for !started.Load() {
				runtime.Gosched()
			}
			unblock := w.Faults().Block("")
			synctest.Wait()
			had := before.Stats().Enqueued
			require.NoError(t, binding.Unbind())
			binding = must(after.Bind(x, "k", nil))
			rebound.Store(true)
			unblock()
			synctest.Wait()
			require.Equal(t, had, before.Stats().Enqueued)
			require.NoError(t, errors.Join(binding.Unbind(), consumer.Close(), failureOf(before.Purge())))
		}
	})
}

func TestABatchIsOnTheDiskWhenItReturnsOrIsNotVouchedFor(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, _ *warren.Broker, q *warren.Queue) {
		assert.Equal(t, 3, must(q.PublishBatch(t.Context(), texts("a", "b", "c"))))
		assert.Equal(t, []string{"a", "b", "c"}, takeAll(t, must(d.crash().open(t).Queue("q"))))
		d.fail(errDiskFull)
		defer d.fail(nil)
		n, err := q.PublishBatch(t.Context(), texts("d", "e"))
		assert.Zero(t, n)
		assert.ErrorIs(t, err, warren.ErrUnconfirmed)
	})
}

func TestABatchIsHandledWhenItIsFullOrHasWaited(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		q, dead := w.withDeadLetters(warren.QueueOptions{})
		start, seen := time.Now(), make(chan string, 10)
		go func() {
			_ = q.HandleBatch(t.Context(), func(_ context.Context, batch []warren.Delivery) error {
				bodies := strings.Join(bodiesOf(batch), "")
				seen <- fmt.Sprint(bodies, " ", time.Since(start))
				defer clear(batch)
				if bodies == "abc" {
					return batch[1].Reject()
				}
				return errors.Join(batch[0].Ack(), errors.New("the rest fail"))
			}, &warren.BatchOptions{Size: 3, Wait: time.Minute})
		}()
		publish(t, q, "a", "b")
		letPass(time.Second)
		publish(t, q, "c", "d", "e")
		assert.Equal(t, []string{"abc 1s", "de 1m1s"}, []string{<-seen, <-seen})
		synctest.Wait()
		assert.Equal(t, []string{"b", "e"}, takeAll(t, dead))
		assert.EqualValues(t, 3, q.Stats().Acked)
	})
}

func TestABatchThatIsStillFillingGoesBackUnmarked(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		q := w.queue("q")
		publish(t, q, "a", "b")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		unexpected := func(context.Context, []warren.Delivery) error { panic("called") }
		assert.ErrorIs(t, q.HandleBatch(ctx, unexpected, &warren.BatchOptions{Wait: time.Minute}), context.DeadlineExceeded)
		assert.Equal(t, []string{"a", "b"}, peekStarred(q))
		neverFull := &warren.BatchOptions{Size: 10, ConsumeOptions: warren.ConsumeOptions{Prefetch: 5}}
		assertFails(t, q.HandleBatch(t.Context(), unexpected, neverFull), warren.ErrInvalid, "Prefetch")
	})
}
