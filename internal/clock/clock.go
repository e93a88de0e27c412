// Package clock has a broker's monotonic time, and alarms that are set on it.
package clock

import "time"

// Never stands for a period that does not end. As an unsigned number it is the longest.
const Never time.Duration = -1

// MaxMilliseconds is RabbitMQ's limit on a TTL: ten years.
const MaxMilliseconds = 315_360_000_000

// Milliseconds rounds a positive duration up, so that it never becomes zero.
func Milliseconds(d time.Duration) int64 { return int64((d-1)/time.Millisecond) + 1 }

// Duration converts milliseconds, up to [MaxMilliseconds].
func Duration(milliseconds int64) time.Duration {
	return time.Duration(min(milliseconds, MaxMilliseconds)) * time.Millisecond
}

// Clock counts from its creation. Each broker has its own, so that one which is
// created in a synctest bubble runs on that bubble's time.
type Clock struct {
	epoch time.Time
	// Muted makes alarms ignore Set. It may change only while nothing else uses the clock.
	Muted bool
}

// New returns a clock that starts now.
func New() Clock { return Clock{epoch: time.Now()} }

// Now returns the present instant.
func (c *Clock) Now() Instant { return Instant(time.Since(c.epoch)) + 1 }

// Instant is a time on a [Clock]. The zero instant is never.
type Instant int64

// Add returns the instant that is d later, or ten years if d is longer.
func (t Instant) Add(d time.Duration) Instant { return t + Instant(min(d, Duration(MaxMilliseconds))) }

// Passed reports whether the deadline t has come.
func (t Instant) Passed(now Instant) bool { return t != 0 && t <= now }

// Earlier returns the first of two deadlines.
func Earlier(a, b Instant) Instant {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// Alarm is a timer for the earliest of many deadlines. It may ring early or
// needlessly, so its owner looks at what is due, and sets it again. The owner's
// lock guards it.
type Alarm struct {
	timer *time.Timer
	at    Instant
}

// IsSet reports whether the alarm has been set since it was last cleared.
func (a *Alarm) IsSet() bool { return a.at != 0 }

// Covers reports whether the alarm will ring by the deadline.
func (a *Alarm) Covers(deadline Instant) bool { return Earlier(a.at, deadline) == a.at }

// Set makes the alarm ring by the deadline. ring must be the same on every call.
func (a *Alarm) Set(c *Clock, deadline Instant, ring func()) {
	if a.Covers(deadline) || c.Muted {
		return
	}
	a.at = deadline
	switch wait := time.Duration(deadline - c.Now()); {
	case wait <= 0:
		go ring() // see timer.go
	case a.timer == nil:
		a.timer = time.AfterFunc(wait, ring)
	default:
		a.timer.Reset(wait)
	}
}

// Clear is for when the alarm has rung, or is no longer wanted.
func (a *Alarm) Clear() {
	if a.timer != nil {
		a.timer.Stop()
	}
	a.at = 0
}
