package warren_test

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// behind returns a queue whose consumer holds message 0, with 1 to 99 waiting.
func behind(w workbench) (*warren.Queue, *warren.Consumer) {
	q := w.queue("q")
	c := w.consume(q, 1)
	w.fill(q, 100)
	return q, c
}

func TestAllThatLooksAtAQueueSeesItsWholeBacklog(t *testing.T) {
	for name, count := range map[string]func(workbench, *warren.Queue) int{
		"Stats":  func(_ workbench, q *warren.Queue) int { return q.Stats().Ready },
		"Info":   func(_ workbench, q *warren.Queue) int { return q.Info().Ready },
		"Totals": func(w workbench, _ *warren.Queue) int { return int(w.Totals().Published) - 1 },
		"Peek":   func(_ workbench, q *warren.Queue) int { return len(must(q.Peek(1000))) },
		"Purge":  func(_ workbench, q *warren.Queue) int { return must(q.Purge()) },
		"Delete": func(_ workbench, q *warren.Queue) int { return must(q.Delete(nil)) },
		"a restart": func(w workbench, _ *warren.Queue) int {
			_ = w.Restart()
			return int(w.discards()[warren.ReasonRestart]) - 1
		},
		"a new limit": func(w workbench, _ *warren.Queue) int {
			_ = must(w.VirtualHost("/")).SetPolicy(warren.Policy{Name: "p", Definition: warren.Table{"max-length": 0}})
			return int(w.discards()[warren.ReasonMaxLength])
		},
	} {
		w := newWorkbench(t)
		q, _ := behind(w)
		assert.Equal(t, 99, count(w, q), name)
	}
}

func TestAMessageKeepsItsPlaceAndItsTTLBehindABacklog(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		q, c := behind(w)
		require.NoError(t, q.Publish(t.Context(), warren.Message{Body: []byte("expires"), Expiration: time.Second}))
		publish(t, q, "100")
		letPass(time.Second)
		for i := range 101 {
			require.NoError(t, (<-c.Deliveries()).Nack())
			d := <-c.Deliveries()
			require.Equal(t, strconv.Itoa(i), d.BodyString())
			require.NoError(t, d.Ack())
		}
		assert.EqualValues(t, 1, w.discards()[warren.ReasonExpired])
	})
}

func TestTheMemoryLimitHoldsBehindASlowConsumer(t *testing.T) {
	inVirtualTime(t, warren.Options{MemoryLimit: 1 << 20}, func(t *testing.T, w workbench) {
		q, _ := behind(w)
		for q.Publish(t.Context(), text("x")) == nil {
		}
		assert.InDelta(t, 1<<20-100, q.Stats().Bytes, 100)
	})
}

func TestNoMessageIsStrandedAsAConsumerFallsBehindAndCatchesUp(t *testing.T) {
	const publishers, bursts, burst = 3, 300, 40
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		q := w.queue("q")
		c := w.consume(q, 4)
		var next [publishers]int
		for round := range bursts {
			var running sync.WaitGroup
			for p := range uint8(publishers) {
				running.Go(func() {
					for i := range burst {
						assert.NoError(t, q.Publish(t.Context(), warren.Message{Priority: p, Body: strconv.AppendInt(nil, int64(round*burst+i), 10)}))
					}
				})
			}
			for range publishers * burst {
				d := <-c.Deliveries()
				p := d.Message().Priority
				require.Equal(t, strconv.Itoa(next[p]), d.BodyString())
				require.NoError(t, d.Ack())
				next[p]++
			}
			running.Wait()
		}
	})
}
