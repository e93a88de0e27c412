package warren

import (
	"runtime"
)

// linger keeps a consumer from running in step with a fast publisher. In step, each
// message moves the queue's head from one core to the other and back, and wakes a
// goroutine, and the publisher pays for both. So a consumer that has settled all
// it had stays busy for a few microseconds, and then finds several messages. If it
// finds none, it tries that less and less often.
//
// A fan-out to 8 queues takes a tenth less time for it.
type linger struct {
	skipped, skips uint16
}

func (l *linger) due() bool {
	const fewestSkips = 128 // spares a consumer that gets only a few messages
	if l.skipped < l.skips+fewestSkips {
		l.skipped++
		return false
	}
	return true
}

func (l *linger) note(helped bool) {
	const mostSkips = 4 << 10
	if helped {
		l.skipped, l.skips = l.skipped-l.skips, 0
	} else {
		l.skipped, l.skips = 0, min(4*l.skips+1, mostSkips)
	}
}

// lingerLocked gives up the queue's lock meanwhile.
func (c *Consumer) lingerLocked() {
	before := c.generations
	c.queue.unlock()
	// The loop touches no memory, and no clock: in a synctest bubble that stands still.
	const steps = 15_000
	x := 0
	for i := range steps {
		x ^= x<<1 + i
	}
	runtime.KeepAlive(x)
	c.queue.mu.Lock()
	c.linger.note(c.generations != before)
}
