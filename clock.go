package warren

import "time"

// instant is a time on the broker's monotonic clock. The zero instant is never.
type instant int64

func (b *Broker) now() instant { return instant(time.Since(b.epoch)) + 1 }

func (t instant) add(d time.Duration) instant {
	return t + instant(min(d, duration(maxMilliseconds)))
}

// passed reports whether the deadline t has come.
func (t instant) passed(now instant) bool { return t != 0 && t <= now }

// earlier returns the first of two deadlines.
func earlier(a, b instant) instant {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// alarm is a timer for the earliest of many deadlines. It may ring early or
// needlessly, so its owner looks at what is due, and sets it again. The owner's
// lock guards it.
type alarm struct {
	timer *time.Timer
	at    instant
}

// covers reports whether the alarm will ring by the deadline.
func (a *alarm) covers(deadline instant) bool { return earlier(a.at, deadline) == a.at }

// set makes the alarm ring by the deadline. ring is the same on every call.
func (a *alarm) set(b *Broker, deadline instant, ring func()) {
	if a.covers(deadline) || b.recovering {
		return
	}
	a.at = deadline
	if wait := time.Duration(deadline - b.now()); a.timer == nil {
		a.timer = time.AfterFunc(wait, ring)
	} else {
		a.timer.Reset(wait)
	}
}

// clear is for when the alarm has rung, or is no longer wanted.
func (a *alarm) clear() {
	if a.timer != nil {
		a.timer.Stop()
	}
	a.at = 0
}

// maxMilliseconds is RabbitMQ's limit on a TTL: ten years.
const maxMilliseconds = 315_360_000_000

// milliseconds rounds a positive duration up, so that it never becomes zero.
func milliseconds(d time.Duration) int64 {
	return int64((d-1)/time.Millisecond) + 1
}

func duration(milliseconds int64) time.Duration {
	return time.Duration(min(milliseconds, maxMilliseconds)) * time.Millisecond
}
