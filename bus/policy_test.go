package bus_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

// depth returns how many messages are ready in a queue, or -1 if it is missing.
func (w *world) depth(queue string) int {
	ch := w.channel()
	defer ch.Close()
	q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	if err != nil {
		return -1
	}
	return q.Messages
}

// leaveEvents leaves 1 parked in the group "failed" and waiting in "absent", and 2 delayed.
func (w *world) leaveEvents(b *bus.Bus, delay time.Duration) {
	require.NoError(w, b.DeclareGroup(w.Context(), "absent", string(numbers)))
	s := w.subscribe(b, "failed", nil, hopeless)
	require.NoError(w, numbers.PublishWith(w.Context(), b, 1, &bus.PublishOptions{Headers: map[string]string{"shop": "north"}}))
	w.awaitLog("event parked")
	s.Close()
	w.await(s.Done())
	require.NoError(w, numbers.PublishWith(w.Context(), b, 2, &bus.PublishOptions{Delay: delay}))
}

// liftPolicy leaves one that does nothing.
func (w *world) liftPolicy() { w.setPolicy(warren.Table{"queue-leader-locator": "client-local"}) }

func TestAMessageTTLLosesNothingWhetherOrNotABusRuns(t *testing.T) {
	overAMQP(t, func(w *world) {
		w.setPolicy(warren.Table{"message-ttl": 500})
		b := w.open()
		w.leaveEvents(b, 5*time.Second)
		time.Sleep(2100 * time.Millisecond) // in which the parked events expire several times, but not just at its end
		_, err := b.Shutdown(w.Context())
		require.NoError(w, err)
		w.eventually("all to expire", func() bool { return w.depth("bus.expired") >= 4 }) // with the catalog
		w.liftPolicy()

		b, _ = w.open(), w.open()
		var failed, absent []bus.ParkedEvent
		w.eventually("the parked events", func() bool {
			failed, absent = w.parked(b, "failed"), w.parked(b, "absent")
			return len(failed) > 0 && len(absent) > 0
		})
		assert.Contains(w, failed[0].Error, "boom")
		assert.Contains(w, absent[0].Error, "expired")
		for group, e := range map[string]bus.ParkedEvent{"failed": failed[0], "absent": absent[0]} {
			assert.Equal(w, "number", e.Key)
			assert.Equal(w, map[string]string{"shop": "north"}, e.Headers)
			_, err = b.Replay(w.Context(), group, nil)
			require.NoError(w, err)
			got, _ := w.listen(b, group)
			assert.ElementsMatch(w, []int{1, 2}, got.take(2))
		}
		assert.Len(w, w.groups(b), 2)

		b = w.open()
		time.Sleep(time.Second)
		assert.Empty(w, w.parked(b, "failed"), "nothing is put back twice")
	})
}

func TestRunningBusesKeepQueuesFromExpiringAndNameThePolicy(t *testing.T) {
	onKits(t, func(w *world) {
		w.setPolicy(warren.Table{"expires": time.Hour.Milliseconds()})
		b := w.open()
		w.leaveEvents(b, 0)
		require.NoError(w, b.DeclareGroup(w.Context(), "idle", "other"))
		time.Sleep(6 * time.Hour)
		assert.Len(w, w.logged("deletes unused queues"), 1)

		other, got := bus.Topic[int]("other"), newInbox[int](w)
		require.NoError(w, other.Publish(w.Context(), b, 3))
		time.Sleep(6 * time.Hour)
		assert.Equal(w, []string{"1"}, bodies(w.parked(b, "failed")))
		w.subscribe(b, "idle", nil, other.Handler(got.put))
		assert.Equal(w, 3, got.next())
		assert.Empty(w, w.logged("deletes unused queues"), "it is said once")
	})
}

func TestQueuesThatExpireWhileNoBusRunsAreNamed(t *testing.T) {
	overAMQP(t, func(w *world) {
		b := w.open()
		w.leaveEvents(b, time.Hour)
		_, err := b.Shutdown(w.Context())
		require.NoError(w, err)
		w.setPolicy(warren.Table{"expires": 100})
		time.Sleep(time.Second)
		for _, queue := range []string{"bus.group.absent", "bus.parked.failed", "bus.wait.5"} {
			w.eventually(queue+" to expire", func() bool { return w.depth(queue) < 0 })
		}
		w.liftPolicy()

		b = w.open()
		assert.Contains(w, w.awaitLog("queue=bus.wait.5"), "expires")
		_, err = b.Parked(w.Context(), "failed")
		assert.ErrorContains(w, err, "expires")
		assert.Empty(w, w.parked(b, "failed"))
		w.listen(b, "absent")
		assert.Contains(w, w.awaitLog("queue=bus.group.absent"), "expires")

		require.NoError(w, b.DeleteGroup(w.Context(), "absent"))
		w.listen(b, "absent")
		assert.Empty(w, w.logged("queue=bus.group.absent"), "the bus itself has deleted it")
	})
}

func TestAGroupWithEventsAndNoMemberOutlastsAPolicyWithExpires(t *testing.T) {
	for name, setAfter := range map[string]time.Duration{"from the start": 0, "set later": 4 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			onKits(t, func(w *world) {
				b := w.open()
				require.NoError(w, b.DeclareGroup(w.Context(), "absent", string(numbers)))
				w.publish(b, 1, 2, 3)
				time.Sleep(setAfter)
				w.setPolicy(warren.Table{"expires": (20 * time.Minute).Milliseconds()})
				time.Sleep(time.Hour)
				require.Equal(w, 3, w.depth("bus.group.absent"))
				got, _ := w.listen(b, "absent")
				assert.Equal(w, span(1, 3), got.take(3))
			})
		})
	}
}

func TestKeepingAGroupInUseParksNothingUnderADeliveryLimit(t *testing.T) {
	onKits(t, func(w *world) {
		w.setPolicy(warren.Table{"delivery-limit": 3})
		require.NoError(w, w.open().DeclareGroup(w.Context(), "absent", string(numbers)))
		w.publish(w.open(), 1, 2, 3)
		time.Sleep(5 * time.Minute)
		b := w.open()
		time.Sleep(time.Minute)
		assert.Empty(w, w.parked(b, "absent"))
		got, _ := w.listen(b, "absent")
		assert.Equal(w, span(1, 3), got.take(3))
	})
}
