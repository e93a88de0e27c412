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
