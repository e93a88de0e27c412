package dbtest

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/warrentest"
)

func TestAPeriodicEventMayBeMadeFromTheDatabase(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		p := w.newProcess()
		got := p.collect("group")
		require.NoError(w, outbox.Repeat(w.Context(), p.box, numbers, outbox.Every(10*time.Second), func(time.Time) int {
			var n int
			_ = w.db.QueryRow("SELECT 7").Scan(&n) // a failure leaves 0
			return n
		}))
		p.box.Start()
		w.expect(got, 7)
	})
}

func TestAnEventThatAnEmbeddedBrokerWouldRefuseIsRefusedAtOnce(t *testing.T) {
	w := newWorld(t, outbox.SQLite)
	broker, err := warren.Open(&warren.Options{MaxBodySize: 1 << 10})
	require.NoError(w, err)
	w.Cleanup(func() { broker.Close() })
	w.transport = func() bus.Transport { return bus.Embedded(broker) }
	p := w.newProcess()
	w.commit(func(tx *sql.Tx) error {
		require.ErrorIs(w, outbox.Publish(w.Context(), p.box, tx, bus.Topic[string]("text"), strings.Repeat("x", 1<<10)), bus.ErrInvalid)
		return nil
	})
	require.Zero(w, p.backlog().Unsent)
}

func TestEventsWaitForTheFirstSubscriberOnEveryTransport(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		web := w.newProcess()
		web.box.Start()
		web.publish(others, 0)
		web.publish(numbers, 1, 2)
		time.Sleep(time.Second)
		worker := w.newProcess()
		got := worker.collect("group")
		worker.box.Start()
		w.expect(got, 1, 2)
		web.awaitNoRows()
	})
}

func TestAStoredGroupMissesNothingInTheMoveToADurableBus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		p := w.newProcess()
		p.collect("late")
		p.shutDown()

		useKit(w)
		p = w.newProcess()
		early := p.collect("early")
		p.box.Start()
		p.publish(numbers, 1)
		w.expect(early, 1)
		w.expect(w.newProcess().collect("late"), 1)
	})
}

func TestEventsWithNoRowDoNotKeepThoseWithOneFromTheirGroup(t *testing.T) {
	const busy, wanted, bad = 0, 1, 2
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		p := w.newProcess()
		var got list[int]
		p.subscribe("group", &bus.SubscribeOptions{Prefetch: 1, Attempts: 1}, func(_ context.Context, n int) error {
			switch {
			case n == bad:
				return errBoom
			case n == wanted:
				got.add(n)
			case len(got.all()) == 0:
				time.Sleep(100 * time.Millisecond)
				return numbers.Publish(w.Context(), p.events, busy)
			}
			return nil
		})
		p.box.Start()
		p.publish(numbers, bad)
		w.await("the parked event", func() bool { return p.backlog().Parked["group"] == 1 })
		for range 5 {
			require.NoError(w, numbers.Publish(w.Context(), p.events, busy))
		}
		p.publish(numbers, wanted)
		w.expect(&got, wanted)
	})
}

func TestAnEventThatRabbitMQRefusesForItsSizeIsPassedAndKept(t *testing.T) {
	const texts = bus.Topic[string]("text")
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		w.options.PollInterval = time.Minute
		s := warrentest.New(t, warrentest.WithBrokerOptions(warren.Options{MaxBodySize: 1 << 10}))
		w.transport = func() bus.Transport { return rabbitmq.New("amqp://warren", &amqp.Config{Dial: s.Dial}) }
		p := w.newProcess()
		got, large := p.collect("group"), strings.Repeat("x", 2<<10)
		w.commit(func(tx *sql.Tx) error { return outbox.Publish(t.Context(), p.box, tx, texts, large) })
		p.publish(numbers, 1)
		p.box.Start()
		w.expect(got, 1)
		require.True(t, w.logged("too large for the broker"))
		time.Sleep(15 * time.Minute)
		require.Equal(t, 1, p.backlog().Scheduled)
		p.shutDown()

		useKit(w)
		p = w.newProcess()
		var late list[string]
		_, err := texts.Subscribe(p.events, "texts", late.handle, nil)
		require.NoError(t, err)
		p.box.Start()
		time.Sleep(10 * time.Minute)
		require.Equal(t, []string{large}, late.all())
	})
}
