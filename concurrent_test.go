package warren_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestUnderLoadEveryAcceptedMessageEndsExactlyOnce(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			s := startStorm(t, seed)
			time.Sleep(120 * time.Millisecond)
			s.stop()
			time.Sleep(time.Minute) // for delays and TTLs
			synctest.Wait()
			require.NoError(t, s.broker.CheckInvariants())

			ends, totals := s.ends(), s.broker.Totals()
			for _, q := range s.host.Queues() {
				for _, d := range must(q.Peek(warren.Unlimited)) {
					ends[d.BodyString()]++
				}
			}
			for body, copies := range s.sent {
				require.Equal(t, copies, ends[body], "ends of %s", body)
			}
			assert.Equal(t, len(s.sent), len(ends), "only what was accepted has an end")
			assert.EqualValues(t, len(s.acked), totals.Acked)
			assert.Zero(t, totals.Unacked)
			assert.NotZero(t, totals.Acked)
			assert.NotZero(t, totals.DeadLettered)
			assert.NotZero(t, totals.Redelivered)

			require.NoError(t, s.broker.Close())
			s.checkNothingRemains()
		})
	}
}

func TestCloseRacingWithEverythingLeavesNothing(t *testing.T) {
	for seed := range uint64(24) {
		synctest.Test(t, func(t *testing.T) {
			s := startStorm(t, seed)
			time.Sleep(time.Duration(seed) * time.Millisecond)
			require.NoError(t, s.broker.Close())
			s.clients.Wait() // with their context still alive
			s.stop()
			synctest.Wait()
			for body, ends := range s.ends() {
				require.LessOrEqual(t, ends, s.sent[body], "ends of %s", body)
			}
			s.checkNothingRemains()
		})
	}
}

func TestQueuesThatDeadLetterIntoEachOtherUnderLoadDoNotDeadlock(t *testing.T) {
	const publishers, each, limit = 4, 500, 3
	b := newBroker(t)
	var queues []*warren.Queue
	for name, other := range map[string]string{"left": "right", "right": "left"} {
		queues = append(queues, must(b.DeclareQueue(name, &warren.QueueOptions{
			MaxLength: limit, DeadLetterRoutingKey: other, Args: warren.Table{"x-dead-letter-exchange": ""},
		})))
	}
	var clients sync.WaitGroup
	for i := range publishers {
		clients.Go(func() {
			q := queues[i%2]
			for n := range each {
				assert.NoError(t, q.Publish(t.Context(), text("message")))
				if n%3 != 0 {
					continue
				}
				if d, ok, _ := q.Get(); ok {
					assert.NoError(t, d.Reject())
				}
			}
		})
	}
	clients.Wait()

	totals := b.Totals()
	assert.LessOrEqual(t, totals.Ready, 2*limit)
	assert.Equal(t, map[warren.Reason]uint64{warren.ReasonCycle: uint64(publishers*each - totals.Ready)}, totals.Discards)
}

func TestPublishersKeepTheirOrderWhileTheConsumerComesAndGoes(t *testing.T) {
	const publishers, each = 3, 1500
	for name, options := range map[string]warren.ConsumeOptions{
		"prefetch": {Prefetch: 7}, "unlimited": {Prefetch: warren.Unlimited}, "auto-ack": {AutoAck: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := must(openBroker(t, warren.Options{MemoryLimit: 100 << 10}).DeclareQueue("q", nil))
				var clients sync.WaitGroup
				for i := range publishers {
					clients.Go(func() {
						for n := range each {
							m := warren.Message{Priority: uint8(i), Body: fmt.Append(nil, n)}
							assert.NoError(t, q.Publish(context.Background(), m))
						}
					})
				}
				var next [publishers]int
				for left := publishers * each; left > 0; {
					c := must(q.Consume(t.Context(), &options))
					for n := min(left, 1+left%400); n > 0; n, left = n-1, left-1 {
						d := <-c.Deliveries()
						publisher := d.Message().Priority
						require.Equal(t, fmt.Sprint(next[publisher]), d.BodyString())
						require.False(t, d.Redelivered())
						if next[publisher]++; !options.AutoAck {
							require.NoError(t, d.Ack())
						}
					}
					require.NoError(t, c.Close())
				}
				clients.Wait()
				assert.Zero(t, q.Stats().Bytes)
			})
		})
	}
}
