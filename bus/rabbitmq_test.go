package bus_test

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/warrentest"
)

// channel is for going round the bus.
func (w *world) channel() *amqp.Channel {
	w.Helper()
	connection, err := amqp.DialConfig(w.url, w.config)
	require.NoError(w, err)
	w.Cleanup(func() { connection.Close() })
	ch, err := connection.Channel()
	require.NoError(w, err)
	return ch
}

func TestPublishReturnsNilOnlyForWhatAFullQueueHasTaken(t *testing.T) {
	overAMQP(t, func(w *world) {
		b, ch := w.open(), w.channel()
		_, err := ch.QueueDeclare("bus.group.full", true, false, false, false, amqp.Table{"x-max-length": 10, "x-overflow": "reject-publish"})
		require.NoError(w, err)
		require.NoError(w, b.DeclareGroup(w.Context(), "full", string(numbers)))
		require.NoError(w, b.DeclareGroup(w.Context(), "roomy", string(words)))
		var accepted atomic.Int64
		var publishers sync.WaitGroup
		for range 50 {
			publishers.Go(func() {
				for range 20 { // the slow acks come as multiple ones, after the quick nacks
					assert.NoError(w, words.Publish(w.Context(), b, "slow"))
					if err := numbers.Publish(w.Context(), b, 1); err == nil {
						accepted.Add(1)
					} else {
						assert.ErrorContains(w, err, "max-length")
					}
				}
			})
		}
		publishers.Wait()
		assert.EqualValues(w, 10, accepted.Load())
	})
}

func TestLastingQueuesAreQuorumQueuesAndNoClassicOneHasAConsumerTimeout(t *testing.T) {
	withKit(t, func(w *world, s *warrentest.Server) {
		b := w.open()
		require.NoError(w, b.DeclareGroup(w.Context(), "g", string(words)))
		w.listen(b, "g")
		w.listen(b, "")
		w.serve(b, 0, twice)
		w.publishWords(b, 1)
		w.awaitLog("set aside")
		synctest.Wait() // for the queues of delays
		kinds := map[string]warren.QueueType{}
		for _, q := range s.Broker.Snapshot().VirtualHosts[0].Queues {
			kinds[strings.Split(strings.Replace(q.Name, "group.private", "private", 1), ".")[1]] = q.Type
			assert.Equal(w, q.Type == warren.Quorum, q.Args["x-consumer-timeout"] != nil, q.Name)
		}
		for _, kind := range []string{"group", "parked", "aside", "wait", "catalog"} {
			assert.Equal(w, warren.Quorum, kinds[kind], kind)
		}
	})
}

func TestRequeuesDropNothing(t *testing.T) {
	overAMQP(t, func(w *world) {
		b := w.open()
		s := w.subscribe(b, "g", nil, hopeless)
		w.publish(b, 1)
		w.awaitLog("event parked")
		s.Close()
		w.await(s.Done())
		w.publish(b, 2)
		ch := w.channel()
		for range 25 { // a quorum queue's usual limit is 20
			require.Len(w, w.parked(b, "g"), 1)
			w.eventually("the event", func() bool {
				d, ok, err := ch.Get("bus.group.g", false)
				require.NoError(w, err)
				return ok && d.Reject(true) == nil
			})
		}
		got, _ := w.listen(b, "g")
		assert.Equal(w, 2, got.next())
	})
}

func TestWhatTheFirstReleaseHasStoredStaysInUse(t *testing.T) {
	test := func(w *world) {
		ch := w.channel()
		require.NoError(w, ch.Confirm(false))
		send := func(queue, body string, headers amqp.Table) {
			confirmation, err := ch.PublishWithDeferredConfirm("", queue, true, false, amqp.Publishing{Body: []byte(body), Headers: headers})
			require.NoError(w, err)
			require.True(w, confirmation.Wait())
		}
		for _, queue := range []string{"bus.group.g", "bus.parked.g"} {
			_, err := ch.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": "classic", "x-consumer-timeout": (12 * bus.MaxDelay).Milliseconds()})
			require.NoError(w, err)
		}
		_, err := ch.QueueDeclare("bus.delay.0", true, false, false, false, nil)
		require.NoError(w, err)
		send("bus.group.g", "5", amqp.Table{"bus-key": "number", "bus-attempt": int64(2)})
		send("bus.parked.g", "6", amqp.Table{"bus-key": "number", "bus-attempt": int64(5), "bus-error": "boom"})
		send("bus.delay.0", "7", nil)

		b := w.open()
		tries, h := failing(w, 0)
		w.subscribe(b, "g", nil, h)
		parked := w.parked(b, "g")
		require.Len(w, parked, 1)
		assert.Equal(w, 5, parked[0].Attempt)
		assert.Equal(w, "boom", parked[0].Error)
		_, err = b.Replay(w.Context(), "g", nil)
		require.NoError(w, err)
		w.publish(b, 8)
		assert.Equal(w, []string{"5/2", "6/1", "8/1"}, tries.take(3))
		w.finish(b, bus.Remaining{Delayed: 1})
	}
	withKit(t, func(w *world, _ *warrentest.Server) { test(w) })
	onRabbitMQ(t, test)
}

func TestDelaysAndRetriesComeOnTimeUnderAnyPolicy(t *testing.T) {
	for name, definition := range map[string]warren.Table{
		"dead letters": {"dead-letter-exchange": "elsewhere", "dead-letter-routing-key": "dead"},
		"expires":      {"expires": 1500},
		"message-ttl":  {"message-ttl": 1000},
	} {
		t.Run(name, func(t *testing.T) {
			overAMQP(t, func(w *world) {
				const delay, count = 2500 * time.Millisecond, 150 // more than one bus holds
				w.setPolicy(definition)
				b, waits := w.open(), newInbox[time.Duration](w)
				topic := bus.Topic[time.Time]("since")
				var failed sync.Map
				w.subscribe(b, "g", &bus.SubscribeOptions{Workers: 4}, topic.Handler(func(ctx context.Context, since time.Time) error {
					if _, again := failed.LoadOrStore(eventOf(ctx).ID, true); !again && eventOf(ctx).ID == "retry" {
						return bus.RetryAfter(errBoom, delay)
					}
					return waits.put(ctx, time.Since(since))
				}))
				require.NoError(w, topic.PublishWith(w.Context(), b, time.Now(), &bus.PublishOptions{ID: "retry"}))
				for range count {
					require.NoError(w, topic.PublishWith(w.Context(), b, time.Now(), &bus.PublishOptions{Delay: delay}))
				}
				for _, wait := range waits.take(count + 1) {
					require.GreaterOrEqual(w, wait, delay)
					if w.virtual {
						require.Less(w, wait, delay+time.Second/2)
					}
				}
			})
		})
	}
}

func TestAnEventThatAPolicyTakesOutOfItsGroupIsParkedWithTheCause(t *testing.T) {
	overAMQP(t, func(w *world) {
		b := w.open()
		require.NoError(w, b.DeclareGroup(w.Context(), "g", string(numbers)))
		w.publish(b, 1)
		w.setPolicy(warren.Table{"delivery-limit": 3})
		ch := w.channel()
		w.eventually("the event to be parked", func() bool {
			d, ok, err := ch.Get("bus.group.g", false)
			require.NoError(w, err)
			if ok {
				require.NoError(w, d.Reject(true))
			}
			return w.groups(b)[0].Parked == 1
		})
		parked := w.parked(b, "g")
		require.Len(w, parked, 1)
		assert.Equal(w, "number", parked[0].Key)
		assert.Contains(w, parked[0].Error, "delivery_limit")
	})
}

func TestADelayedEventOutlivesTheBusThatPublishedIt(t *testing.T) {
	overAMQP(t, func(w *world) {
		b := w.open()
		require.NoError(w, b.DeclareGroup(w.Context(), "g", string(numbers)))
		require.NoError(w, numbers.PublishWith(w.Context(), b, 1, &bus.PublishOptions{Delay: time.Second}))
		_, err := b.Shutdown(w.Context())
		require.NoError(w, err)
		got, _ := w.listen(w.open(), "g")
		assert.Equal(w, 1, got.next())
	})
}

func TestACallIsHandledAtMostOnceWhenItsServerIsCutOff(t *testing.T) {
	overAMQP(t, func(w *world) {
		// One server has connections that can be cut alone.
		shared := w.config
		var cut func()
		w.config.Dial, cut = cuttable(shared.Dial)
		doomed := w.open()
		w.config = shared

		b, running := w.open(), newGate(w)
		w.serve(doomed, 0, running.twice)
		result := w.call(w.Context(), b, 1)
		running.next()
		w.serve(b, 0, running.twice)
		cut()
		assert.ErrorIs(w, receive(w, result), bus.ErrInterrupted)
		running.open()
		assert.Empty(w, running.c)
	})
}

func TestARequestWhoseConfirmIsLostIsNotSentAgain(t *testing.T) {
	withKit(t, func(w *world, s *warrentest.Server) {
		b, running := w.open(), newGate(w)
		w.serve(b, 0, running.twice)
		s.WithholdConfirms(1)
		result := w.call(w.Context(), b, 1)
		running.next()
		s.DropConnections()
		assert.ErrorIs(w, receive(w, result), bus.ErrInterrupted)
		running.open()
		time.Sleep(time.Minute)
		assert.Empty(w, running.c)
	})
}

func TestEventsThatAQuorumQueueHasTakenBackOutOfOrderAreHandledInOrder(t *testing.T) {
	overAMQP(t, func(w *world) {
		b := w.open()
		require.NoError(w, b.DeclareGroup(w.Context(), "g", string(numbers)))
		w.publish(b, span(1, 100)...)
		for _, prefetch := range []int{80, 10} { // as two processes do that crash one after the other
			ch := w.channel()
			require.NoError(w, ch.Qos(prefetch, 0, false))
			deliveries, err := ch.Consume("bus.group.g", "", false, false, false, false, nil)
			require.NoError(w, err)
			for range prefetch {
				receive(w, deliveries)
			}
			require.NoError(w, ch.Close())
			w.eventually("the requeue", func() bool {
				q, err := w.channel().QueueDeclarePassive("bus.group.g", true, false, false, false, nil)
				return err == nil && q.Messages == 100
			})
		}
		got, _ := w.listen(b, "g")
		assert.Equal(w, span(1, 100), got.take(100))
	})
}

func TestADelayedEventThatAFullQueueRefusesIsKeptAndHoldsUpNoOther(t *testing.T) {
	onKits(t, func(w *world) {
		b, ch, gotWords := w.open(), w.channel(), newInbox[string](w)
		_, err := ch.QueueDeclare("bus.group.full", true, false, false, false, amqp.Table{"x-max-length": 50, "x-overflow": "reject-publish"})
		require.NoError(w, err)
		require.NoError(w, b.DeclareGroup(w.Context(), "full", string(numbers)))
		w.subscribe(b, "roomy", nil, words.Handler(gotWords.put))
		soon := &bus.PublishOptions{Delay: time.Millisecond}
		for _, n := range span(1, 300) {
			require.NoError(w, numbers.PublishWith(w.Context(), b, n, soon))
		}
		require.NoError(w, words.PublishWith(w.Context(), b, "last", soon))
		gotWords.next()
		time.Sleep(time.Second)
		assert.Len(w, w.logged("max-length"), 1)
		got, _ := w.listen(b, "full")
		assert.ElementsMatch(w, span(1, 300), got.take(300))
	})
}

func TestWatchingAGroupWithNoMemberFetchesOnlyItsFirstEvents(t *testing.T) {
	overAMQP(t, func(w *world) {
		b := w.open()
		require.NoError(w, b.DeclareGroup(w.Context(), "g", string(numbers)))
		w.publish(b, span(1, 300)...)
		for range 12 {
			w.groups(b)
		}
		ch := w.channel()
		deliveries, err := ch.Consume("bus.group.g", "", false, false, false, false, nil)
		require.NoError(w, err)
		fetched := 0
		for range 300 {
			if receive(w, deliveries).Redelivered {
				fetched++
			}
		}
		assert.Less(w, fetched, 20)
	})
}

func TestWatchingAGroupKeepsTheOrderOfALongListOfReturnedEvents(t *testing.T) {
	overAMQP(t, func(w *world) {
		first, second, running := w.open(), w.open(), newGate(w)
		ctx, stop := context.WithCancel(w.Context())
		s := w.subscribe(first, "g", &bus.SubscribeOptions{Prefetch: 400, Context: ctx}, numbers.Handler(running.hold))
		w.publish(first, span(1, 128)...)
		time.Sleep(time.Millisecond) // or in virtual time the two senders' stamps would overlap
		w.publish(second, span(129, 270)...)
		w.eventually("all to be fetched", func() bool { return w.depth("bus.group.g") == 0 })
		stop()
		w.await(s.Done())
		w.eventually("all to be returned", func() bool { return w.depth("bus.group.g") == 270 })
		w.groups(second)
		got, _ := w.listen(second, "g")
		assert.Equal(w, span(1, 270), got.take(270))
	})
}

// leaveReturned leaves 300 events with no stamps in the group "g", of which 256 have been returned.
func (w *world) leaveReturned(b *bus.Bus) {
	ch := w.channel()
	require.NoError(w, b.DeclareGroup(w.Context(), "g", string(numbers)))
	for _, n := range span(1, 300) {
		require.NoError(w, ch.Publish("bus.events", string(numbers), false, false, amqp.Publishing{Body: []byte(strconv.Itoa(n))}))
	}
	w.eventually("all to arrive", func() bool { return w.depth("bus.group.g") == 300 })
	require.NoError(w, ch.Qos(256, 0, false))
	deliveries, err := ch.Consume("bus.group.g", "", false, false, false, false, nil)
	require.NoError(w, err)
	for range 256 {
		receive(w, deliveries)
	}
	require.NoError(w, ch.Close()) // as a member that is killed
	w.eventually("all to be returned", func() bool { return w.depth("bus.group.g") == 300 })
}

func TestWatchingAGroupKeepsTheOrderOfEventsFromOtherClients(t *testing.T) {
	overAMQP(t, func(w *world) {
		b := w.open()
		w.leaveReturned(b)
		for range 7 {
			w.groups(b)
		}
		got := newInbox[int](w)
		w.subscribe(b, "g", &bus.SubscribeOptions{Attempts: 1}, numbers.Handler(func(ctx context.Context, n int) error {
			assert.Equal(w, 1, eventOf(ctx).Attempt)
			return got.put(ctx, n)
		}))
		assert.Equal(w, span(1, 300), got.take(300))
	})
}

func TestAnHourOfScrapesParksNothingUnderADeliveryLimit(t *testing.T) {
	onKits(t, func(w *world) {
		w.setPolicy(warren.Table{"delivery-limit": 20})
		b := w.open()
		require.NoError(w, b.DeclareGroup(w.Context(), "g", string(numbers)))
		w.publish(b, 1, 2, 3)
		for start := time.Now(); time.Since(start) < time.Hour; time.Sleep(time.Minute) {
			require.Equal(w, time.Since(start).Truncate(time.Minute), w.groups(b)[0].Oldest.Truncate(time.Minute))
		}
		got, s := w.listen(w.open(), "g")
		assert.Equal(w, span(1, 3), got.take(3))
		s.Close()
		w.await(s.Done())
		time.Sleep(time.Second)
		w.publish(b, 4)
		assert.Zero(w, w.groups(b)[0].Oldest)
	})
}

// distant is a connection whose answers take a while.
type distant struct{ net.Conn }

func (c distant) Read(p []byte) (int, error) {
	defer time.Sleep(time.Millisecond)
	return c.Conn.Read(p)
}

func TestClosingTheTransportWhileWatchingAGroupKeepsItsOrder(t *testing.T) {
	withKit(t, func(w *world, s *warrentest.Server) {
		b := w.open()
		w.leaveReturned(b)
		w.config.Dial = func(network, address string) (net.Conn, error) {
			conn, err := s.Dial(network, address)
			return distant{conn}, err
		}
		transport := w.transport()
		w.transport = func() bus.Transport { return transport }
		watcher := w.open()
		queue, err := s.Broker.Queue("bus.group.g")
		require.NoError(w, err)
		go func() { _, _ = watcher.Groups(w.Context()) }()
		for queue.Stats().Unacked == 0 {
			time.Sleep(time.Millisecond)
		}
		require.NoError(w, transport.Close()) // as Shutdown does last
		got, _ := w.listen(b, "g")
		assert.Equal(w, span(1, 300), got.take(300))
	})
}
