package bus

import (
	"context"
	"errors"

	"github.com/warren/warren/bus/internal/transport"
)

// A group's topics are bound one after another. So an event may be live while a later
// one, of another topic, is only in the history, and the copy would let that overtake it.
// The earlier event then goes into the copy too, and is removed from the live ones. That
// is safe at any step, since the next try copies all that it does not find live.

// earlierLive holds the live events that a reading of the history has passed since it
// last copied an event.
type earlierLive struct {
	events []identified
	bytes  int
}

type identified struct {
	transport.Message
	identity eventIdentity
}

// add forgets them all if they take too much memory, and they stay live.
func (l *earlierLive) add(e identified) {
	const overhead = 1 << 10
	l.events, l.bytes = append(l.events, e), l.bytes+len(e.Body)+overhead
	if l.bytes > mostHeldBytes {
		l.take()
	}
}

func (l *earlierLive) take() []identified {
	events := l.events
	*l = earlierLive{}
	return events
}

// removeCopied takes the events that are in the copy too out of the live ones.
func (c *historyCopy) removeCopied(ctx context.Context) error {
	if len(c.copiedLive) == 0 {
		return nil
	}
	queue, passed := groupQueue(c.group), 0
	if !c.bus.inProcess {
		queue = asideQueue(c.group, overlapPattern).Name
	}
	var ackErr error
	err := c.bus.transport.Browse(ctx, queue, func(d transport.Delivery) bool {
		id := identify(d)
		if c.copiedLive[id] == 0 {
			passed++
			return c.bus.inProcess || passed < mostBrowsed
		}
		if c.copiedLive[id]--; c.copiedLive[id] == 0 {
			delete(c.copiedLive, id)
		}
		ackErr = d.Ack()
		return ackErr == nil && len(c.copiedLive) > 0
	})
	return errors.Join(err, ackErr)
}
