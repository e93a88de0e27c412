package rabbitmq

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bus/internal/transport"
	"github.com/warren/warren/internal/fifo"
)

// groupConsumer consumes a group's events. It keeps Oldest away while it starts,
// and puts returned events in order.
type groupConsumer struct {
	*consumer
	sorted fifo.Queue[*delivery]
}

func (c *groupConsumer) Start(ctx context.Context, prefetch int) error {
	lock, err := c.transport.Lock(ctx, startLock(c.queue))
	if err != nil {
		return err
	}
	defer lock.Release()
	c.transport.fronts.Delete(c.queue)
	return c.consumer.Start(ctx, prefetch)
}

func (c *groupConsumer) Next() (transport.Delivery, bool) {
	if c.sorted.Len() == 0 {
		d, ok := c.consumer.Next()
		if !ok || d.(*delivery).returns() == 0 {
			return d, ok
		}
		if !c.sortReturned(d.(*delivery)) {
			return nil, false
		}
	}
	return c.sorted.Pop(), true
}

// inFlightTime is how long a delivery that the queue has sent may take to arrive.
const inFlightTime = 50 * time.Millisecond

// sortReturned fetches the list of returned events that starts with first. It
// reports false if the channel is lost, as the list may then be incomplete.
func (c *groupConsumer) sortReturned(first *delivery) bool {
	prefetch := c.prefetch
	c.fetchReturned()
	_, err := inspect(c.channel, c.queue) // a slow broker is slow with this too
	for err == nil && !c.pastReturn && c.receive(inFlightTime) {
	}
	if c.prefetch != prefetch {
		err = c.consumer.Start(c.transport.alive, prefetch)
	}
	if err != nil || c.channel.IsClosed() {
		return false
	}
	list := append([]*delivery{first}, slices.Collect(c.early.All())...)
	c.early = fifo.Queue[*delivery]{}
	if isOutOfOrder(list) {
		slices.SortStableFunc(list, func(a, b *delivery) int { return cmp.Compare(a.stamp(), b.stamp()) })
	}
	for _, d := range list {
		c.sorted.Push(d)
	}
	return true
}

// isOutOfOrder reports whether some sender's own messages are. Unless they are, the
// queue's order is a better guide than the senders' clocks.
func isOutOfOrder(list []*delivery) bool {
	latest := map[string]int64{}
	for _, d := range list {
		sender, _ := d.delivery.Headers[senderHeader].(string)
		if d.stamp() < latest[sender] {
			return true
		}
		latest[sender] = d.stamp()
	}
	return false
}

const (
	senderHeader = "bus-sender"
	stampHeader  = "bus-sent" // in Unix nanoseconds
)

func (d *delivery) stamp() int64 {
	stamp, _ := d.delivery.Headers[stampHeader].(int64)
	return stamp
}

// stamper marks messages with their sender, and with a time that only goes up.
type stamper struct {
	sender string

	mu     sync.Mutex
	latest int64
}

// add returns a copy of headers with the marks.
func (s *stamper) add(headers amqp.Table) amqp.Table {
	stamped := make(amqp.Table, len(headers)+2)
	maps.Copy(stamped, headers)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = max(s.latest+1, time.Now().UnixNano())
	stamped[senderHeader], stamped[stampHeader] = s.sender, s.latest
	return stamped
}
