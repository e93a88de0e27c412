package warren

import "sync/atomic"

// Traffic splits up some of a broker's [Totals] as RabbitMQ's metrics do. Its
// counters never go down.
type Traffic struct {
	// Deliveries, by the way that they were asked for.
	Consumed, ConsumedAutoAck, Got, GotAutoAck uint64
	// GotNothing counts the gets that found a queue empty.
	GotNothing uint64
	// Acked leaves out auto-acks.
	Acked uint64
	// Publishes on channels in confirm mode, and those whose outcome was reported.
	ToConfirm, Confirmed uint64
	// Publishes that matched no queue, by whether their publisher was told.
	Returned, Dropped uint64
	// QueuesDeclared includes declares of a queue that existed.
	QueuesDeclared, QueuesCreated, QueuesDeleted uint64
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

// Traffic returns the broker's counts. It visits every queue and channel.
func (b *Broker) Traffic() Traffic {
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
	return Traffic{
		Consumed: all.Delivered - d.autoAckDeliveries - d.gets, ConsumedAutoAck: d.autoAckDeliveries - d.autoAckGets,
		Got: d.gets, GotAutoAck: d.autoAckGets, GotNothing: d.emptyGets, Acked: all.Acked - d.autoAcks,
		ToConfirm: t.toConfirm.Load(), Confirmed: t.confirmed.Load(), Returned: t.returned.Load(), Dropped: t.dropped.Load(),
		QueuesDeclared: t.queuesDeclared.Load(), QueuesCreated: t.queuesCreated.Load(), QueuesDeleted: t.queuesDeleted.Load(),
	}
}
