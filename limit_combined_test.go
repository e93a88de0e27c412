package warren_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func limitedBroker(t *testing.T, limit int) *warren.Broker {
	return openBroker(t, warren.Options{MemoryLimit: limit, PublishTimeout: time.Millisecond})
}

func forwardingTo(queue string, more warren.Table) *warren.QueueOptions {
	args := warren.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
	maps.Copy(args, more)
	return &warren.QueueOptions{Args: args}
}

// keepHandling runs until the test ends.
func keepHandling(ctx context.Context, q *warren.Queue, handler func(context.Context, warren.Delivery) error) {
	_ = q.Handle(ctx, handler, nil)
}

var tiny = text("0123456789abcdef")

func TestTwoDelayStagesAtTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := limitedBroker(t, 1<<20)
		one := must(b.DeclareQueue("one", forwardingTo("two", warren.Table{"x-message-ttl": 1000})))
		two := must(b.DeclareQueue("two", forwardingTo("work", warren.Table{"x-message-ttl": 1000})))
		work := must(b.DeclareQueue("work", nil))
		var got atomic.Int64
		go keepHandling(t.Context(), work, func(context.Context, warren.Delivery) error { got.Add(1); return nil })
		n := 0
		for one.Publish(t.Context(), warren.Message{Body: []byte("0123456789abcdef")}) == nil {
			n++
			time.Sleep(10 * time.Microsecond)
		}
		time.Sleep(time.Hour)
		require.EqualValues(t, n, got.Load(), "one %+v\ntwo %+v\nmemory %d", one.Stats(), two.Stats(), b.Totals().Memory)
	})
}

func TestRetryLoopAtTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := limitedBroker(t, 1<<20)
		work := must(b.DeclareQueue("work", forwardingTo("retry", nil)))
		retry := must(b.DeclareQueue("retry", forwardingTo("work", warren.Table{"x-message-ttl": 1000})))
		n := fillUp(t, work, tiny)
		var got atomic.Int64
		go keepHandling(t.Context(), work, func(_ context.Context, d warren.Delivery) error {
			time.Sleep(10 * time.Microsecond)
			if d.Deaths() == nil {
				return d.Reject()
			}
			got.Add(1)
			return nil
		})
		time.Sleep(time.Hour)
		require.EqualValues(t, n, got.Load(), "work %+v\nretry %+v\nmemory %d", work.Stats(), retry.Stats(), b.Totals().Memory)
	})
}

func TestDelayQueueThatExpiresWhileItsLettersWaitForMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := limitedBroker(t, 1<<20)
		delay := must(b.DeclareQueue("delay", forwardingTo("work", warren.Table{"x-message-ttl": 1000, "x-expires": 10000})))
		work := must(b.DeclareQueue("work", nil))
		n := fillUp(t, delay, tiny)
		time.Sleep(time.Minute)
		var got atomic.Int64
		go keepHandling(t.Context(), work, func(context.Context, warren.Delivery) error { got.Add(1); return nil })
		time.Sleep(time.Hour)
		require.EqualValues(t, n, got.Load())
	})
}

func TestAStoreOpensWithALetterWhosePolicyIsGone(t *testing.T) {
	d := new(disk)
	b := d.open(t)
	v := must(b.VirtualHost("/"))
	require.NoError(t, v.SetPolicy(warren.Policy{Name: "p", Pattern: "^q$", Definition: warren.Table{
		"dead-letter-exchange": "missing", "dead-letter-strategy": "at-least-once", "overflow": "reject-publish",
	}}))
	q := must(b.DeclareQueue("q", &warren.QueueOptions{Durable: true, Type: warren.Quorum}))
	publish(t, q, "m")
	require.NoError(t, errors.Join(get(t, q).Reject(), v.DeletePolicy("p"), b.Close()))
	for cut := range len(d.log) {
		require.NotPanics(t, func() { reopen(&disk{log: slices.Clone(d.log[:cut])}) })
	}
}

func TestDelayedMessagesBehindAutoAckReadersThatPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := limitedBroker(t, 1<<20)
		x := must(b.DeclareExchange("x", warren.Fanout, &warren.ExchangeOptions{Delayed: true}))
		var got atomic.Int64
		for i := range 20 {
			q := must(b.DeclareQueue(fmt.Sprint(i), nil))
			must(q.Bind(x, "", nil))
			c := must(q.Consume(t.Context(), &warren.ConsumeOptions{AutoAck: true}))
			go func() {
				time.Sleep(10 * time.Second)
				for range c.Deliveries() {
					got.Add(1)
				}
			}()
		}
		for range 500 {
			require.NoError(t, x.Publish(t.Context(), "", warren.Message{Body: make([]byte, 400), Delay: time.Second}))
		}
		time.Sleep(time.Hour)
		require.EqualValues(t, 20*500, got.Load())
	})
}

func TestSingleActiveHandlerStopsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := limitedBroker(t, 0)
		q := must(b.DeclareQueue("q", &warren.QueueOptions{SingleActiveConsumer: true}))
		order := make(chan int, 1000)
		handler := func(_ context.Context, d warren.Delivery) error {
			order <- must(strconv.Atoi(d.BodyString()))
			time.Sleep(time.Second)
			return nil
		}
		first, stop := context.WithCancel(t.Context())
		go keepHandling(first, q, handler)
		synctest.Wait()
		go keepHandling(t.Context(), q, handler)
		synctest.Wait()
		for i := range 600 {
			require.NoError(t, q.Publish(t.Context(), warren.Message{Body: []byte(strconv.Itoa(i))}))
		}
		time.Sleep(2500 * time.Millisecond)
		stop()
		time.Sleep(time.Hour)
		for i := range 600 {
			require.Equal(t, i, <-order)
		}
	})
}

func TestFewFailedMessagesDoNotFillTheBroker(t *testing.T) {
	for _, kind := range []string{"kept by Handle", "at-least-once"} {
		t.Run(kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := limitedBroker(t, 0)
				o := &warren.QueueOptions{Args: warren.Table{"x-dead-letter-exchange": "missing"}}
				if kind == "at-least-once" {
					o.Type, o.Durable, o.Overflow, o.DeadLetterStrategy = warren.Quorum, true, warren.RejectPublish, warren.AtLeastOnce
				}
				q := must(b.DeclareQueue("q", o))
				n := 0
				go keepHandling(t.Context(), q, func(context.Context, warren.Delivery) error {
					if n++; n%500 == 0 {
						return fmt.Errorf("bad")
					}
					return nil
				})
				for range 20_000 {
					require.NoError(t, q.Publish(t.Context(), warren.Message{Body: make([]byte, 16)}))
				}
				synctest.Wait()
				require.Less(t, b.Totals().Memory, int64(40*2000), "for 40 messages of 16 bytes")
			})
		})
	}
}

func TestTheSlotsOfABurstGoBackThoughOneIsInUse(t *testing.T) {
	w := newBudgetWorkbench(t)
	q := w.queue("q")
	before := liveHeapBytes()
	w.fill(q, 50_000)
	c := w.consume(q, warren.Unlimited)
	for range 50_000 - 1 {
		require.NoError(t, (<-c.Deliveries()).Ack())
	}
	assert.Less(t, liveHeapBytes()-before, 200<<10)
	last := <-c.Deliveries()
	w.fill(q, 50_000)
	require.NoError(t, last.Ack())
	require.NoError(t, c.Close())
	assert.Equal(t, 50_000, q.Stats().Ready)
}

func TestLettersAreNotSentTwiceWhenTheStrategyChanges(t *testing.T) {
	b := limitedBroker(t, 0)
	v := must(b.VirtualHost("/"))
	x := must(b.DeclareExchange("dlx", warren.Fanout, nil))
	ok, full := must(b.DeclareQueue("ok", nil)), must(b.DeclareQueue("full", &warren.QueueOptions{Args: warren.Table{"x-max-length": 0, "x-overflow": "reject-publish"}}))
	must(ok.Bind(x, "", nil))
	must(full.Bind(x, "", nil))
	require.NoError(t, v.SetPolicy(warren.Policy{Name: "p", Pattern: "^q$", Definition: warren.Table{"dead-letter-strategy": "at-least-once", "overflow": "reject-publish"}}))
	q := must(b.DeclareQueue("q", &warren.QueueOptions{Durable: true, Type: warren.Quorum, Args: warren.Table{"x-dead-letter-exchange": "dlx"}}))
	require.NoError(t, q.Publish(t.Context(), warren.Message{}))
	require.NoError(t, must(q.Next(t.Context())).Reject())
	require.NoError(t, v.DeletePolicy("p"))
	require.Equal(t, 1, ok.Stats().Ready)
}

func TestGetOkCountsTheOpenTail(t *testing.T) {
	b := limitedBroker(t, 0)
	q := must(b.DeclareQueue("q", nil))
	for range 100 {
		require.NoError(t, q.Publish(t.Context(), warren.Message{}))
	}
	_, left, _, err := must(must(b.Connect(nil)).Channel(nil)).Get("q", true)
	require.NoError(t, err)
	require.Equal(t, 99, left)
}

func TestFanOutAtTheLimitWithMixedSizes(t *testing.T) {
	const limit = 1 << 20
	b := limitedBroker(t, limit)
	x := must(b.Exchange("amq.fanout"))
	var queues []*warren.Queue
	for i := range 3 {
		queues = append(queues, must(b.DeclareQueue(fmt.Sprint(i), nil)))
		must(queues[i].Bind(x, "", nil))
	}
	for range 27 { // so that each queue has just begun a large segment
		require.NoError(t, x.Publish(t.Context(), "", warren.Message{Body: make([]byte, 450)}))
	}
	filler := must(b.DeclareQueue("filler", nil))
	for filler.Publish(t.Context(), warren.Message{Body: make([]byte, 9000)}) == nil {
	}
	for x.Publish(t.Context(), "", warren.Message{}) == nil {
	}
	require.LessOrEqual(t, b.Totals().Memory, int64(limit))
}

func TestAcksDuringCloseAreKept(t *testing.T) {
	const n = 5000
	d := new(disk)
	b := d.open(t)
	q := must(b.DeclareQueue("q", &warren.QueueOptions{Durable: true}))
	must(q.PublishBatch(t.Context(), make([]warren.Message, n)))
	acked, done, started := 0, make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for d, ok, _ := q.Get(); ok; d, ok, _ = q.Get() {
			if d.Ack() == nil {
				if acked++; acked == 1000 {
					close(started)
				}
			}
		}
	}()
	<-started
	require.NoError(t, b.Close())
	<-done
	b = d.open(t)
	require.Equal(t, n-acked, must(b.Queue("q")).Stats().Ready)
}

func TestCloseDuringDeadLetteringDuplicatesNothing(t *testing.T) {
	const n = 3000
	d := new(disk)
	b := d.open(t)
	o := forwardingTo("dead", nil)
	o.Durable = true
	q, dead := must(b.DeclareQueue("q", o)), must(b.DeclareQueue("dead", durable))
	must(q.PublishBatch(t.Context(), make([]warren.Message, n)))
	trimmed := make(chan error)
	go func() {
		trimmed <- must(b.VirtualHost("/")).SetPolicy(warren.Policy{Name: "p", Pattern: "^q$", Definition: warren.Table{"max-length": 0}})
	}()
	for dead.Stats().Ready < 100 {
		runtime.Gosched()
	}
	require.NoError(t, b.Close())
	<-trimmed // with an error, if the broker closed first
	require.Equal(t, n, d.open(t).Totals().Ready)
}

func TestRestartRevokesAGetFromAnAutoDeleteQueue(t *testing.T) {
	b := limitedBroker(t, 0)
	q := must(b.DeclareQueue("q", &warren.QueueOptions{AutoDelete: true}))
	require.NoError(t, q.Publish(t.Context(), warren.Message{}))
	d := must(q.Next(t.Context()))
	must(must(must(b.Connect(nil)).Channel(nil)).Consume("q", nil))
	require.NoError(t, b.Restart())
	require.ErrorIs(t, d.Ack(), warren.ErrAlreadySettled)
}

func TestShortRouteAgreesWithTheWalk(t *testing.T) {
	for _, kind := range []warren.ExchangeType{warren.Fanout, warren.Direct} {
		b := limitedBroker(t, 0)
		x := must(b.DeclareExchange("x", kind, &warren.ExchangeOptions{Args: warren.Table{"alternate-exchange": "amq.fanout"}}))
		q, rest := must(b.DeclareQueue("q", nil)), must(b.DeclareQueue("rest", nil))
		must(rest.Bind(must(b.Exchange("amq.fanout")), "", nil))
		one, two := must(q.Bind(x, "k", nil)), must(q.Bind(x, "k", warren.Table{"a": 1}))
		for i, change := range []func() error{one.Unbind, two.Unbind, func() error { return nil }} {
			must(x.PublishBatch(t.Context(), "k", make([]warren.Message, 20)))
			require.Equal(t, [][2]int{{20, 0}, {40, 0}, {40, 20}}[i], [2]int{q.Stats().Ready, rest.Stats().Ready})
			require.NoError(t, change())
		}
	}
}
