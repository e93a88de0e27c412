package warren_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/store"
)

const pagingLimit = 128 << 10

func (d *disk) openSmall(t testing.TB) *warren.Broker {
	t.Helper()
	return openBroker(t, warren.Options{Store: d, MemoryLimit: pagingLimit, Logger: slog.New(slog.DiscardHandler)})
}

func padded(n int) string { return fmt.Sprintf("%-300d", n) }

func numberIn(d warren.Delivery) int { return must(strconv.Atoi(strings.TrimSpace(d.BodyString()))) }

func publishPadded(t *testing.T, q *warren.Queue, from, to int) {
	var batch []warren.Message
	for n := from; n < to; n++ {
		batch = append(batch, persistent(padded(n)))
	}
	require.Equal(t, len(batch), must(q.PublishBatch(t.Context(), batch)))
}

func (d *disk) readCount() (n int) {
	d.set(func() { n = d.reads })
	return n
}

// backlogLength messages take about ten times pagingLimit.
const backlogLength = 2500

// withBacklog runs a test in a bubble, on a queue "q" that is mostly on the disk.
func withBacklog(t *testing.T, o *warren.QueueOptions, test func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue)) {
	synctest.Test(t, func(t *testing.T) {
		d := new(disk)
		b := d.openSmall(t)
		q := must(b.DeclareQueue("q", o))
		publishPadded(t, q, 0, backlogLength)
		synctest.Wait()
		test(t, d, b, q)
	})
}

func consumeInOrder(t *testing.T, q *warren.Queue, o *warren.ConsumeOptions, from, to int) {
	c := must(q.Consume(t.Context(), o))
	defer c.Close()
	for n := from; n < to; n++ {
		d := <-c.Deliveries()
		require.Equal(t, n, numberIn(d))
		require.LessOrEqual(t, q.Stats().Bytes, int64(pagingLimit))
		if o == nil || !o.AutoAck {
			require.NoError(t, d.Ack())
		}
	}
}

func TestABacklogLargerThanMemoryComesBackInOrderAndOpeningReadsLittleOfIt(t *testing.T) {
	for _, o := range []*warren.ConsumeOptions{nil, {Prefetch: 1}, {Prefetch: warren.Unlimited}, {AutoAck: true}} {
		withBacklog(t, durable, func(t *testing.T, d *disk, _ *warren.Broker, q *warren.Queue) {
			image := d.crash()
			assert.False(t, must(q.Peek(backlogLength))[backlogLength/2].Redelivered())
			consumeInOrder(t, q, o, 0, backlogLength)
			letPass(time.Second)
			assert.Empty(t, d.records(store.Messages))

			q = must(image.openSmall(t).Queue("q"))
			assert.Less(t, image.readCount(), 50)
			assert.Equal(t, backlogLength, q.Stats().Ready)
			assert.True(t, must(q.Peek(backlogLength))[backlogLength/2].Redelivered())
			consumeInOrder(t, q, o, 0, backlogLength)
		})
	}
}

func TestGetsThatAreNotSettledDoNotDrawABacklogIntoMemory(t *testing.T) {
	withBacklog(t, &warren.QueueOptions{Durable: true}, func(t *testing.T, _ *disk, b *warren.Broker, q *warren.Queue) {
		var held []warren.Delivery
		d, _, err := q.Get()
		for ; err == nil && len(held) < backlogLength; d, _, err = q.Get() {
			held = append(held, d)
		}
		require.ErrorIs(t, err, warren.ErrMemoryLimit)
		assert.ErrorContains(t, err, fmt.Sprint(len(held), " unsettled"))
		assert.Less(t, b.Totals().Memory, int64(4*pagingLimit))
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = q.Next(ended)
		assert.ErrorIs(t, err, context.Canceled)

		var acking sync.WaitGroup
		defer acking.Wait()
		acking.Go(func() {
			time.Sleep(time.Second)
			for _, d := range held {
				assert.NoError(t, d.Ack())
			}
		})
		for n := len(held); n < backlogLength; n++ {
			d := must(q.Next(t.Context()))
			require.Equal(t, n, numberIn(d))
			require.NoError(t, d.Ack())
		}
	})
}

func TestAPurgeOrADeleteReadsNothing(t *testing.T) {
	for _, remove := range []func(*warren.Queue) (int, error){(*warren.Queue).Purge, func(q *warren.Queue) (int, error) { return q.Delete(nil) }} {
		withBacklog(t, durable, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
			assert.Equal(t, backlogLength, must(remove(q)))
			assert.Zero(t, d.readCount())
			assert.Empty(t, d.records(store.Messages))
			assert.EqualValues(t, backlogLength, b.Totals().Discarded)
		})
	}
}

func TestAFailedReadIsReportedAndDeletesNothing(t *testing.T) {
	withBacklog(t, durable, func(t *testing.T, d *disk, _ *warren.Broker, _ *warren.Queue) {
		var log strings.Builder
		d = d.crash()
		q := must(openBroker(t, warren.Options{Store: d, MemoryLimit: 4 << 10, Logger: slog.New(slog.NewTextHandler(&log, nil))}).Queue("q"))
		broken := errors.New("input/output error")
		d.set(func() { d.readFailure = broken })
		_, _, err := q.Get()
		assert.ErrorIs(t, err, warren.ErrStore)
		assert.ErrorIs(t, onlyError(q.Peek(1)), broken)
		c := must(q.Consume(t.Context(), nil))
		letPass(time.Minute)
		assert.Equal(t, 1, strings.Count(log.String(), "the store cannot be read"))
		assert.Len(t, d.records(store.Messages), backlogLength)

		d.set(func() { d.readFailure = nil })
		assert.Equal(t, 0, numberIn(<-c.Deliveries()))
	})
}

func TestThousandsOfQueuesMakeRoomForPublishers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := new(disk).openSmall(t)
		var queues []*warren.Queue
		for i := range 2000 {
			queues = append(queues, must(b.DeclareQueue(strconv.Itoa(i), durable)))
			publishPadded(t, queues[i], i, i+2)
		}
		for i, q := range queues {
			require.Equal(t, []string{padded(i), padded(i + 1)}, takeAll(t, q))
		}
	})
}

func TestOpeningManyQueuesWithATTLKeepsToTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := new(disk)
		b := d.openSmall(t)
		for i := range 40 {
			q := must(b.DeclareQueue(strconv.Itoa(i), &warren.QueueOptions{Durable: true, MessageTTL: time.Hour}))
			require.NoError(t, q.Publish(t.Context(), warren.Message{Body: make([]byte, pagingLimit/4)}))
		}
		b = d.crash().openSmall(t)
		synctest.Wait()
		assert.LessOrEqual(t, b.Totals().Memory, int64(pagingLimit))
		letPass(time.Hour)
		assert.Zero(t, b.Totals().Ready)
	})
}

func TestAReplayThatLeavesMostOfABacklogDoesNotFillTheMemory(t *testing.T) {
	withBacklog(t, durable, func(t *testing.T, _ *disk, _ *warren.Broker, q *warren.Queue) {
		seen := 0
		must(q.Replay(t.Context(), &warren.ReplayOptions{Select: func(d warren.Delivery) bool {
			assert.Equal(t, seen, numberIn(d))
			assert.LessOrEqual(t, q.Stats().Bytes, int64(pagingLimit))
			seen++
			return false
		}}))
		assert.Equal(t, backlogLength, seen)
		consumeInOrder(t, q, nil, 0, backlogLength)
	})
}

func TestAPurgeSparesAMessageThatPassedOneInTheHandsOfAReplay(t *testing.T) {
	withBacklog(t, durable, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		must(q.Replay(t.Context(), &warren.ReplayOptions{Select: func(d warren.Delivery) bool {
			if numberIn(d) == 0 {
				assert.Equal(t, 1, numberIn(get(t, q)))
			}
			return false
		}}))
		tooLarge := warren.Message{Body: make([]byte, 2*pagingLimit)} // which makes all leave memory that can
		require.ErrorIs(t, must(b.DeclareQueue("other", nil)).Publish(t.Context(), tooLarge), warren.ErrMemoryLimit)
		must(q.Purge())
		assert.Equal(t, []int{1}, waitingNumbers(d.crash().open(t), "q"))
	})
}

func TestAFewTransientMessagesDoNotKeepABacklogInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := must(new(disk).openSmall(t).DeclareQueue("q", durable))
		for range 150 {
			publishTransient(t, q, "transient")
			publishPadded(t, q, 0, 40)
		}
		assert.Equal(t, 150*41, q.Stats().Ready)
	})
}

func TestAReplayStopsWhenItsTargetHasFilledTheMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := new(disk).openSmall(t)
		dead := must(b.DeclareQueue("dead", durable))
		o := deadLetteringTo("dead", warren.QueueOptions{MessageTTL: time.Hour})
		o.Durable = false
		q := must(b.DeclareQueue("q", o))
		for n := range backlogLength {
			publishPadded(t, q, n, n+1)
			require.NoError(t, get(t, q).Reject())
		}
		result, err := dead.Replay(t.Context(), nil)
		assert.ErrorIs(t, err, warren.ErrMemoryLimit)
		assert.Equal(t, backlogLength-result.Replayed, dead.Stats().Ready)
	})
}

func TestAnExpiredBacklogIsDeadLetteredWithinTheLimit(t *testing.T) {
	withBacklog(t, deadLetteringTo("dead", warren.QueueOptions{MessageTTL: time.Hour}), func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Queue) {
		must(b.DeclareQueue("dead", durable))
		image := d.crash()
		letPass(2 * time.Hour)
		recovered := image.openSmall(t)
		letPass(time.Minute)
		for _, b := range []*warren.Broker{b, recovered} {
			assert.Zero(t, must(b.Queue("q")).Stats().Ready)
			consumeInOrder(t, must(b.Queue("dead")), nil, 0, backlogLength)
		}
	})
}

func TestExpiredMessagesThatNoQueueTakesDoNotBlockPublishers(t *testing.T) {
	for _, release := range []string{"4.2", "4.3"} {
		synctest.Test(t, func(t *testing.T) {
			b := openBroker(t, warren.Options{Store: new(disk), MemoryLimit: pagingLimit, Release: release, Logger: slog.New(slog.DiscardHandler)})
			q := must(b.DeclareQueue("q", deadLetteringTo("dead", warren.QueueOptions{
				Type: warren.Quorum, MessageTTL: time.Second, DeadLetterStrategy: warren.AtLeastOnce, Overflow: warren.RejectPublish,
			})))
			for n := range overLimit {
				publishPadded(t, q, n, n+1)
				letPass(2 * time.Second)
			}
			_, got, err := q.Get()
			require.NoError(t, err)
			assert.False(t, got)

			dead := must(b.DeclareQueue("dead", durable))
			letPass(time.Hour)
			assert.Zero(t, q.Stats().Ready)
			consumeInOrder(t, dead, nil, 0, overLimit)
		})
	}
}

func TestExpiryThatWasPutOffGoesOnBehindALiveMessageOfHigherPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBroker(t, warren.Options{Store: new(disk), MemoryLimit: pagingLimit, Release: "4.3"})
		q := must(b.DeclareQueue("q", deadLetteringTo("dead", warren.QueueOptions{
			Type: warren.Quorum, DeadLetterStrategy: warren.AtLeastOnce, Overflow: warren.RejectPublish,
		})))
		require.NoError(t, q.Publish(t.Context(), warren.Message{Priority: 9}))
		sent := 0
		for ; q.Stats().Ready == 1; sent++ {
			require.NoError(t, q.Publish(t.Context(), warren.Message{Body: []byte(padded(sent)), Expiration: time.Second}))
			letPass(2 * time.Second)
		}
		dead := must(b.DeclareQueue("dead", durable))
		letPass(time.Hour)
		require.Equal(t, 1, q.Stats().Ready)
		consumeInOrder(t, dead, nil, 0, sent)
	})
}

func TestAStreamIsReadFromTheDiskAtAnyPlace(t *testing.T) {
	withBacklog(t, &warren.QueueOptions{Durable: true, Type: warren.Stream}, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		letPass(time.Minute)
		middle := time.Now()
		letPass(time.Minute)
		publishPadded(t, q, backlogLength, 2*backlogLength)
		for _, b := range []*warren.Broker{b, d.crash().openSmall(t)} {
			q := must(b.Queue("q"))
			publishPadded(t, q, 2*backlogLength, 2*backlogLength+1)
			for first, start := range map[int]warren.StreamStart{
				0: warren.FromFirst(), 3333: warren.FromOffset(3333), backlogLength: warren.FromTime(middle), 2 * backlogLength: warren.FromLast(),
			} {
				consumeInOrder(t, q, &warren.ConsumeOptions{Start: start, Prefetch: 10}, first, 2*backlogLength+1)
			}
		}
	})
}

func TestAStreamOnTheDiskKeepsToItsRetention(t *testing.T) {
	const kept = 1000
	o := &warren.QueueOptions{Durable: true, Type: warren.Stream, MaxLengthBytes: kept * len(padded(0)), MaxAge: time.Hour}
	withBacklog(t, o, func(t *testing.T, d *disk, _ *warren.Broker, q *warren.Queue) {
		letPass(time.Second)
		assert.Len(t, d.records(store.Messages), kept)
		consumeInOrder(t, q, &warren.ConsumeOptions{Start: warren.FromFirst()}, backlogLength-kept, backlogLength)
		image := d.crash()
		letPass(time.Hour)
		for _, q := range []*warren.Queue{q, must(image.openSmall(t).Queue("q"))} {
			synctest.Wait()
			assert.Zero(t, q.Stats().Ready)
			publishPadded(t, q, 0, 1)
			offset, _ := must(q.Peek(1))[0].Offset()
			assert.EqualValues(t, backlogLength, offset)
		}
	})
	bySegment := &warren.QueueOptions{Durable: true, Type: warren.Stream, Args: warren.Table{"x-max-length-bytes": 500_000, "x-stream-max-segment-size-bytes": 100_000}}
	withBacklog(t, bySegment, func(t *testing.T, d *disk, _ *warren.Broker, q *warren.Queue) {
		inMemory := must(openBroker(t, warren.Options{}).DeclareQueue("q", bySegment))
		publishPadded(t, inMemory, 0, backlogLength)
		letPass(time.Second)
		left := inMemory.Stats().Ready
		assert.Len(t, d.records(store.Messages), left)
		consumeInOrder(t, q, &warren.ConsumeOptions{Start: warren.FromFirst()}, backlogLength-left, backlogLength)
	})
}

func TestAQuorumQueuesBacklogOpensUnderTheOtherRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := new(disk)
		q := must(d.openSmall(t).DeclareQueue("q", &warren.QueueOptions{Durable: true, Type: warren.Quorum}))
		for n := range 900 {
			m := persistent(padded(n))
			m.Priority = uint8(3 + 2*(n%3))
			require.NoError(t, q.Publish(t.Context(), m))
		}
		require.NoError(t, get(t, q).Nack())
		letPass(time.Second)
		q = must(openBroker(t, warren.Options{Store: d.crash(), MemoryLimit: pagingLimit, Release: "4.3"}).Queue("q"))
		want := []int{1}
		for _, first := range []int{2, 4, 0} {
			for n := first; n < 900; n += 3 {
				want = append(want, n)
			}
		}
		for _, n := range want {
			d := get(t, q)
			require.Equal(t, n, numberIn(d))
			require.NoError(t, d.Ack())
		}
	})
}

func TestPublishersAreBlockedWhileTheDiskIsNearlyFullAndConsumersGoOn(t *testing.T) {
	withBacklog(t, durable, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		d.set(func() { d.used = math.MaxInt64 - 49_000_000 })
		publishPadded(t, q, backlogLength, backlogLength+1)
		synctest.Wait()
		err := q.Publish(t.Context(), persistent("blocked"))
		assert.ErrorIs(t, err, warren.ErrMemoryLimit)
		assert.ErrorContains(t, err, "low on disk")
		assert.True(t, b.Totals().LowOnDisk)
		consumeInOrder(t, q, nil, 0, backlogLength+1)

		letPass(time.Minute)
		d.set(func() { d.used = 0 })
		assert.NoError(t, q.Publish(t.Context(), persistent("waits for the next look")))
	})
}

// A broker that pages and one that has all in memory are told the same, and must answer alike.
func TestPagingChangesNothingThatAClientSees(t *testing.T) {
	kinds := []warren.QueueOptions{
		{}, {MaxPriority: 3}, {MaxPriority: 3, MessageTTL: 40 * time.Minute}, {MessageTTL: 40 * time.Minute}, {MaxLength: 400},
		{MaxLengthBytes: 150_000, Overflow: warren.RejectPublishDLX}, {Type: warren.Quorum, DeliveryLimit: 2}, {Type: warren.Quorum, DeliveryLimit: warren.Unlimited},
	}
	for seed := range uint64(2 * len(kinds)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o, d := deadLetteringTo("dead", kinds[int(seed)%len(kinds)]), new(disk)
				if o.MaxPriority > 0 && o.MessageTTL > 0 {
					o.DeadLetterRoutingKey = "nowhere" // since priorities that expire at once do so in any order
				}
				release := []string{"4.2", "4.3"}[int(seed)/len(kinds)%2]
				open := func(s warren.Store) *warren.Broker {
					return openBroker(t, warren.Options{Store: s, MemoryLimit: pagingLimit, PublishTimeout: time.Second, Release: release})
				}
				paged, plain := open(d), openBroker(t, warren.Options{Release: release})
				users := []*randomUser{newRandomUser(t, paged, o, seed), newRandomUser(t, plain, o, seed)}
				for step := range 80 {
					got, want := users[0].step(), users[1].step()
					require.Equal(t, want, got, "step %d", step)
					if step%3 == 0 {
						pageOutFronts(t, paged)
					}
					letPass(time.Minute)
					require.NoError(t, paged.CheckInvariants())
				}
				require.Positive(t, d.readCount())
				users[0].restart()
				users[1].restart()
				letPass(time.Minute)
				recovered := open(d.crash())
				synctest.Wait() // what has just expired must be read first
				for _, name := range []string{"q", "dead"} {
					want := waitingNumbers(plain, name)
					require.Equal(t, want, waitingNumbers(paged, name))
					require.ElementsMatch(t, want, waitingNumbers(recovered, name)) // a quorum queue's turns are not kept
				}
			})
		})
	}
}

// pageOutFronts does so with a publisher who waits in vain.
func pageOutFronts(t *testing.T, b *warren.Broker) {
	q := must(b.DeclareQueue("unstored", nil))
	publish(t, q, "since an empty broker takes any message")
	require.ErrorIs(t, q.Publish(t.Context(), warren.Message{Body: make([]byte, 2*pagingLimit)}), warren.ErrMemoryLimit)
	must(q.Delete(nil))
}

func waitingNumbers(b *warren.Broker, queue string) (numbers []int) {
	for _, d := range must(must(b.Queue(queue)).Peek(math.MaxInt)) {
		numbers = append(numbers, numberIn(d))
	}
	return numbers
}

type randomUser struct {
	t      *testing.T
	random *rand.Rand
	broker *warren.Broker
	q      *warren.Queue
	dead   *warren.Queue
	later  *warren.Exchange
	held   []warren.Delivery
	next   int
}

func newRandomUser(t *testing.T, b *warren.Broker, o *warren.QueueOptions, seed uint64) *randomUser {
	u := &randomUser{t: t, random: rand.New(rand.NewPCG(seed, 1)), broker: b, q: must(b.DeclareQueue("q", o)), dead: must(b.DeclareQueue("dead", durable))}
	u.later = must(b.DeclareExchange("later", warren.Fanout, &warren.ExchangeOptions{Delayed: true}))
	must(u.q.Bind(u.later, "", nil))
	return u
}

// step does one thing, and returns what it saw.
func (u *randomUser) step() (seen []any) {
	switch kind := u.random.IntN(40); {
	case kind < 3:
		for range u.random.IntN(30) {
			m := persistent(padded(u.next))
			m.Delay, u.next = time.Duration(u.random.IntN(9))*time.Minute+30500*time.Millisecond, u.next+1
			require.NoError(u.t, u.later.Publish(u.t.Context(), "", m))
		}
	case kind < 18:
		for range u.random.IntN(100) {
			m := persistent(padded(u.next))
			m.Priority, u.next = uint8(u.random.IntN(3)*3), u.next+1
			if u.random.IntN(100) == 0 {
				m.DeliveryMode = warren.Transient
			}
			seen = append(seen, u.q.Publish(u.t.Context(), m) == nil)
		}
	case kind < 34:
		seen = u.getSome()
	case kind < 37:
		seen = append(seen, waitingNumbers(u.broker, "q"), waitingNumbers(u.broker, "dead"))
	case kind == 37:
		result := must(u.dead.Replay(u.t.Context(), &warren.ReplayOptions{Select: func(d warren.Delivery) bool { return numberIn(d)%3 == 0 }}))
		seen = append(seen, result.Replayed, result.Left)
	case kind == 38:
		u.restart()
	case u.random.IntN(3) == 0:
		seen = append(seen, must(u.q.Purge()))
	}
	synctest.Wait()
	return append(seen, u.q.Stats().Ready, u.dead.Stats().Ready)
}

func (u *randomUser) getSome() (seen []any) {
	held := u.held
	for range u.random.IntN(40) {
		d, ok, err := u.q.Get()
		require.NoError(u.t, err)
		if ok {
			held, seen = append(held, d), append(seen, numberIn(d), d.Redelivered(), d.Headers()["x-delivery-count"])
		}
	}
	u.random.Shuffle(len(held), func(i, j int) { held[i], held[j] = held[j], held[i] })
	kept := min(len(held), u.random.IntN(4))
	u.held = held[:kept]
	u.settle(held[kept:])
	return seen
}

func (u *randomUser) settle(deliveries []warren.Delivery) {
	for _, d := range deliveries {
		require.NoError(u.t, []func() error{d.Ack, d.Nack, d.Reject}[u.random.IntN(3)]())
		synctest.Wait() // a length limit may have to read what it drops
	}
}

func (u *randomUser) restart() {
	u.settle(u.held)
	u.held = nil
	require.NoError(u.t, u.broker.Restart())
}
