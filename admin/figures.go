package admin

import "github.com/warren/warren"

// figures are the counts and depths of a queue, or the sums for several.
type figures struct {
	published, delivered, acked, redelivered, deadLettered, discarded int64
	ready, unacked, messages                                          int64
}

func figuresOf(s warren.QueueStats) figures {
	return figures{
		int64(s.Enqueued), int64(s.Delivered), int64(s.Acked), int64(s.Redelivered), int64(s.DeadLettered), int64(s.Discarded),
		int64(s.Ready), int64(s.Unacked), int64(s.Ready + s.Unacked + s.DeadLetters),
	}
}

// totalFigures counts a publish once, however many queues took it.
func totalFigures(t warren.Totals) figures {
	f := figuresOf(t.QueueStats)
	f.published = int64(publishes(t))
	return f
}

// publishes counts all that publishers sent, as RabbitMQ does, taken or not.
func publishes(t warren.Totals) uint64 {
	return t.Published + t.Refused + t.Discards[warren.ReasonUnroutable]
}

func (f figures) plus(g figures) figures {
	return figures{
		f.published + g.published, f.delivered + g.delivered, f.acked + g.acked, f.redelivered + g.redelivered,
		f.deadLettered + g.deadLettered, f.discarded + g.discarded, f.ready + g.ready, f.unacked + g.unacked, f.messages + g.messages,
	}
}

type depths struct {
	Messages        int64   `json:"messages"`
	MessagesDetails details `json:"messages_details"`
	Ready           int64   `json:"messages_ready"`
	ReadyDetails    details `json:"messages_ready_details"`
	Unacked         int64   `json:"messages_unacknowledged"`
	UnackedDetails  details `json:"messages_unacknowledged_details"`
}

type messageStats struct {
	Publish           int64   `json:"publish"`
	PublishDetails    details `json:"publish_details"`
	DeliverGet        int64   `json:"deliver_get"`
	DeliverGetDetails details `json:"deliver_get_details"`
	Ack               int64   `json:"ack"`
	AckDetails        details `json:"ack_details"`
	Redeliver         int64   `json:"redeliver"`
	RedeliverDetails  details `json:"redeliver_details"`
	DeadLettered      int64   `json:"dead_lettered"`
	Discarded         int64   `json:"discarded"`
}

// describe returns figures with their rates, given what they were at the baseline.
func (b baseline) describe(now, then figures) (depths, messageStats) {
	d := depths{
		now.messages, b.depth(now.messages, then.messages),
		now.ready, b.depth(now.ready, then.ready),
		now.unacked, b.depth(now.unacked, then.unacked),
	}
	return d, messageStats{
		now.published, b.count(now.published, then.published),
		now.delivered, b.count(now.delivered, then.delivered),
		now.acked, b.count(now.acked, then.acked),
		now.redelivered, b.count(now.redelivered, then.redelivered),
		now.deadLettered, now.discarded,
	}
}

// sum is describe for all the queues of some virtual hosts.
func (b baseline) sum(hosts ...*warren.VirtualHost) (_ depths, _ messageStats, consumers int) {
	var now, then figures
	for _, v := range hosts {
		for _, q := range v.Queues() {
			s := q.Stats()
			now, then, consumers = now.plus(figuresOf(s)), then.plus(b.queues[q]), consumers+s.Consumers
		}
	}
	d, m := b.describe(now, then)
	return d, m, consumers
}
