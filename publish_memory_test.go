package warren_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestAtTheMemoryLimitAPublishWaitsForRoomItsContextOrTheTimeout(t *testing.T) {
	inVirtualTime(t, warren.Options{MemoryLimit: 10_000}, func(t *testing.T, w workbench) {
		hog, q := w.queue("hog"), w.queue("q")
		large := warren.Message{Headers: warren.Table{"headers count too": make([]byte, 6000)}}
		require.NoError(t, hog.Publish(t.Context(), large))
		start := time.Now()

		assertFails(t, q.Publish(t.Context(), large), warren.ErrMemoryLimit, "'hog'", "10000")
		assert.Equal(t, 5*time.Second, time.Since(start))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := q.Publish(ctx, large)
		assert.ErrorIs(t, err, warren.ErrMemoryLimit)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, q.Stats().Enqueued)

		held := get(t, hog)
		time.AfterFunc(time.Second, func() { assert.NoError(t, held.Ack()) })
		assert.NoError(t, q.Publish(t.Context(), large))
		assert.Equal(t, 7*time.Second, time.Since(start))
	})
}

func TestAnEmptyBrokerTakesAnyMessageAndDeadLetteringNeverWaits(t *testing.T) {
	assert.Equal(t, 512<<20, newBroker(t).Options().MemoryLimit)
	inVirtualTime(t, warren.Options{MemoryLimit: 100}, func(t *testing.T, w workbench) {
		work, dead := w.withDeadLetters(warren.QueueOptions{})
		start := time.Now()
		for _, size := range []int{500, 1 << 20, 0} {
			publish(t, work, strings.Repeat("x", size))
			require.NoError(t, get(t, work).Reject())
			assert.Len(t, takeAll(t, dead), 1)
		}
		assert.Zero(t, time.Since(start))
	})
}

func TestAFullBrokerDoesNotDeadlockWithAHandlerThatPublishesBeforeItAcks(t *testing.T) {
	inVirtualTime(t, warren.Options{MemoryLimit: 20_000}, func(t *testing.T, w workbench) {
		in, out, m := w.queue("in"), w.queue("out"), warren.Message{Body: make([]byte, 500)}
		for in.Publish(t.Context(), m) == nil {
			require.LessOrEqual(t, in.Stats().Bytes, int64(20_000))
		}
		go func() {
			_ = in.Handle(t.Context(), func(ctx context.Context, _ warren.Delivery) error { return out.Publish(ctx, m) }, nil)
		}()
		synctest.Wait()
		require.NoError(t, w.Drain(t.Context()))
		rejected := w.discards()[warren.ReasonRejected]
		assert.LessOrEqual(t, rejected, uint64(1), "the first makes room for all the others")
		assert.Equal(t, in.Stats().Enqueued-rejected, out.Stats().Enqueued)
	})
}

// fillUp publishes until there is no room, and returns how many went in.
func fillUp(t *testing.T, q *warren.Queue, m warren.Message) (count int) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for q.Publish(ended, m) == nil {
		count++
	}
	return count
}

func TestAPublishThatHasWaitedGoesWhereTheBindingsLeadNow(t *testing.T) {
	for name, send := range map[string]func(workbench, *warren.Exchange, warren.Message) error{
		"handle": func(w workbench, x *warren.Exchange, m warren.Message) error { return x.Publish(w.t.Context(), "", m) },
		"channel": func(w workbench, _ *warren.Exchange, m warren.Message) error {
			return failureOf(trustedChannel(w.Broker).Publish(w.t.Context(), "x", "", m))
		},
		"transaction": func(w workbench, _ *warren.Exchange, m warren.Message) error {
			ch := trustedChannel(w.Broker)
			return errors.Join(ch.Transact(), failureOf(ch.Publish(w.t.Context(), "x", "", m)), ch.Commit(w.t.Context()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, warren.Options{MemoryLimit: 100_000}, func(t *testing.T, w workbench) {
				x, m := w.exchange("x", warren.Fanout), warren.Message{Body: make([]byte, 5000)}
				full, result := w.bound("full", x, ""), make(chan error)
				fillUp(t, full, m)
				go func() { result <- send(w, x, m) }()
				synctest.Wait()
				fresh := w.bound("fresh", x, "")
				must(full.Delete(nil))
				require.NoError(t, <-result)
				assert.Equal(t, 1, fresh.Stats().Ready)
			})
		})
	}
}

func TestNoPublishIsLostWhileOneQueueTakesAnothersPlace(t *testing.T) {
	w := newWorkbench(t)
	x, done := w.exchange("x", warren.Fanout), make(chan struct{})
	q := w.bound("", x, "")
	go func() {
		defer close(done)
		for range 2000 {
			next := w.bound("", x, "")
			must(q.Delete(nil))
			q = next
		}
	}()
	for {
		select {
		case <-done:
			return
		default:
			require.NoError(t, x.Publish(t.Context(), "", text("m")))
		}
	}
}

func TestALargePublishGetsItsTurnBesideSmallOnes(t *testing.T) {
	inVirtualTime(t, warren.Options{MemoryLimit: 2 << 20}, func(t *testing.T, w workbench) {
		q, small := w.queue("q"), warren.Message{Body: make([]byte, 16<<10)}
		fillUp(t, q, small)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			for q.Publish(ctx, small) == nil && ctx.Err() == nil {
			}
		}()
		result := make(chan error, 1)
		go func() { result <- q.Publish(ctx, warren.Message{Body: make([]byte, 1<<20)}) }()
		for len(result) == 0 {
			letPass(10 * time.Millisecond)
			require.NoError(t, get(t, q).Ack())
		}
		assert.NoError(t, <-result)
	})
}

func TestAMessageLargerThanTheLimitHoldsUpNobody(t *testing.T) {
	inVirtualTime(t, warren.Options{MemoryLimit: 10_000}, func(t *testing.T, w workbench) {
		q, result := w.queue("q"), make(chan error)
		publish(t, q, "first")
		go func() { result <- q.Publish(t.Context(), warren.Message{Body: make([]byte, 20_000)}) }()
		synctest.Wait()
		publish(t, q, "second")
		require.NoError(t, errors.Join(get(t, q).Ack(), get(t, q).Ack(), <-result))
	})
}

func TestTransactionsThatCouldNeverFitAreRefused(t *testing.T) {
	inVirtualTime(t, warren.Options{MemoryLimit: 100_000, PublishTimeout: time.Hour}, func(t *testing.T, w workbench) {
		q, start, committed := w.queue("q"), time.Now(), make(chan bool)
		for range 2 {
			go func() {
				ch := trustedChannel(w.Broker)
				err := ch.Transact()
				for i := 0; err == nil && i < 30; i++ { // either fits alone
					_, err = ch.Publish(t.Context(), "", "q", warren.Message{Body: make([]byte, 1000)})
					time.Sleep(time.Millisecond)
				}
				if err != nil {
					assertFails(t, err, warren.ErrMemoryLimit, "commit more often")
					assert.NoError(t, ch.Close())
				}
				committed <- err == nil && ch.Commit(t.Context()) == nil
			}()
		}
		assert.NotEqual(t, <-committed, <-committed)
		assert.Equal(t, 30, q.Stats().Ready)
		assert.Less(t, time.Since(start), time.Second)
	})
}

func TestWhatLaterMakesManyCopiesStaysNearTheLimit(t *testing.T) {
	const limit, queues = 1 << 20, 100
	for name, send := range map[string]func(*testing.T, workbench) (count int){
		"transaction": func(t *testing.T, w workbench) (count int) {
			ch := trustedChannel(w.Broker)
			require.NoError(t, ch.Transact())
			for ; failureOf(ch.Publish(t.Context(), "wide", "", text("m"))) == nil; count++ {
			}
			require.NoError(t, ch.Commit(t.Context()))
			return count
		},
		"dead letters": func(t *testing.T, w workbench) int {
			q := must(w.DeclareQueue("q", &warren.QueueOptions{MessageTTL: time.Minute, DeadLetterExchange: "wide"}))
			w.fill(q, 1000)
			return 1000
		},
		"delay": func(t *testing.T, w workbench) int {
			x := must(w.DeclareExchange("later", warren.Fanout, &warren.ExchangeOptions{Delayed: true}))
			must(must(w.Exchange("wide")).Bind(x, "", nil))
			for range 1000 {
				require.NoError(t, x.Publish(t.Context(), "", warren.Message{Delay: time.Minute}))
			}
			return 1000
		},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, warren.Options{MemoryLimit: limit}, func(t *testing.T, w workbench) {
				wide := w.exchange("wide", warren.Fanout)
				for range queues {
					w.bound("", wide, "")
				}
				sent, arrived := send(t, w), 0
				for letPass(time.Hour); w.Totals().Ready > 0; synctest.Wait() {
					require.Less(t, w.Totals().Memory, int64(2*limit))
					for _, q := range wide.Route("", nil) {
						arrived += must(q.Purge())
					}
				}
				assert.Positive(t, sent)
				assert.Equal(t, sent*queues, arrived)
				assert.Zero(t, w.Totals().Memory)
			})
		})
	}
}

func TestAStalledDiskHoldsPublishersBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := new(disk)
		b := openBroker(t, warren.Options{Store: d, MemoryLimit: 1 << 20})
		q, ch := must(b.DeclareQueue("q", durable)), trustedChannel(b)
		require.NoError(t, ch.Confirm())
		defer d.hold()()
		m, sent := warren.Message{Body: make([]byte, 64<<10), DeliveryMode: warren.Persistent}, 0
		for ; sent < 100 && failureOf(ch.Publish(t.Context(), "", "q", m)) == nil; sent++ {
			synctest.Wait() // for the first write to begin
			require.NoError(t, get(t, q).Ack())
		}
		assert.LessOrEqual(t, sent, 16)
	})
}

func TestAPublisherThatKeepsPaceAtTheLimitIsBlockedOnce(t *testing.T) {
	inVirtualTime(t, warren.Options{MemoryLimit: 200_000}, func(t *testing.T, w workbench) {
		q, m, told := w.queue("q"), warren.Message{Body: make([]byte, 4000)}, make(chan string, 1000)
		ch := must(must(w.Connect(&warren.ConnectOptions{OnBlocked: func(reason string) { told <- reason }})).Channel(nil))
		fillUp(t, q, m)
		go func() {
			for range 100 {
				must(ch.Publish(t.Context(), "", "q", m))
			}
		}()
		for range 101 {
			letPass(10 * time.Millisecond)
			require.NoError(t, get(t, q).Ack())
		}
		letPass(time.Second)
		require.Len(t, told, 2)
		assert.Equal(t, []string{"low on memory", ""}, []string{<-told, <-told})
	})
}

func TestAPublisherNoticesThatAStalledAutoAckConsumerHasRead(t *testing.T) {
	inVirtualTime(t, warren.Options{MemoryLimit: 100_000}, func(t *testing.T, w workbench) {
		q, m := w.queue("q"), warren.Message{Body: make([]byte, 4000)}
		c := must(q.Consume(t.Context(), &warren.ConsumeOptions{AutoAck: true}))
		fillUp(t, q, m)
		letPass(100 * 365 * 24 * time.Hour) // which a poll each second would never get through
		time.AfterFunc(time.Second, func() { buffered(c) })
		assert.NoError(t, w.queue("other").Publish(t.Context(), m))
	})
}
