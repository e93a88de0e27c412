package bus

import (
	"sync/atomic"
	"time"
)

// quickClock tells the time at less than half the cost of [time.Now], which reads both the
// wall clock and the monotonic one. This reads the first only every few milliseconds, which
// takes a tenth off the time of a small event.
type quickClock struct{ base atomic.Pointer[time.Time] }

// moment is a time whose sum is left until somebody needs it.
type moment struct {
	base  *time.Time
	after time.Duration
}

func (m moment) time() time.Time { return m.base.Add(m.after) }

// unix is for a moment that is not before its base.
func (m moment) unix() int64 {
	return m.base.Unix() + int64((time.Duration(m.base.Nanosecond())+m.after)/time.Second)
}

// after returns the moment that is d from now.
func (c *quickClock) after(d time.Duration) moment {
	if base := c.base.Load(); base != nil {
		if elapsed := time.Since(*base); elapsed < 10*time.Millisecond {
			return moment{base, elapsed + d}
		}
	}
	now := time.Now()
	c.base.Store(&now)
	return moment{&now, d}
}
