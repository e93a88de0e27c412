// Package backoff has a mutex for short sections that two cores want all the time.
package backoff

import (
	"runtime"
	"sync"
)

// Mutex is a [sync.Mutex] that, on finding itself locked, stays away for some
// microseconds. The holder then gets through dozens of sections with the data in
// its own cache. Taking turns at once would move that data to and fro for each,
// which costs more than the sections do.
type Mutex struct{ sync.Mutex }

// Lock implements [sync.Locker].
func (m *Mutex) Lock() {
	if !m.TryLock() {
		m.lockLater()
	}
}

func (m *Mutex) lockLater() {
	const tries, steps = 6, 4000 // of about a nanosecond
	for range tries {
		if runtime.KeepAlive(idle(steps)); m.TryLock() {
			return
		}
	}
	m.Mutex.Lock() // the section is a long one, or its goroutine is not running
}

// idle touches no memory, and no clock: in a synctest bubble that stands still.
func idle(steps int) (x int) {
	for i := range steps {
		x ^= x<<1 + i
	}
	return x
}
