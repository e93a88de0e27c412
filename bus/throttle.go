package bus

import (
	"sync"
	"time"
)

// throttle keeps a storm of one kind of trouble from flooding the log.
type throttle struct {
	mu             sync.Mutex
	since          time.Time
	lines, skipped int
}

const linesPerMinute = 10

// allow reports whether a line may be logged, and if so, how many were left out before it.
func (t *throttle) allow() (skipped int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now := time.Now(); now.Sub(t.since) >= time.Minute {
		t.since, t.lines = now, 0
	}
	if t.lines == linesPerMinute {
		t.skipped++
		return 0, false
	}
	t.lines++
	skipped, t.skipped = t.skipped, 0
	return skipped, true
}

func (g *group) attributes(skipped int, attributes ...any) []any {
	attributes = append([]any{"group", g.name}, attributes...)
	if skipped > 0 {
		attributes = append(attributes, "not_logged", skipped)
	}
	return attributes
}

func (g *group) warn(t *throttle, message string, attributes ...any) {
	if skipped, ok := t.allow(); ok {
		g.bus.options.Logger.Warn(message, g.attributes(skipped, attributes...)...)
	}
}

func (g *group) alert(t *throttle, message string, attributes ...any) {
	if skipped, ok := t.allow(); ok {
		g.bus.options.Logger.Error(message, g.attributes(skipped, attributes...)...)
	}
}
