package dbtest

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestADeadRelaysLeaseRunsOutByTheClockOfTheOneThatWaits(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		p := w.newProcess()
		got := p.collect("group")
		exec(w.T, w.db, "UPDATE outbox_queues SET holder = 'dead', renewals = 7, lease = 20000000000")
		p.publish(numbers, 1)
		p.box.Start()
		time.Sleep(19 * time.Second)
		assert.Empty(w, got.all())
		time.Sleep(2 * time.Second)
		assert.Equal(w, []int{1}, got.all())
	})
}

func TestALeaseIsKeptThroughALongHandlerAndGivenUpWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		var started list[int]
		var p *process
		for range 2 {
			p = w.newProcess()
			p.subscribe("group", nil, func(_ context.Context, n int) error {
				started.add(n)
				time.Sleep(time.Minute)
				return nil
			})
			p.box.Start()
		}
		p.publish(numbers, 1)
		time.Sleep(65 * time.Second)
		assert.Equal(t, []int{1}, started.all())
		assert.Zero(t, w.count("SELECT COUNT(*) FROM outbox_queues WHERE holder <> ''"))
	})
}

func TestAPausedProcessLeavesItsGroupToAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		first, second := w.newProcess(), w.newProcess()
		var here list[int]
		s := first.subscribe("group", nil, here.handle)
		first.box.Start()
		first.publish(numbers, 1)
		w.expect(&here, 1)
		s.Pause()
		there := second.collect("group")
		second.box.Start()
		first.publish(numbers, 2)
		w.expect(there, 2)
	})
}
