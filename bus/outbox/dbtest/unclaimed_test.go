package dbtest

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/warrentest"
)

func TestInADeployEventsWaitInOrderForTheGroupsOfTheirTopic(t *testing.T) {
	contract(t, func(w *world) {
		old := w.newProcess()
		var served list[int]
		_, err := others.Subscribe(old.events, "old", served.handle, nil)
		require.NoError(w, err)
		old.box.Start()
		old.publish(numbers, upTo(40)...)
		old.publish(others, 1)
		w.expect(&served, 1)
		w.await("the events to be set aside", func() bool { return old.backlog().Unclaimed == 40 })

		next := w.newProcess()
		got := next.collect("new")
		old.publish(numbers, 40)
		next.box.Start()
		w.expect(got, upTo(41)...)
		next.awaitNoRows()
		assert.Zero(w, next.backlog().Unclaimed)
	})
}

func TestGroupsThatSubscribeAfterStartAllGetTheWaitingEvents(t *testing.T) {
	for name, subscribe := range map[string]func(*process, func(pause time.Duration)){
		"at once": func(_ *process, both func(time.Duration)) { both(300 * time.Millisecond) },
		"much later": func(_ *process, both func(time.Duration)) {
			time.Sleep(time.Minute)
			both(300 * time.Millisecond)
		},
		"slowly, inside Wire": func(p *process, both func(time.Duration)) {
			require.NoError(p, p.events.Wire(func() error {
				both(time.Minute)
				return nil
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(w *world) {
				w.options.PollInterval = time.Hour
				p := w.newProcess()
				p.publish(numbers, 1, 2)
				p.box.Start()
				var first, second *list[int]
				subscribe(p, func(pause time.Duration) {
					first = p.collect("first")
					time.Sleep(pause)
					second = p.collect("second")
				})
				w.expect(first, 1, 2)
				w.expect(second, 1, 2)
			})
		})
	}
}

func TestAnEventWaitsForAGroupThroughARestartAndOnlyForItsRetention(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		w.options.PollInterval, w.options.Retention = time.Minute, time.Hour
		p := w.newProcess()
		p.box.Start()
		p.publish(numbers, 1, 2, 3)
		time.Sleep(50 * time.Minute)
		p.publish(numbers, 4)
		time.Sleep(25 * time.Minute)
		assert.Equal(w, 1, p.backlog().Unclaimed)
		assert.EqualValues(w, 3, p.events.Stats().Unrouted)
		assert.Equal(w, 1, strings.Count(strings.Join(w.logs.all(), ""), "no group has this topic"))
		assert.True(w, w.logged(`deleted events for which no group came" count=3`))
		p.shutDown()

		time.Sleep(24 * time.Hour) // in which nothing can delete it
		p = w.newProcess()
		got := p.collect("group")
		p.box.Start()
		w.expect(got, 4)
	})
}

func TestAProgramIsToldIfItForgetsToStartTheRelay(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		w.newProcess().publish(numbers, 1)
		time.Sleep(time.Minute)
		assert.True(w, w.logged("Start has not been called"))
	})
}

func TestShutdownDoesNotCallEventsThatHaveRowsDropped(t *testing.T) {
	w := newWorld(t, outbox.SQLite)
	p := w.newProcess()
	p.subscribe("group", &bus.SubscribeOptions{Attempts: 1}, outbox.Once(p.box, func(_ context.Context, _ *sql.Tx, _ int) error { return errBoom }))
	p.box.Start()
	p.publish(numbers, 1)
	w.await("the parked event", func() bool { return p.backlog().Parked["group"] == 1 })
	p.shutDown()
	assert.False(w, w.logged("dropped="))
}

// The catalog on RabbitMQ then lists the group all along, as it does if a worker dies before it has bound its queue.
func TestEventsWaitInOrderForAGroupWhoseQueueAnOperatorHasDeleted(t *testing.T) {
	for name, newer := range map[string][]int{"alone": nil, "before a newer one": {3}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w, s := newVirtualWorld(t), warrentest.New(t)
				w.transport = func() bus.Transport { return rabbitmq.New("amqp://warren", &amqp.Config{Dial: s.Dial}) }
				web := w.newProcess()
				var served list[int]
				_, err := others.Subscribe(web.events, "web", served.handle, nil)
				require.NoError(w, err)
				web.box.Start()
				for round := range 2 {
					require.NoError(w, web.events.DeclareGroup(w.Context(), "worker", string(numbers)))
					q, err := s.Broker.Queue("bus.group.worker")
					require.NoError(w, err)
					_, err = q.Delete(nil)
					require.NoError(w, err)
					for n := range 3 {
						web.publish(numbers, n)
						time.Sleep(10 * time.Second)
					}
					web.publish(others, round)
					w.expect(&served, upTo(round+1)...)
					require.Equal(w, 3, web.backlog().Unclaimed)

					worker := w.newProcess()
					got := worker.collect("worker")
					web.publish(numbers, newer...)
					w.expect(got, upTo(3+len(newer))...)
					worker.shutDown()
				}
			})
		})
	}
}

func TestReleasedEventsAreNotRepeatedIfTheirRowsCannotBeDeletedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		useKit(w)
		p := w.newProcess()
		p.box.Start()
		p.publish(numbers, 0, 1, 2)
		w.await("the events to be set aside", func() bool { return p.backlog().Unclaimed == 3 })
		exec(t, w.db, `CREATE TRIGGER failure BEFORE DELETE ON outbox_deliveries BEGIN SELECT RAISE(ABORT, 'disk full'); END`)
		got := p.collect("group")
		w.await("the failure", func() bool { return w.logged("disk full") })
		time.Sleep(10 * time.Second)
		exec(t, w.db, `DROP TRIGGER failure`)
		p.publish(numbers, 3)
		w.expect(got, upTo(4)...)
		p.awaitNoRows()
		assert.Zero(w, p.backlog().Unclaimed)
	})
}
