package warren_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// Each bubble starts at the same time, so the second one's clock has been set back.
func TestAClockThatIsSetBackLengthensNoDelayOrTTL(t *testing.T) {
	d := new(disk)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(27 * 365 * 24 * time.Hour)
		b := d.open(t)
		v := must(b.VirtualHost("/"))
		require.NoError(t, v.SetPolicy(warren.Policy{Name: "ttl", Pattern: "policy", Definition: warren.Table{"message-ttl": 60_000}}))
		publishPersistent(t, must(b.DeclareQueue("policy", durable)), "")
		publishPersistent(t, must(b.DeclareQueue("argument", &warren.QueueOptions{Durable: true, Args: warren.Table{"x-message-ttl": 60_000}})), "")
		require.NoError(t, must(b.DeclareQueue("own", durable)).Publish(t.Context(), warren.Message{DeliveryMode: warren.Persistent, Expiration: time.Minute}))
		x := must(b.DeclareExchange("later", warren.Fanout, &warren.ExchangeOptions{Durable: true, Delayed: true}))
		must(must(b.DeclareQueue("delayed", durable)).Bind(x, "", nil))
		for _, body := range []string{"first", "second"} {
			require.NoError(t, x.Publish(t.Context(), "", warren.Message{Body: []byte(body), Delay: time.Minute}))
		}
		// The messages keep the TTL that they entered with.
		require.NoError(t, v.SetPolicy(warren.Policy{Name: "ttl", Pattern: "policy", Definition: warren.Table{"message-ttl": 1000}}))
	})
	synctest.Test(t, func(t *testing.T) {
		b := d.crash().open(t)
		ready := func() (counts []int) {
			for _, name := range []string{"policy", "argument", "own", "delayed"} {
				counts = append(counts, must(b.Queue(name)).Stats().Ready)
			}
			return counts
		}
		letPass(59 * time.Second)
		assert.Equal(t, []int{1, 1, 1, 0}, ready())
		letPass(time.Second)
		assert.Equal(t, []int{0, 0, 0, 2}, ready())
		assert.Equal(t, []string{"first", "second"}, waitingIn(b, "delayed"))
	})
}
