package warren_test

import (
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/store"
)

func forClassicAndQuorum(t *testing.T, test func(t *testing.T, d *disk, b *warren.Broker, o *warren.QueueOptions)) {
	for _, kind := range []warren.QueueType{warren.Classic, warren.Quorum} {
		synctest.Test(t, func(t *testing.T) {
			d := new(disk)
			test(t, d, d.openSmall(t), &warren.QueueOptions{Durable: true, Type: kind})
		})
	}
}

func TestRequeuedMessagesOfManyQueuesDoNotBlockPublishers(t *testing.T) {
	forClassicAndQuorum(t, func(t *testing.T, d *disk, b *warren.Broker, o *warren.QueueOptions) {
		const queues = 20
		for i := range queues {
			q := must(b.DeclareQueue(strconv.Itoa(i), o))
			require.NoError(t, q.Publish(t.Context(), warren.Message{Body: make([]byte, pagingLimit/4)}))
			require.NoError(t, get(t, q).Nack())
		}
		letPass(time.Second)
		recovered := d.crash().openSmall(t)
		assert.Less(t, recovered.Totals().Memory, int64(pagingLimit))
		for _, b := range []*warren.Broker{b, recovered} {
			for i := range queues {
				require.NoError(t, get(t, must(b.Queue(strconv.Itoa(i)))).Nack())
				synctest.Wait()
			}
			assert.Less(t, b.Totals().Memory, int64(2*pagingLimit))
			for i := range queues {
				d := get(t, must(b.Queue(strconv.Itoa(i))))
				require.True(t, d.Redelivered())
				require.NoError(t, d.Ack())
			}
		}
	})
}

func TestARequeueMakesRoomForAPublisherWhoWaits(t *testing.T) {
	forClassicAndQuorum(t, func(t *testing.T, _ *disk, b *warren.Broker, o *warren.QueueOptions) {
		q, large := must(b.DeclareQueue("q", o)), warren.Message{Body: make([]byte, pagingLimit/2)}
		require.NoError(t, q.Publish(t.Context(), large))
		held := get(t, q)
		time.AfterFunc(time.Second, func() { assert.NoError(t, held.Nack()) })
		assert.NoError(t, q.Publish(t.Context(), large))
	})
}

func TestRequeuedMessagesOnTheDiskKeepTheirOrderAndAPurgeSparesThoseBetween(t *testing.T) {
	forClassicAndQuorum(t, func(t *testing.T, d *disk, b *warren.Broker, o *warren.QueueOptions) {
		const taken = 90
		q, plain := must(b.DeclareQueue("q", o)), openBroker(t, warren.Options{})
		for _, q := range []*warren.Queue{q, must(plain.DeclareQueue("q", o))} {
			publishPadded(t, q, 0, 2*taken)
			var held []warren.Delivery
			for range taken {
				held = append(held, get(t, q))
			}
			for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(taken) {
				if i%30 != 5 {
					require.NoError(t, held[i].Nack())
				}
			}
		}
		pageOutAll := func() {
			require.ErrorIs(t, q.Publish(t.Context(), warren.Message{Body: make([]byte, 2*pagingLimit)}), warren.ErrMemoryLimit)
			require.Less(t, q.Stats().Bytes, int64(taken*len(padded(0))/2))
		}
		pageOutAll()
		require.Equal(t, waitingNumbers(plain, "q"), waitingNumbers(b, "q"))
		for range 20 {
			want, got := get(t, must(plain.Queue("q"))), get(t, q)
			require.Equal(t, []any{numberIn(want), true, want.Headers()}, []any{numberIn(got), got.Redelivered(), got.Headers()})
			require.NoError(t, got.Ack())
		}
		pageOutAll()
		must(q.Purge())
		assert.Equal(t, []int{5, 35, 65}, waitingNumbers(d.crash().open(t), "q"))
		assert.Empty(t, d.records(store.Returns))
	})
}

// busyDisk runs a function before its next read.
type busyDisk struct {
	disk
	beforeRead atomic.Pointer[func()]
}

func (d *busyDisk) Read(lane store.Lane, first, last uint64, visit func(uint64, []byte, string) error) error {
	if f := d.beforeRead.Swap(nil); f != nil {
		(*f)()
	}
	return d.disk.Read(lane, first, last, visit)
}

func TestPeekLeavesOutARequeuedMessageThatGoesWhileItReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := new(busyDisk)
		q := must(openBroker(t, warren.Options{Store: d, MemoryLimit: pagingLimit}).DeclareQueue("q", durable))
		publishPadded(t, q, 0, 1)
		require.NoError(t, get(t, q).Nack())
		require.ErrorIs(t, q.Publish(t.Context(), warren.Message{Body: make([]byte, 2*pagingLimit)}), warren.ErrMemoryLimit)
		require.True(t, must(q.Peek(1))[0].Redelivered())

		purge := func() { must(q.Purge()) }
		d.beforeRead.Store(&purge)
		peeked, err := q.Peek(1)
		require.NoError(t, err)
		assert.Empty(t, peeked)
	})
}
