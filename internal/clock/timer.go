package clock

import "time"

// In a synctest bubble, two goroutines that each start a timer which is already due can
// crash Go's race detector. So a wait that may be 0 or less goes through this file.

// AfterFunc is [time.AfterFunc] for any duration.
func AfterFunc(d time.Duration, f func()) *time.Timer {
	if d > 0 {
		return time.AfterFunc(d, f)
	}
	spent := time.AfterFunc(time.Hour, f)
	spent.Stop()
	go f()
	return spent
}

// Sleep reports false if interrupt cut it short.
func Sleep(d time.Duration, interrupt <-chan struct{}) bool {
	if d <= 0 {
		return true
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-interrupt:
		return false
	}
}
