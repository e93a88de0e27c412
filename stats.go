package warren

import (
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/private"
)

// Reason is why a message was dead-lettered or discarded.
type Reason uint8

// A queue dead-letters for the first four reasons if it has a dead-letter
// exchange, and otherwise discards.
const (
	ReasonRejected      Reason = iota + 1 // by a consumer
	ReasonExpired                         // its TTL ran out
	ReasonMaxLength                       // the queue overflowed
	ReasonDeliveryLimit                   // a quorum queue took it back too often

	ReasonUnroutable        // it matched no queue
	ReasonRefused           // a full queue did not take it
	ReasonNoDeadLetterRoute // the dead-letter exchange is missing, or routes it nowhere
	ReasonCycle             // it would have been dead-lettered round and round
	ReasonPurged            // its queue was purged
	ReasonQueueDeleted      // its queue was deleted
	ReasonExchangeDeleted   // the exchange that delayed it was deleted
	ReasonRestart           // it was not persistent
	ReasonBrokerClosed      // the broker was closed
)

var reasonNames = [...]string{
	ReasonRejected: "rejected", ReasonExpired: "expired", ReasonMaxLength: "maxlen", ReasonDeliveryLimit: "delivery_limit",
	ReasonUnroutable: "unroutable", ReasonRefused: "refused", ReasonNoDeadLetterRoute: "no_dead_letter_route",
	ReasonCycle: "cycle", ReasonPurged: "purged", ReasonQueueDeleted: "queue_deleted",
	ReasonExchangeDeleted: "exchange_deleted", ReasonRestart: "restart", ReasonBrokerClosed: "broker_closed",
}

// String returns the reason's name, which is RabbitMQ's where it has one.
func (r Reason) String() string {
	if int(r) >= len(reasonNames) {
		return ""
	}
	return reasonNames[r]
}

// Counters count what has happened in a queue, or in all of them. Each message
// that is Enqueued is still there or has been Acked, DeadLettered or Discarded.
// In a stream, acks remove nothing, and those of every consumer count.
type Counters struct {
	Enqueued     uint64
	Delivered    uint64 // redeliveries included
	Redelivered  uint64
	Acked        uint64 // auto-acks included
	DeadLettered uint64
	Discarded    uint64
}

// addChange adds the difference between two readings.
func (c *Counters) addChange(before, after Counters) {
	c.Enqueued += after.Enqueued - before.Enqueued
	c.Delivered += after.Delivered - before.Delivered
	c.Redelivered += after.Redelivered - before.Redelivered
	c.Acked += after.Acked - before.Acked
	c.DeadLettered += after.DeadLettered - before.DeadLettered
	c.Discarded += after.Discarded - before.Discarded
}

// QueueStats are a queue's state at one moment.
type QueueStats struct {
	Ready   int // messages that wait for a consumer, or all that a stream has
	Unacked int // messages that are delivered or prefetched, and must be settled
	// DeadLetters have died here, and wait for their next queue to take them.
	DeadLetters int
	// Delayed were requeued, and wait for a delayed retry of release 4.3.
	Delayed   int
	Consumers int
	Bytes     int64 // of its messages in memory, with their overhead
	Counters
}

// Stats returns the queue's state. That of a deleted queue is zero.
func (q *Queue) Stats() QueueStats {
	q.mu.Lock()
	defer q.unlock()
	return q.statsLocked()
}

func (q *Queue) statsLocked() QueueStats {
	if q.gone.err() != nil && q.name != DirectReplyTo {
		return QueueStats{}
	}
	q.ackAllReceivedLocked()
	return QueueStats{
		Ready: q.ready.Len(), Unacked: q.consumers.unacked, Consumers: q.consumers.count, DeadLetters: q.deadLetters.len(),
		Delayed: q.timers.retries.len(), Bytes: q.ready.Bytes(), Counters: q.counters.Counters,
	}
}

// totals are the counts of the broker, or of a virtual host. Those of a queue are added only when somebody
// asks, or the queue goes, so that queues share no counter.
type totals struct {
	discarded [len(reasonNames)]atomic.Uint64
	refused   atomic.Uint64
	traffic   trafficCounters // only the broker's are used

	mu          sync.Mutex
	counters    Counters
	firstCopies uint64
	deliveries  deliveryCounters
}

// queueCounters are one queue's, and its lock guards them.
type queueCounters struct {
	Counters
	firstCopies uint64           // publishes of which this queue was the first to take a copy
	deliveries  deliveryCounters // since they were last added to the totals
	totalled    Counters         // the part that is in the broker's totals
}

// unsettled counts the messages that have entered the queue and not left it.
func (c *queueCounters) unsettled() int {
	return int(c.Enqueued - c.Acked - c.DeadLettered - c.Discarded)
}

// addToTotals takes in what a queue has counted since the last time.
func (v *VirtualHost) addToTotals(c *queueCounters) {
	v.totals.add(c)
	v.broker.totals.add(c)
	c.totalled, c.firstCopies, c.deliveries = c.Counters, 0, deliveryCounters{}
}

func (t *totals) add(c *queueCounters) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counters.addChange(c.totalled, c.Counters)
	t.firstCopies += c.firstCopies
	t.deliveries.add(c.deliveries)
}

// countRefusal counts a publish that no queue took, though it was not unroutable.
func (v *VirtualHost) countRefusal() {
	v.totals.refused.Add(1)
	v.broker.totals.refused.Add(1)
}

func (t *totals) read() (_ Counters, published uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counters, t.firstCopies
}

// discard counts a message that the broker drops, from a queue or before any.
func (v *VirtualHost) discard(p *message.Packed, queue string, reason Reason) {
	v.totals.discarded[reason].Add(1)
	v.broker.totals.discarded[reason].Add(1)
	kind := EventDiscarded
	if reason == ReasonUnroutable {
		kind = EventUnroutable
	}
	if v.broker.observers.want(kind) {
		v.observe(&Event{Kind: kind, Queue: queue, Reason: reason}, p, nil)
	}
}

// deliveryCounters are the rarer parts of a queue's Delivered and Acked, so that a
// consumer which acks counts nothing more.
type deliveryCounters struct {
	autoAckDeliveries, autoAcks, gets, autoAckGets, emptyGets uint64
}

func (c *deliveryCounters) countGet(autoAck bool) {
	if autoAck {
		c.autoAckGets++
	} else {
		c.gets++
	}
}

func (c *deliveryCounters) add(other deliveryCounters) {
	c.autoAckDeliveries += other.autoAckDeliveries
	c.autoAcks += other.autoAcks
	c.gets += other.gets
	c.autoAckGets += other.autoAckGets
	c.emptyGets += other.emptyGets
}

// trafficCounters are the counts that belong to no queue.
type trafficCounters struct {
	toConfirm, confirmed, returned, dropped      atomic.Uint64
	queuesDeclared, queuesCreated, queuesDeleted atomic.Uint64
}

func (t *trafficCounters) countUnroutable(optional bool) {
	if optional {
		t.dropped.Add(1)
	} else {
		t.returned.Add(1)
	}
}

// confirmsTotalled is the part of a channel's counts that is in the broker's.
type confirmsTotalled struct{ published, reported uint64 }

func (ch *Channel) totalConfirmsLocked() {
	t := &ch.vhost.broker.totals.traffic
	t.toConfirm.Add(ch.published - ch.totalled.published)
	t.confirmed.Add(ch.reported - ch.totalled.reported)
	ch.totalled = confirmsTotalled{ch.published, ch.reported}
}

func (b *Broker) traffic() private.Traffic {
	b.Totals()
	for _, c := range b.Connections() {
		c.mu.Lock()
		channels := c.channelsLocked()
		c.mu.Unlock()
		for _, ch := range channels {
			ch.mu.Lock()
			ch.totalConfirmsLocked()
			ch.mu.Unlock()
		}
	}
	b.totals.mu.Lock()
	defer b.totals.mu.Unlock()
	all, d, t := b.totals.counters, b.totals.deliveries, &b.totals.traffic
	return private.Traffic{
		Consumed: all.Delivered - d.autoAckDeliveries - d.gets, ConsumedAutoAck: d.autoAckDeliveries - d.autoAckGets,
		Got: d.gets, GotAutoAck: d.autoAckGets, GotNothing: d.emptyGets, Acked: all.Acked - d.autoAcks,
		ToConfirm: t.toConfirm.Load(), Confirmed: t.confirmed.Load(), Returned: t.returned.Load(), Dropped: t.dropped.Load(),
		QueuesDeclared: t.queuesDeclared.Load(), QueuesCreated: t.queuesCreated.Load(), QueuesDeleted: t.queuesDeleted.Load(),
	}
}
