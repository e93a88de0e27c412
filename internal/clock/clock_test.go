package clock_test

import (
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/internal/clock"
)

const tenYears = 10 * 365 * 24 * time.Hour

func TestMillisecondsRoundUp(t *testing.T) {
	for d, want := range map[time.Duration]int64{1: 1, time.Millisecond: 1, time.Millisecond + 1: 2, math.MaxInt64: 9_223_372_036_855} {
		assert.Equal(t, want, clock.Milliseconds(d), d)
	}
}

func TestPeriodsStopAtTenYears(t *testing.T) {
	assert.Equal(t, 7*time.Millisecond, clock.Duration(7))
	assert.Equal(t, tenYears, clock.Duration(math.MaxInt64))
	assert.Equal(t, clock.Instant(8), clock.Instant(1).Add(7))
	assert.Equal(t, 1+clock.Instant(tenYears), clock.Instant(1).Add(math.MaxInt64))
}

func TestTheZeroInstantIsNever(t *testing.T) {
	assert.False(t, clock.Instant(0).Passed(math.MaxInt64))
	assert.False(t, clock.Instant(5).Passed(4))
	assert.True(t, clock.Instant(5).Passed(5))
	for _, c := range [][3]clock.Instant{{0, 0, 0}, {0, 5, 5}, {5, 0, 5}, {4, 5, 4}, {5, 4, 4}} {
		assert.Equal(t, c[2], clock.Earlier(c[0], c[1]), c)
	}
}

func TestADeadlineOfNowHasPassedOnANewClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clock.New()
		start := c.Now()
		assert.True(t, start.Passed(c.Now()))
		time.Sleep(time.Minute)
		assert.Equal(t, start.Add(time.Minute), c.Now())
	})
}

// rings returns when an alarm rang in the hour after it was used. The set function
// takes a time from the start.
func rings(t *testing.T, use func(c *clock.Clock, a *clock.Alarm, set func(time.Duration))) (times []time.Duration) {
	synctest.Test(t, func(*testing.T) {
		c, rung := clock.New(), make(chan time.Duration, 10)
		start := c.Now()
		var a clock.Alarm
		use(&c, &a, func(d time.Duration) {
			a.Set(&c, start.Add(d), func() { rung <- time.Duration(c.Now() - start) })
		})
		time.Sleep(time.Hour)
		for len(rung) > 0 {
			times = append(times, <-rung)
		}
	})
	return times
}

func TestAnAlarmRingsOnceAtTheEarliestDeadline(t *testing.T) {
	assert.Equal(t, []time.Duration{time.Second}, rings(t, func(c *clock.Clock, a *clock.Alarm, set func(time.Duration)) {
		set(2 * time.Second)
		set(time.Second)
		set(3 * time.Second)
		assert.True(t, a.IsSet())
		assert.True(t, a.Covers(c.Now().Add(time.Second)))
		assert.False(t, a.Covers(c.Now().Add(time.Second-1)))
	}))
}

func TestAnAlarmThatHasRungCanBeSetAgainOnceItIsCleared(t *testing.T) {
	assert.Equal(t, []time.Duration{time.Second, time.Minute}, rings(t, func(_ *clock.Clock, a *clock.Alarm, set func(time.Duration)) {
		set(time.Second)
		time.Sleep(time.Minute)
		a.Clear()
		set(2 * time.Second) // which is past
	}))
}

func TestAnAlarmIsSilentIfClearedOrMutedOrSetToNever(t *testing.T) {
	assert.Empty(t, rings(t, func(c *clock.Clock, a *clock.Alarm, set func(time.Duration)) {
		a.Clear()
		set(time.Second)
		a.Clear()
		a.Set(c, 0, func() { t.Error("it rang") })
		c.Muted = true
		set(time.Second)
		assert.False(t, a.IsSet())
	}))
}

// With timers, this now and then crashes the race detector.
func TestTwoGoroutinesCanWaitForWhatIsDueInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clock.New()
		var rung sync.WaitGroup
		defer rung.Wait()
		for range 2 {
			rung.Go(func() {
				for range 1000 {
					rung.Add(2)
					new(clock.Alarm).Set(&c, c.Now(), rung.Done)
					assert.False(t, clock.AfterFunc(0, rung.Done).Stop())
					assert.True(t, clock.Sleep(-1, nil))
				}
			})
		}
	})
}
