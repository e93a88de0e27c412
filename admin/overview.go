package admin

import (
	"github.com/warren/warren"
	"github.com/warren/warren/internal/version"
)

type overview struct {
	ProductName       string           `json:"product_name"`
	ProductVersion    string           `json:"product_version"`
	RabbitMQVersion   string           `json:"rabbitmq_version"`
	ManagementVersion string           `json:"management_version"`
	ClusterName       string           `json:"cluster_name"`
	Node              string           `json:"node"`
	RatesMode         string           `json:"rates_mode"`
	DisableStats      bool             `json:"disable_stats"`
	QueueTotalsOnly   bool             `json:"enable_queue_totals"`
	OperatorPolicies  bool             `json:"is_op_policy_updating_enabled"`
	DefaultQueueType  warren.QueueType `json:"default_queue_type"`
	ExchangeTypes     []exchangeType   `json:"exchange_types"`
	Listeners         []listener       `json:"listeners,omitzero"`
	MessageStats      messageStats     `json:"message_stats"`
	QueueTotals       depths           `json:"queue_totals"`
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
	memory
	Discards map[string]uint64 `json:"discards"`
}

type memory struct {
	Used    int64 `json:"memory"`
	Limit   int   `json:"memory_limit"`
	Blocked bool  `json:"blocked"`
}

func (c *call) memory(t warren.Totals) memory {
	return memory{t.Memory, c.broker.Options().MemoryLimit, t.Blocked}
}

func discardsByName(t warren.Totals) map[string]uint64 {
	counts := map[string]uint64{}
	for reason, count := range t.Discards {
		counts[reason.String()] = count
	}
	return counts
}

func (c *call) overview() (any, error) {
	release, hosts, since := c.release(), c.countedHosts(), c.baseline()
	o := overview{
		ProductName: "Warren", ProductVersion: version.Warren(), RabbitMQVersion: release.Version, ManagementVersion: release.Version,
		ClusterName: c.broker.ClusterName(), Node: node, RatesMode: ratesMode, DefaultQueueType: warren.Classic,
		OperatorPolicies: true, ExchangeTypes: c.exchangeTypes(),
	}
	for _, v := range hosts {
		o.ObjectTotals.Exchanges += len(v.Exchanges())
		o.ObjectTotals.Queues += len(v.Queues())
	}
	for _, connection := range c.connections() {
		o.ObjectTotals.Connections++
		o.ObjectTotals.Channels += len(connection.info.Channels)
	}
	if !c.has(monitoring) {
		o.QueueTotals, o.MessageStats, o.ObjectTotals.Consumers = since.sum(hosts...)
		return o, nil
	}
	t := c.broker.Totals()
	o.QueueTotals, o.MessageStats = since.describe(totalFigures(t), since.total)
	o.ObjectTotals.Consumers, o.Listeners = t.Consumers, c.listeners()
	o.Health = &health{c.memory(t), discardsByName(t)}
	return o, nil
}

func (c *call) whoAmI() (any, error) {
	return struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}{c.user.Name, c.user.Tags}, nil
}
