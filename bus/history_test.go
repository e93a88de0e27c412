package bus_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

var (
	retaining     = bus.Options{History: &bus.History{Topics: []string{"number", "word"}}}
	fromBeginning = bus.SubscribeOptions{From: bus.Beginning}
)

func TestANewGroupGoesFromHistoryToLiveWithNoGapAndNoRepeat(t *testing.T) {
	contract(t, func(w *world) {
		b, other, got := w.openWith(retaining), w.openWith(retaining), newInbox[int](w)
		w.publish(b, span(1, 300)...)
		var publisher sync.WaitGroup
		publisher.Go(func() {
			for n := 301; n <= 450; n++ {
				w.publish(other, n)
				time.Sleep(10 * time.Millisecond)
			}
		})
		time.Sleep(100 * time.Millisecond)
		s := w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
		assert.Equal(w, span(1, 450), got.take(450))
		publisher.Wait()

		s.Close()
		w.await(s.Done())
		w.publish(b, 451)
		w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
		assert.Equal(w, 451, got.next(), "a group that exists goes on from where it is")
		w.finish(b, bus.Remaining{})
	})
}

func TestHistoryKeepsTheOrderOfTheGroupsTopicsThroughRetriesAndParking(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.openWith(retaining), newInbox[any](w)
		w.publish(b, 1)
		require.NoError(w, words.Publish(w.Context(), b, "two"))
		w.publish(b, 3, 4)
		o := bus.SubscribeOptions{From: bus.Beginning, Attempts: 2, Backoff: time.Millisecond}
		w.subscribe(b, "g", &o, words.Handler(func(ctx context.Context, s string) error { return got.put(ctx, s) }),
			numbers.Handler(func(_ context.Context, n int) error {
				got.c <- n
				if n == 3 {
					return errBoom
				}
				return nil
			}))
		w.publish(b, 5)
		assert.Equal(w, []any{1, "two", 3, 3, 4, 5}, got.take(6))
		assert.Equal(w, []string{"3"}, bodies(w.parked(b, "g")))

		only := newInbox[string](w)
		w.subscribe(b, "words", &fromBeginning, words.Handler(only.put))
		assert.Equal(w, "two", only.next())
		w.finish(b, bus.Remaining{Parked: 1})
	})
}

func TestAGroupStartsFromATime(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.openWith(retaining), newInbox[int](w)
		w.publish(b, 1)
		time.Sleep(time.Second)
		from := time.Now()
		w.publish(b, 2)
		w.subscribe(b, "g", &bus.SubscribeOptions{From: from}, numbers.Handler(got.put))
		assert.Equal(w, 2, got.next())

		later := newInbox[int](w)
		w.subscribe(b, "later", &bus.SubscribeOptions{From: from.Add(time.Hour)}, numbers.Handler(later.put))
		w.publish(b, 3)
		assert.Equal(w, 3, later.next())
	})
}

func TestTwoMembersThatStartAtOnceShareOneHistory(t *testing.T) {
	contract(t, func(w *world) {
		buses, got := []*bus.Bus{w.openWith(retaining), w.openWith(retaining)}, newInbox[int](w)
		w.publish(buses[0], span(1, 100)...)
		var members sync.WaitGroup
		for _, b := range buses {
			members.Go(func() { w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put)) })
		}
		members.Wait()
		w.publish(buses[0], 101)
		assert.ElementsMatch(w, span(1, 101), got.take(101))
		for _, b := range buses {
			_, err := b.Shutdown(w.within(w.patience()))
			require.NoError(w, err)
		}
		assert.Empty(w, got.c)
	})
}

func TestAnIDThatIsUsedTwiceHidesNoEventOfTheHistory(t *testing.T) {
	contract(t, func(w *world) {
		b, got := w.openWith(retaining), newInbox[int](w)
		publish := func() { require.NoError(w, numbers.PublishWith(w.Context(), b, 7, &bus.PublishOptions{ID: "same"})) }
		publish()
		w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
		publish()
		w.publish(b, 8)
		assert.Equal(w, []int{7, 7, 8}, got.take(3))
	})
}

// Over AMQP the copy is made one second after Subscribe, so these cuts fall before, in and after it.
func TestACutWhileCatchingUpLosesNothing(t *testing.T) {
	for _, after := range []time.Duration{0, 700 * time.Millisecond, time.Second} {
		t.Run(after.String(), func(t *testing.T) {
			contract(t, func(w *world) {
				b, got := w.openWith(retaining), newInbox[int](w)
				w.publish(b, span(1, 300)...)
				w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
				time.Sleep(after)
				w.cut()
				w.publish(b, 301)
				var firsts []int
				for len(firsts) < 301 {
					if n := got.next(); !slices.Contains(firsts, n) {
						firsts = append(firsts, n)
					}
				}
				assert.Equal(w, span(1, 301), firsts)
			})
		})
	}
}

func TestTheNextReleaseFinishesACopyThatWasLeftHalfMade(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, broker *warren.Broker) {
		b, got := w.openWith(retaining), newInbox[int](w)
		w.publish(b, 1, 2, 3)
		require.NoError(w, b.Wire(func() error { // so that it makes no copy
			w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put)).Close()
			return nil
		}))
		w.publish(b, 4)
		host, err := broker.VirtualHost("/")
		require.NoError(w, err)
		i := slices.IndexFunc(host.Queues(), func(q *warren.Queue) bool { return len(q.Name()) > 10 && q.Name()[:10] == "bus.aside." })
		require.NoError(w, host.Queues()[i].Publish(w.Context(), warren.Message{Body: []byte("1"), Headers: warren.Table{"bus-key": "number"}}))

		next := w.open() // with neither History nor From
		w.subscribe(next, "g", nil, numbers.Handler(got.put))
		w.finish(next, bus.Remaining{})
		assert.Equal(w, span(1, 4), got.take(len(got.c)), "Shutdown has waited for the copy")
	})
}

func TestHistoryKeepsToItsLimits(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, got := w.openWith(bus.Options{History: &bus.History{Topics: []string{"#"}, MaxAge: time.Hour}}), newInbox[int](w)
		w.publish(b, 1)
		time.Sleep(50 * time.Minute)
		w.publish(b, 2)
		time.Sleep(50 * time.Minute)
		w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
		assert.Equal(w, 2, got.next())

		_, err := bus.Open(&bus.Options{Transport: w.transport(), History: retaining.History})
		assert.ErrorContains(w, err, "if its limits have changed")
	})
	embedded(t, warren.Options{MemoryLimit: 1 << 20}, func(w *world, _ *warren.Broker) {
		b, got := w.openWith(retaining), newInbox[int](w)
		w.publish(b, span(1, 30_000)...) // several times the memory limit, with their overhead
		w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
		w.finish(b, bus.Remaining{})
		kept := got.take(len(got.c))
		require.Greater(w, len(kept), 300)
		assert.Equal(w, span(kept[0], 30_000), kept)
	})
}

func TestFromIsRefusedWhereItCouldGiveNothing(t *testing.T) {
	embedded(t, warren.Options{}, func(w *world, _ *warren.Broker) {
		_, err := numbers.Subscribe(w.open(), "g", ignore, &fromBeginning)
		assert.ErrorContains(w, err, "retains none")
		_, err = numbers.Subscribe(w.openWith(retaining), "", ignore, &fromBeginning)
		assert.ErrorContains(w, err, "named group")
		for _, h := range []bus.History{{}, {Topics: []string{"a"}, MaxAge: time.Millisecond}, {Topics: []string{"a"}, MaxBytes: 1 << 30}} {
			_, err := bus.Open(&bus.Options{History: &h})
			assert.ErrorIs(w, err, bus.ErrInvalid)
		}
	})
}

func TestAnEventFromTheHistoryIsTheSameAsItWasLive(t *testing.T) {
	type order struct{ Name string }
	type seen struct {
		order
		bus.Event
	}
	const orders = bus.Topic[order]("word")
	contract(t, func(w *world) {
		b := w.openWith(retaining)
		start := func(group string, o *bus.SubscribeOptions) inbox[seen] {
			got := newInbox[seen](w)
			w.subscribe(b, group, o, orders.Handler(func(ctx context.Context, value order) error {
				e := eventOf(ctx)
				e.Group = ""
				return got.put(ctx, seen{value, e})
			}))
			return got
		}
		live := start("live", nil)
		require.NoError(w, orders.Publish(w.Context(), b, order{"plain"}))
		require.NoError(w, orders.PublishWith(w.Context(), b, order{"full"}, &bus.PublishOptions{ID: "id", Headers: map[string]string{"shop": "north"}}))
		assert.Equal(w, live.take(2), start("late", &fromBeginning).take(2))
	})
}

func TestShutdownDoesNotLogTheHistoryAsLost(t *testing.T) {
	var log strings.Builder
	b, err := bus.Open(&bus.Options{History: retaining.History, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	require.NoError(t, err)
	require.NoError(t, numbers.Publish(t.Context(), b, 1))
	_, err = b.Shutdown(t.Context())
	require.NoError(t, err)
	assert.Empty(t, log.String())
}
