package boltstore_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// Consumers start late, and then race the publisher, while files are copied and removed.
func TestQueuesOfEveryTypePageSideBySide(t *testing.T) {
	const count = 2000
	b := must(openOn(t.TempDir(), smallFiles))
	defer b.Close()
	x, behind := must(b.Exchange("amq.fanout")), make(chan struct{})
	dead := must(b.DeclareQueue("dead", durable))
	var users sync.WaitGroup
	for name, o := range map[string]warren.QueueOptions{
		"classic": {DeadLetterRoutingKey: "dead", Args: warren.Table{"x-dead-letter-exchange": ""}},
		"ranked":  {MaxPriority: 3}, "quorum": {Type: warren.Quorum, DeliveryLimit: warren.Unlimited}, "stream": {Type: warren.Stream},
	} {
		o.Durable = true
		q := must(b.DeclareQueue(name, &o))
		must(q.Bind(x, "", nil))
		users.Go(func() {
			<-behind
			options := warren.ConsumeOptions{Prefetch: 20}
			if name == "stream" {
				options.Start = warren.FromFirst()
			}
			c := must(q.Consume(t.Context(), &options))
			defer c.Close()
			for seen := map[int]bool{}; len(seen) < count; {
				d := <-c.Deliveries()
				n, settle := number(d.BodyString()), d.Ack
				switch {
				case name == "classic" || name == "stream":
					assert.Len(t, seen, n, name)
					settle = d.Reject
				case n%7 == 0 && !d.Redelivered():
					assert.NoError(t, d.Nack())
					continue
				}
				assert.False(t, seen[n], "%s repeats %d", name, n)
				seen[n] = true
				assert.NoError(t, settle())
			}
		})
	}
	batch := make([]warren.Message, 50)
	for n := 0; n < count; n += len(batch) {
		if n == count/2 {
			close(behind)
		}
		for i := range batch {
			batch[i] = persistent(fmt.Sprintf("%0*d", (n+i)%900, n+i))
			batch[i].Priority = uint8(i % 7)
		}
		must(x.PublishBatch(t.Context(), "", batch))
		must(dead.Peek(3))
	}
	users.Wait()
	settled := func() bool { return b.Totals().DeadLetters == 0 } // the last may wait for others to leave memory
	require.Eventually(t, settled, time.Minute, time.Millisecond)
	letters := numbers(b, "dead")
	require.Len(t, letters, count)
	assert.IsIncreasing(t, letters)
}
