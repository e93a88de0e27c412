package bus

import (
	"sync/atomic"
	"time"
)

// quickClock is [time.Now] at half the cost. That reads both the wall clock and the
// monotonic one, and this reads the first only every few milliseconds.
type quickClock struct{ base atomic.Pointer[time.Time] }

// after returns the time that is d from now.
func (c *quickClock) after(d time.Duration) time.Time {
	if base := c.base.Load(); base != nil {
		if elapsed := time.Since(*base); elapsed < 10*time.Millisecond {
			return base.Add(elapsed + d)
		}
	}
	now := time.Now()
	c.base.Store(&now)
	return now.Add(d)
}
