package bus

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren"
)

// memoryOutboxes are the outboxes of this process whose brokers are in memory. Any bus
// on such a broker may get an event that has a row, and must tell the row's outbox.
var memoryOutboxes outboxList

// outboxList is replaced at each change, since it is read for each event.
type outboxList struct {
	changing sync.Mutex
	links    atomic.Pointer[[]*outboxLink]
}

func (o *outboxList) all() []*outboxLink { return orZero(o.links.Load()) }

// on returns nil if the broker has no outbox.
func (o *outboxList) on(broker *warren.Broker) *outboxLink {
	for _, l := range o.all() {
		if l.bus.Broker() == broker {
			return l
		}
	}
	return nil
}

// add reports false if the broker has an outbox already.
func (o *outboxList) add(l *outboxLink) bool {
	o.changing.Lock()
	defer o.changing.Unlock()
	if o.on(l.bus.Broker()) != nil {
		return false
	}
	links := append(slices.Clone(o.all()), l)
	o.links.Store(&links)
	return true
}

func (o *outboxList) remove(l *outboxLink) {
	o.changing.Lock()
	defer o.changing.Unlock()
	links := slices.DeleteFunc(slices.Clone(o.all()), func(other *outboxLink) bool { return other == l })
	o.links.Store(&links)
}
