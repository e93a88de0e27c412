package dbtest

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

func (p *process) groups() []bus.GroupInfo {
	groups, err := p.events.Groups(p.Context())
	require.NoError(p, err)
	return groups
}

func TestGroupsCountsWhatIsOnlyInTheDatabase(t *testing.T) {
	onEach(t, func(w *world) {
		earlier := w.newProcess()
		require.NoError(w, earlier.events.DeclareGroup(w.Context(), "slow", string(others)))
		earlier.subscribe("renamed", &bus.SubscribeOptions{Attempts: 1}, fail)
		earlier.box.Start()
		earlier.publish(numbers, -1)
		w.await("the parked event", func() bool { return earlier.backlog().Parked["renamed"] == 1 })
		earlier.shutDown()

		p := w.newProcess()
		var running list[int]
		p.subscribe("slow", &bus.SubscribeOptions{Context: w.Context()}, func(ctx context.Context, n int) error {
			running.add(n)
			<-ctx.Done()
			return ctx.Err()
		})
		p.publish(numbers, upTo(150)...)
		p.publish(others, 1, 2, 3)
		require.NoError(w, p.events.DeclareGroup(w.Context(), "unused", "nothing"))
		p.box.Start()
		w.expect(&running, 0)
		want := []bus.GroupInfo{
			{Name: "renamed", Topics: []string{"number"}, Waiting: 150, Parked: 1},
			{Name: "slow", Topics: []string{"number", "other"}, Members: 1, Waiting: 153, SetAside: 3},
			{Name: "unused", Topics: []string{"nothing"}},
		}
		w.await("the counts", func() bool {
			groups := p.groups()
			for i := range groups {
				groups[i].Oldest = 0
			}
			return assert.ObjectsAreEqual(want, groups)
		})
	})
}

func TestRowsThatHaveNoHandlerAreLoggedOnceAndShowTheirAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newVirtualWorld(t)
		p := w.newProcess()
		require.NoError(t, p.events.DeclareGroup(t.Context(), "group", string(others)))
		p.collect("group")
		p.box.Start()
		for n := range 3 {
			p.publish(others, n)
			time.Sleep(time.Second)
		}
		assert.Equal(t, 1, strings.Count(strings.Join(w.logs.all(), ""), "no member here takes a topic"))
		assert.Equal(t, 3*time.Second, p.groups()[0].Oldest)
	})
}

func TestAStoredGroupThatThisProcessHasNotDeclaredCanBeManaged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newVirtualWorld(t), t.Context()
		old := w.newProcess()
		old.subscribe("group", nil, func(context.Context, int) error { return bus.Permanent(errBoom) })
		old.box.Start()
		old.publish(numbers, 1, 2)
		time.Sleep(time.Second)
		old.shutDown()

		p := w.newProcess()
		parked, err := p.events.Parked(ctx, "group")
		require.NoError(t, err)
		require.Len(t, parked, 2)
		count, err := p.events.Replay(ctx, "group", func(e bus.ParkedEvent) bool { return e.ID == parked[0].ID })
		require.NoError(t, err)
		assert.Equal(t, 1, count)
		_, err = p.events.Parked(ctx, "unknown")
		require.ErrorIs(t, err, bus.ErrNotFound)
		p.shutDown()

		p = w.newProcess()
		require.NoError(t, p.events.RemoveTopic(ctx, "group", string(numbers)))
		require.ErrorIs(t, p.events.RemoveTopic(ctx, "unknown", string(numbers)), bus.ErrNotFound)
		assert.Equal(t, []bus.GroupInfo{{Name: "group", Waiting: 1, Parked: 1, Oldest: time.Second}}, p.groups())
		got := p.collect("group")
		p.box.Start()
		w.expect(got, 1)
	})
}

func TestAnotherBusOnTheBrokerChangesTheStoredGroupsToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ctx := newVirtualWorld(t), t.Context()
		require.NoError(t, w.newProcess().events.DeclareGroup(ctx, "group", string(numbers)))
		p := w.newProcess()
		other, err := bus.Open(&bus.Options{Transport: bus.Embedded(p.events.Broker())})
		require.NoError(t, err)
		defer func() { _, _ = other.Shutdown(ctx) }()
		require.NoError(t, other.RemoveTopic(ctx, "group", string(numbers)))
		assert.Empty(t, p.groups()[0].Topics)
		require.NoError(t, other.DeleteGroup(ctx, "group"))
		assert.Empty(t, p.groups())
	})
}
