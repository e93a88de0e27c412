package admin

import (
	"github.com/warren/warren"
	"github.com/warren/warren/internal/rabbit"
	"github.com/warren/warren/internal/version"
)

// node stands where RabbitMQ names the member of a cluster.
const node = "warren"

type depths struct {
	Messages int `json:"messages"`
	Ready    int `json:"messages_ready"`
	Unacked  int `json:"messages_unacknowledged"`
}

func (d *depths) add(s warren.QueueStats) {
	d.Ready, d.Unacked = d.Ready+s.Ready, d.Unacked+s.Unacked
	d.Messages += s.Ready + s.Unacked + s.DeadLetters + s.Delayed
}

type messageStats struct {
	Publish      uint64 `json:"publish"`
	DeliverGet   uint64 `json:"deliver_get"`
	Ack          uint64 `json:"ack"`
	Redeliver    uint64 `json:"redeliver"`
	DeadLettered uint64 `json:"dead_lettered"`
	Discarded    uint64 `json:"discarded"`
}

func (m *messageStats) add(c warren.Counters) {
	m.Publish += c.Enqueued
	m.DeliverGet += c.Delivered
	m.Ack += c.Acked
	m.Redeliver += c.Redelivered
	m.DeadLettered += c.DeadLettered
	m.Discarded += c.Discarded
}

type overview struct {
	ProductName       string       `json:"product_name"`
	ProductVersion    string       `json:"product_version"`
	RabbitMQVersion   string       `json:"rabbitmq_version"`
	ManagementVersion string       `json:"management_version"`
	ClusterName       string       `json:"cluster_name"`
	Node              string       `json:"node"`
	MessageStats      messageStats `json:"message_stats"`
	QueueTotals       depths       `json:"queue_totals"`
	ObjectTotals      struct {
		Connections int `json:"connections"`
		Channels    int `json:"channels"`
		Consumers   int `json:"consumers"`
		Exchanges   int `json:"exchanges"`
		Queues      int `json:"queues"`
	} `json:"object_totals"`
	Health *health `json:"warren,omitempty"`
}

// health is about the whole broker, so only those who monitor it get it.
type health struct {
	Memory      int64             `json:"memory"`
	MemoryLimit int               `json:"memory_limit"`
	Blocked     bool              `json:"blocked"`
	Discards    map[string]uint64 `json:"discards"`
}

func (c *call) overview() (any, error) {
	release := rabbit.ReleaseNamed(c.broker.Options().Release)
	o := overview{
		ProductName: "Warren", ProductVersion: version.Warren(), RabbitMQVersion: release.Version,
		ManagementVersion: release.Version, ClusterName: node, Node: node,
	}
	count := func(s warren.QueueStats) {
		o.MessageStats.add(s.Counters)
		o.QueueTotals.add(s)
		o.ObjectTotals.Consumers += s.Consumers
	}
	for _, v := range c.countedHosts() {
		queues := v.Queues()
		o.ObjectTotals.Exchanges += len(v.Exchanges())
		o.ObjectTotals.Queues += len(queues)
		for i := 0; i < len(queues) && !c.has(monitoring); i++ {
			count(queues[i].Stats())
		}
	}
	for _, connection := range c.connections() {
		o.ObjectTotals.Connections++
		o.ObjectTotals.Channels += len(connection.info.Channels)
	}
	if c.has(monitoring) {
		t := c.broker.Totals()
		count(t.QueueStats)
		o.MessageStats.Publish = t.Published + t.Discards[warren.ReasonUnroutable]
		o.Health = &health{t.Memory, c.broker.Options().MemoryLimit, t.Blocked, map[string]uint64{}}
		for reason, count := range t.Discards {
			o.Health.Discards[reason.String()] = count
		}
	}
	return o, nil
}

func (c *call) whoAmI() (any, error) {
	return struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}{c.user.Name, c.user.Tags}, nil
}
