package memory_test

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/memory"
	"github.com/warren/warren/internal/message"
)

func budgetWith(used, limit int64) *memory.Budget {
	b := memory.NewBudget(limit)
	b.Take(used)
	return b
}

func granted(w *memory.Waiter) bool {
	select {
	case <-w.Granted:
		return true
	default:
		return false
	}
}

func TestAReservationMustFitUnlessTheBudgetIsEmpty(t *testing.T) {
	b := budgetWith(60, 100)
	assert.False(t, b.TryReserve(41))
	assert.True(t, b.TryReserve(40))
	b.Give(100)
	assert.True(t, b.TryReserve(500))
	assert.False(t, b.TryReserve(1))
	assert.True(t, b.TryReserve(0))
	assert.EqualValues(t, 500, b.Used())
}

func TestOnlyASmallCostWithRoomAndNobodyWaitingNeedsNoReservation(t *testing.T) {
	const limit = 1 << 20
	b := budgetWith(1, limit)
	assert.True(t, b.Fits(100))
	assert.False(t, b.Fits(limit/100))

	w := b.Join(limit, 0)
	assert.False(t, b.Fits(100))
	b.Leave(w)
	b.Take(limit - 101)
	assert.True(t, b.Fits(100))
	assert.False(t, b.Fits(101))
}

func TestNobodyPassesAWaiterWhoDoesNotFit(t *testing.T) {
	b := budgetWith(90, 100)
	large, small := b.Join(50, 0), b.Join(5, 0)
	assert.False(t, granted(small))
	assert.False(t, b.TryReserve(1))

	b.Give(40)
	assert.True(t, granted(large))
	assert.False(t, granted(small))

	b.Give(5)
	assert.True(t, granted(small))
	assert.EqualValues(t, 100, b.Used())
}

func TestLeavingTheLineLetsTheNextThrough(t *testing.T) {
	b := budgetWith(90, 100)
	large, small := b.Join(50, 0), b.Join(5, 0)

	assert.True(t, b.Leave(large))

	assert.True(t, granted(small))
	assert.False(t, b.Leave(small), "it has its reservation")
	assert.EqualValues(t, 95, b.Used())
}

func TestAnOversizedWaiterHoldsUpNobodyAndGetsAnEmptyBudget(t *testing.T) {
	b := budgetWith(10, 100)
	oversized := b.Join(101, 0)
	assert.True(t, b.TryReserve(10))
	assert.True(t, granted(b.Join(10, 0)))

	b.Give(29)
	assert.False(t, granted(oversized))
	b.Give(1)
	assert.True(t, granted(oversized))
}

func TestAWaiterWhoHoldsMemoryGoesFirst(t *testing.T) {
	b := budgetWith(100, 100)
	ordinary, holder := b.Join(5, 0), b.Join(10, 30)

	b.Give(5)
	assert.False(t, granted(ordinary))
	b.Give(5)
	assert.True(t, granted(holder))
	assert.False(t, granted(ordinary))
}

func TestHoldersWhoWouldWaitForEverAreRefused(t *testing.T) {
	b := budgetWith(100, 100)
	assert.Nil(t, b.Join(1, 100))

	first := b.Join(10, 50)
	require.NotNil(t, first)
	assert.Nil(t, b.Join(10, 50))

	b.Leave(first)
	assert.NotNil(t, b.Join(10, 50))
}

func TestBlocksHoldUntilTheLastIsLifted(t *testing.T) {
	b := memory.NewBudget(1 << 20)
	status := func() []any {
		blocked, reason := b.Blocked()
		return []any{blocked, reason}
	}
	unblock := b.Block("disk")
	b.Block("memory")
	b.Block("disk")
	w := b.Join(1, 0)
	assert.False(t, b.Fits(1))
	assert.False(t, b.TryReserve(0))
	assert.Equal(t, []any{true, "disk"}, status())

	unblock()
	unblock()
	assert.False(t, granted(w))
	assert.Equal(t, []any{true, "memory"}, status())

	b.UnblockAll()
	assert.True(t, granted(w))
	assert.Equal(t, []any{false, ""}, status())
}

func TestASharedMessageIsCountedOnceAndAnEmbeddedOneNotAtAll(t *testing.T) {
	b, c := memory.NewBudget(100), message.Contents{Body: "body"}
	shared, embedded := c.Pack(), c.PackInto(make([]byte, 64), 8)
	b.Retain(embedded)
	assert.Zero(t, b.Used())

	b.Retain(shared)
	b.Retain(shared)
	b.Release(shared)
	b.Release(embedded)
	assert.Equal(t, memory.Rounded(c.Size())+memory.Overhead, b.Used())

	b.Release(shared)
	assert.Zero(t, b.Used())
}

func TestRoundedIsCloseToWhatTheAllocatorTakes(t *testing.T) {
	for size := 16; size < 1<<20; size += 1 + size/64 {
		taken := cap(slices.Grow([]byte(nil), size))
		assert.InDelta(t, taken, memory.Rounded(size), float64(taken/8+24), size)
		assert.GreaterOrEqual(t, memory.Rounded(size), int64(size))
	}
}

func TestTheAdvanceIsSharedOutAndDwindlesNearTheLimit(t *testing.T) {
	b := memory.NewBudget(16_000)
	assert.EqualValues(t, 1000, b.Headroom())
	b.AddAccounts(10)
	assert.EqualValues(t, 100, b.Headroom())
	b.Take(16_000 - 160)
	assert.EqualValues(t, 10, b.Headroom())
	b.Take(160)
	assert.Zero(t, b.Headroom())
}

func TestAWatcherIsToldOnceWhenAFloodEnds(t *testing.T) {
	const limit, highest = 1 << 20, 1<<20 + 1<<18 + 256<<10
	for name, end := range map[string]func(*memory.Budget, int64){"given back": (*memory.Budget).Give, "in transit": (*memory.Budget).AddInTransit} {
		b, told := budgetWith(highest+2, limit), 0
		b.AfterFlood(func() { told++ })
		for _, want := range []int{0, 1, 1} {
			end(b, 1)
			assert.Equal(t, want, told, name)
			assert.Equal(t, want == 0, b.Flooded(), name)
		}
	}
}

// A wake-up that is missed leaves the bubble deadlocked, which fails the test.
func TestConcurrentWaitersAreAllServedWithinTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.NewBudget(100)
		var reserved atomic.Int64
		var publishers sync.WaitGroup
		for i := range int64(8) {
			publishers.Go(func() {
				cost := 20 + 10*i
				for range 2000 {
					if !b.TryReserve(cost) {
						<-b.Join(cost, 0).Granted
					}
					assert.LessOrEqual(t, reserved.Add(cost), b.Limit())
					runtime.Gosched()
					reserved.Add(-cost)
					b.Give(cost)
				}
			})
		}
		publishers.Wait()
		assert.Zero(t, b.Used())
	})
}
