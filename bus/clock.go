package bus

import (
	"sync/atomic"
	"time"
)

// quickClock tells the time with one reading of a clock, where time.Now takes two.
// It follows a change to the wall clock within a second.
type quickClock struct{ base atomic.Pointer[time.Time] }

func (c *quickClock) now() time.Time {
	if base := c.base.Load(); base != nil {
		if elapsed := time.Since(*base); elapsed < time.Second {
			return base.Add(elapsed)
		}
	}
	now := time.Now()
	c.base.Store(&now)
	return now
}
