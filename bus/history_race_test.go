package bus_test

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/warrentest"
)

// withSlowRouting runs a test on brokers that take a minute from routing the number 2 to
// queueing it, each time that they route it.
func withSlowRouting(t *testing.T, test func(w *world, b *bus.Bus)) {
	options := warren.Options{ExchangeTypes: map[warren.ExchangeType]warren.Router{"x-slow": {
		Route: func(_ *warren.Exchange, _ []string, m warren.Message, _ []*warren.Binding) []*warren.Binding {
			if string(m.Body) == "2" {
				time.Sleep(time.Minute)
			}
			return nil
		},
	}}}
	run := func(w *world, broker *warren.Broker) {
		b := w.openWith(retaining)
		events, err := broker.Exchange("bus.events")
		require.NoError(w, err)
		slow, err := broker.DeclareExchange("slow", "x-slow", nil)
		require.NoError(w, err)
		_, err = slow.Bind(events, "#", nil)
		require.NoError(w, err)
		q, err := broker.DeclareQueue("unused", nil)
		require.NoError(w, err)
		_, err = q.Bind(slow, "", nil)
		require.NoError(w, err)
		test(w, b)
	}
	t.Run("embedded", func(t *testing.T) { embedded(t, options, run) })
	for _, release := range []string{"4.2", "4.3"} {
		options.Release = release
		t.Run("amqp-"+release, func(t *testing.T) {
			withKit(t, func(w *world, s *warrentest.Server) { run(w, s.Broker) }, warrentest.WithBrokerOptions(options))
		})
	}
}

func TestAnEventBetweenRoutingAndQueueingReachesAGroupThatStartsJustThen(t *testing.T) {
	for name, delay := range map[string]time.Duration{"at once": 0, "delayed": time.Second} {
		// An embedded broker with a history routes twice.
		for _, start := range []time.Duration{10 * time.Second, 70 * time.Second} {
			t.Run(name+"/"+start.String(), func(t *testing.T) {
				withSlowRouting(t, func(w *world, b *bus.Bus) {
					w.publish(b, 1)
					other, got := w.open(), newInbox[int](w) // which knows nothing of the history
					var publisher sync.WaitGroup
					publisher.Go(func() {
						assert.NoError(w, numbers.PublishWith(w.Context(), other, 2, &bus.PublishOptions{Delay: delay}))
					})
					time.Sleep(start)
					// The buses so far may be the ones that move the delayed event on, and so be held up.
					w.subscribe(w.openWith(retaining), "g", &fromBeginning, numbers.Handler(got.put))
					publisher.Wait()
					time.Sleep(5 * time.Minute)
					w.publish(b, 3)
					assert.Equal(w, span(1, 3), got.take(3))
				})
			})
		}
	}
}

func TestGroupsThatStartAmidPublishersGetEachEventOnce(t *testing.T) {
	const publishers, each = 4, 150
	contract(t, func(w *world) {
		b, other := w.openWith(retaining), w.open()
		var next atomic.Int64
		var running sync.WaitGroup
		inboxes := []inbox[int]{newInbox[int](w), newInbox[int](w), newInbox[int](w)}
		for range publishers {
			running.Go(func() {
				for range each {
					n := int(next.Add(1))
					if n%150 == 0 && n/150 <= len(inboxes) {
						running.Go(func() {
							w.subscribe(b, string(rune('a'+n/150)), &fromBeginning, numbers.Handler(inboxes[n/150-1].put))
						})
					}
					assert.NoError(w, numbers.PublishWith(w.Context(), other, n, &bus.PublishOptions{Delay: time.Duration(n%3) * time.Millisecond}))
				}
			})
		}
		running.Wait()
		for _, got := range inboxes {
			assert.ElementsMatch(w, span(1, publishers*each), got.take(publishers*each))
		}
		w.publish(b, 0)
		for _, got := range inboxes {
			assert.Zero(w, got.next())
		}
	})
}

// AMQP can look at 65,535 messages of a queue, and all of these are from one second.
func TestMoreLiveEventsThanAMQPCanLookAtAreNotRepeated(t *testing.T) {
	const live = 66_000
	test := func(w *world) {
		b := w.openWith(retaining)
		w.publish(b, 0)
		seen, last := make([]int, live+1), make(chan struct{})
		require.NoError(w, b.Wire(func() error { // which puts the copy off
			w.subscribe(b, "g", &bus.SubscribeOptions{From: bus.Beginning, Prefetch: 1000}, numbers.Handler(func(_ context.Context, n int) error {
				if n < 0 {
					close(last)
				} else {
					seen[n]++
				}
				return nil
			}))
			var publishers sync.WaitGroup
			for first := 1; first <= live; first += 330 {
				publishers.Go(func() { w.publish(b, span(first, first+329)...) })
			}
			publishers.Wait()
			return nil
		}))
		w.publish(b, -1)
		w.await(last)
		for n, times := range seen {
			require.Equal(w, 1, times, "event %d", n)
		}
	}
	t.Run("embedded", func(t *testing.T) { embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) { test(w) }) })
	if os.Getenv("WARREN_RABBITMQ_URL") != "" { // over AMQP it is too slow for every run
		overAMQP(t, test)
	}
}

func TestAGroupIsToldIfRetentionHasDroppedWhatItAskedFor(t *testing.T) {
	const text = "retention has dropped the start of the history"
	contract(t, func(w *world) {
		const blobs = bus.Topic[[]byte]("blob")
		b := w.openWith(bus.Options{History: &bus.History{Topics: []string{"#"}, MaxBytes: 64 << 10}})
		start := func(group string) {
			got := newInbox[int](w)
			w.subscribe(b, group, &fromBeginning, numbers.Handler(got.put))
			w.publish(b, 1)
			got.next()
		}
		start("early")
		assert.Empty(w, w.logged(text))
		for range 40 {
			require.NoError(w, blobs.Publish(w.Context(), b, make([]byte, 20<<10)))
		}
		start("late")
		assert.Contains(w, w.awaitLog(text), "group=late")
	})
}

func TestWatchingAGroupAsItStartsFromTheHistoryRepeatsNothing(t *testing.T) {
	onKits(t, func(w *world) {
		b, got := w.openWith(retaining), newInbox[int](w)
		w.publish(b, 1)
		watcher := w.channel() // does by hand what Groups does, and takes longer
		require.NoError(w, b.Wire(func() error {
			w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
			w.publish(b, 2)
			_, err := watcher.QueueDeclare("bus.lock.start.bus.group.g", false, true, true, false, nil)
			require.NoError(w, err)
			_, found, err := watcher.Get("bus.group.g", false)
			require.True(w, found)
			return err
		}))
		time.Sleep(time.Minute)
		require.NoError(w, watcher.Nack(1, false, true))
		_, err := watcher.QueueDelete("bus.lock.start.bus.group.g", false, false, false)
		require.NoError(w, err)
		w.publish(b, 3)
		assert.Equal(w, span(1, 3), got.take(3))
	})
}
