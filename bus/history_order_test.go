package bus_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

// publishByTurns publishes odd numbers as numbers, and even ones as words.
func (w *world) publishByTurns(b *bus.Bus, values ...int) {
	for _, n := range values {
		if n%2 == 1 {
			assert.NoError(w, numbers.Publish(w.Context(), b, n))
		} else {
			assert.NoError(w, words.Publish(w.Context(), b, strconv.Itoa(n)))
		}
	}
}

func bothTopics(got inbox[int]) []bus.Handler {
	return []bus.Handler{numbers.Handler(got.put), words.Handler(func(ctx context.Context, word string) error {
		n, _ := strconv.Atoi(word)
		return got.put(ctx, n)
	})}
}

// A group's topics are bound one after another. Here that takes a while.
func TestEventsKeepTheirOrderThoughOneTopicIsBoundBeforeAnother(t *testing.T) {
	test := func(w *world) {
		b, got := w.openWith(retaining), newInbox[int](w)
		w.publishByTurns(b, 1, 2)
		require.NoError(w, b.Wire(func() error {
			first := w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
			w.publishByTurns(b, span(3, 7)...)
			w.subscribe(b, "g", &fromBeginning, bothTopics(got)...)
			first.Close()
			w.publishByTurns(b, 8, 9)
			return nil
		}))
		assert.Equal(w, span(1, 9), got.take(9))
		w.publishByTurns(b, 10)
		assert.Equal(w, 10, got.next())
	}
	contract(t, test)
	t.Run("stored", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w, _ := stored(t, t.TempDir())
			test(w)
		})
	})
}

func TestACopyForADeletedGroupIsNotGivenToItsSuccessor(t *testing.T) {
	withSlowRouting(t, func(w *world, b *bus.Bus) {
		w.publish(b, 1)
		other, got := w.open(), newInbox[int](w)
		var publisher sync.WaitGroup
		publisher.Go(func() { w.publish(other, 2) }) // which holds the copy up
		time.Sleep(70 * time.Second)
		w.subscribe(b, "g", &bus.SubscribeOptions{From: time.Now()}, numbers.Handler(got.put))
		time.Sleep(time.Second)
		require.NoError(w, b.DeleteGroup(w.Context(), "g"))
		w.subscribe(b, "g", &fromBeginning, numbers.Handler(got.put))
		publisher.Wait()
		w.publish(b, 3)
		assert.Equal(w, 1, got.next())
	})
}
