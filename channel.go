package warren

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/rabbit"
)

// ChannelOptions configure a channel.
type ChannelOptions struct {
	// Number identifies the channel in a [Snapshot] and in errors. By default a
	// connection counts its channels from 1.
	Number int
}

// Channel is AMQP's channel, in Go. It names exchanges and queues instead of
// holding handles, checks its user's permissions, numbers its deliveries, and
// has confirms and transactions. Deliveries, confirms and all else that the broker sends
// to it wait, in order, in the channel's outbox, which [Channel.Receive] reads.
//
// It is safe for concurrent use. A refusal is an [*Error] and changes nothing;
// unlike on the wire, it does not close the channel. Once the channel is
// closed, its methods return why.
type Channel struct {
	connection *Connection
	vhost      *VirtualHost
	number     int
	mode       atomic.Int32
	gone       tombstone
	done       chan struct{}
	listed     atomic.Bool           // in connection.pending
	listedAt   int                   // its index there; guarded by connection.mu
	replies    atomic.Pointer[Queue] // for direct reply-to
	lastQueue  atomic.Pointer[string]

	mu        sync.Mutex // taken after a queue's
	outbox    fifo.Queue[Notice]
	arrival   chan struct{}
	tags      tags
	consumers map[string]*Consumer
	shared    sharedPrefetch
	published uint64 // the last sequence number given out
	reported  uint64 // the last one received
	totalled  confirmsTotalled
	late      fifo.Queue[lateOutcome]
	tx        transaction
}

// A channel's mode changes at most once.
const (
	plainMode = iota
	confirmMode
	transactionMode
)

// Channel opens a channel. Options may be nil.
func (c *Connection) Channel(options *ChannelOptions) (*Channel, error) {
	ch := &Channel{connection: c, vhost: c.vhost, number: orZero(options).Number, done: make(chan struct{})}
	c.vhost.broker.mu.Lock()
	defer c.vhost.broker.mu.Unlock()
	overLimit := c.checkChannelLimitLocked()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := cmp.Or(c.gone.err(), checkNotNegative("Number", ch.number), overLimit); err != nil {
		return nil, err
	}
	ch.number = cmp.Or(ch.number, c.lastNumber+1)
	c.lastNumber = max(c.lastNumber, ch.number)
	insert(&c.channels, ch, struct{}{})
	return ch, nil
}

// Number returns the channel's number.
func (ch *Channel) Number() int { return ch.number }

var errChannelClosed error = refusal(rabbit.ChannelError, ErrClosed, "the channel is closed")

// Close ends the channel's consumers, rolls its transaction back, and requeues
// what it holds: marked as redelivered if it was received, and unmarked if it
// was still in the outbox. Closing again does nothing.
func (ch *Channel) Close() error {
	ch.close(errChannelClosed)
	c := ch.connection
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := len(c.pending) - 1; ch.listed.Swap(false) {
		c.pending[ch.listedAt] = c.pending[last]
		c.pending[ch.listedAt].listedAt = ch.listedAt
		c.pending = slices.Delete(c.pending, last, last+1)
	}
	return nil
}

func (ch *Channel) close(cause error) {
	var remains closedChannels
	ch.halt(cause, &remains)
	remains.release(cause)
}

// closedChannels has what they have yet to give back to the queues.
type closedChannels struct {
	acks      []pendingAck
	consumers []*Consumer
}

// halt closes the channel to everything new, and adds what it holds to remains.
func (ch *Channel) halt(cause error, remains *closedChannels) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.gone.err() != nil {
		return
	}
	ch.gone.set(cause)
	close(ch.done)
	ch.totalConfirmsLocked()
	ch.rollBackLocked()
	remains.acks, _ = ch.tags.take(remains.acks, 0, true, requeue)
	for ch.late.Len() > 0 {
		ch.releaseFailure(ch.popLateLocked().Notice)
	}
	for ch.outbox.Len() > 0 {
		n := ch.outbox.Pop()
		ch.releaseFailure(n)
		if n.Kind == NoticeDelivered {
			remains.acks = append(remains.acks, pendingAck{Delivery: n.Delivery, how: putBack})
		}
	}
	remains.consumers = slices.AppendSeq(remains.consumers, maps.Values(ch.consumers))
	ch.shared.starved = fifo.Queue[*Consumer]{}
	ch.signalLocked()

	c := ch.connection
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.channels, ch)
}

// byQueueAndConsumer is the order in which a quorum queue of RabbitMQ's takes
// messages back: from consumers by age, then from gets by the text of their tag.
func byQueueAndConsumer(a, b pendingAck) int {
	x, y := a.set.consumer, b.set.consumer
	switch order := byQueue(a, b); {
	case order != 0 || !a.set.queue.traits.RequeuesByConsumer:
		return order
	case x != nil && y != nil:
		return cmp.Compare(x.serial, y.serial)
	case x != nil:
		return -1
	case y != nil:
		return 1
	}
	return cmp.Compare(strconv.FormatUint(a.tag, 10), strconv.FormatUint(b.tag, 10))
}

// release requeues first, so that a consumer who takes over starts with those.
func (r *closedChannels) release(cause error) {
	slices.SortStableFunc(r.acks, byQueueAndConsumer) // a queue has all back before it hands any out
	var later workList
	for acks := r.acks; len(acks) > 0; {
		q := acks[0].set.queue
		q.mu.Lock()
		r.electSuccessorLocked(q, cause)
		acks = q.settleRunLocked(acks)
		q.unlockInto(&later)
	}
	later.run() // and all queues have theirs back before one gets another's dead letters
	for _, c := range r.consumers {
		c.stop(cause, false)
	}
}

// electSuccessorLocked lets the next single active consumer of a quorum queue take what
// is about to come back, before the length limit would drop it.
func (r *closedChannels) electSuccessorLocked(q *Queue, cause error) {
	if !q.traits.SoftLimit || !q.settings.limited {
		return
	}
	for c := q.consumers.active; c != nil && slices.Contains(r.consumers, c); c = q.consumers.active {
		c.beginStoppingLocked(cause)
		c.endLocked()
	}
}
