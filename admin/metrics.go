package admin

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/private"
	"github.com/warren/warren/internal/version"
)

// exposition is Prometheus's text format.
type exposition struct{ bytes.Buffer }

// family starts a metric. It is a counter if its name says so.
func (e *exposition) family(name, help string) {
	kind := "gauge"
	if strings.HasSuffix(name, "_total") {
		kind = "counter"
	}
	fmt.Fprintf(e, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
}

func (e *exposition) sample(name, labels string, value uint64) {
	line := append(append(append(e.AvailableBuffer(), name...), labels...), ' ')
	e.Write(append(strconv.AppendUint(line, value, 10), '\n'))
}

func (e *exposition) single(name, help string, value uint64) {
	e.family(name, help)
	e.sample(name, "", value)
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// label quotes a value. One that is not UTF-8 is spelled as in Go, and so is one
// that looks like such a spelling: two series with one name would fail a scrape.
func label(value string) string {
	if !utf8.ValidString(value) || strings.Contains(value, `\x`) {
		value = strconv.Quote(value)
	}
	return `"` + labelEscapes.Replace(value) + `"`
}

// A name starts with rabbitmq_ where it means the same there.
var queueMetrics = []struct {
	name, help string
	value      func(*warren.QueueStats) uint64
}{
	{"rabbitmq_queue_messages_ready", "Messages that wait for a consumer.", func(s *warren.QueueStats) uint64 { return uint64(s.Ready) }},
	{"rabbitmq_queue_messages_unacked", "Messages that are delivered and not settled.", func(s *warren.QueueStats) uint64 { return uint64(s.Unacked) }},
	{"rabbitmq_queue_messages", "Ready, unacked and delayed messages, and dead letters that wait for their target.", func(s *warren.QueueStats) uint64 { return uint64(s.Ready + s.Unacked + s.DeadLetters + s.Delayed) }},
	{"rabbitmq_queue_consumers", "Consumers on the queue.", func(s *warren.QueueStats) uint64 { return uint64(s.Consumers) }},
	{"rabbitmq_queue_messages_published_total", "Messages that entered the queue.", func(s *warren.QueueStats) uint64 { return s.Enqueued }},
	{"warren_queue_memory_bytes", "The queue's messages, with their overhead.", func(s *warren.QueueStats) uint64 { return uint64(s.Bytes) }},
	{"warren_queue_messages_enqueued_total", "Messages that entered the queue.", func(s *warren.QueueStats) uint64 { return s.Enqueued }},
	{"warren_queue_messages_acked_total", "Messages acked, auto-acks included.", func(s *warren.QueueStats) uint64 { return s.Acked }},
	{"warren_queue_messages_dead_lettered_total", "Messages that the queue dead-lettered.", func(s *warren.QueueStats) uint64 { return s.DeadLettered }},
}

// identity has the series that RabbitMQ's dashboards join all others with.
func (e *exposition) identity(c *call) {
	e.family("rabbitmq_identity_info", "The names of the node and the cluster.")
	e.sample("rabbitmq_identity_info", fmt.Sprintf(`{rabbitmq_cluster=%s,rabbitmq_endpoint="aggregated",rabbitmq_node=%s}`,
		label(c.broker.ClusterName()), label(node)), 1)
	e.family("rabbitmq_build_info", "The release that is followed, and Warren's own version.")
	e.sample("rabbitmq_build_info", fmt.Sprintf(`{product_name="Warren",product_version=%s,rabbitmq_version=%s}`,
		label(version.Warren()), label(c.release().Version)), 1)
}

func (e *exposition) traffic(totals warren.Totals, t private.Traffic) {
	const messages = "rabbitmq_global_messages_"
	e.single(messages+"received_total", "Publishes, whether or not a queue took them.", totals.Published+t.Returned+t.Dropped)
	e.single(messages+"received_confirm_total", "Publishes on channels in confirm mode.", t.ToConfirm)
	e.single(messages+"confirmed_total", "Publishes in confirm mode whose outcome was reported.", t.Confirmed)
	e.single(messages+"routed_total", "Messages that entered a queue, once for each queue.", totals.Enqueued)
	e.single(messages+"unroutable_dropped_total", "Publishes that matched no queue, unknown to their publishers.", t.Dropped)
	e.single(messages+"unroutable_returned_total", "Publishes that matched no queue, whose publishers were told.", t.Returned)
	e.single(messages+"delivered_consume_manual_ack_total", "Deliveries to consumers that ack.", t.Consumed)
	e.single(messages+"delivered_consume_auto_ack_total", "Deliveries to auto-ack consumers.", t.ConsumedAutoAck)
	e.single(messages+"delivered_get_manual_ack_total", "Gets that must be acked.", t.Got)
	e.single(messages+"delivered_get_auto_ack_total", "Gets with auto-ack.", t.GotAutoAck)
	e.single(messages+"get_empty_total", "Gets that found no message.", t.GotNothing)
	e.single(messages+"acknowledged_total", "Messages that consumers acked.", t.Acked)
	e.single("rabbitmq_queues_declared_total", "Declares of queues, new or not.", t.QueuesDeclared)
	e.single("rabbitmq_queues_created_total", "Queues created.", t.QueuesCreated)
	e.single("rabbitmq_queues_deleted_total", "Queues deleted.", t.QueuesDeleted)
}

func (c *call) metrics() (any, error) {
	var queues uint64
	var labels []string
	var stats []warren.QueueStats
	for _, v := range c.broker.VirtualHosts() {
		for _, q := range v.Queues() {
			queues++
			if isBusScratchQueue(q) {
				continue
			}
			labels, stats = append(labels, "{queue="+label(q.Name())+",vhost="+label(v.Name())+"}"), append(stats, q.Stats())
		}
	}
	var connections, channels, blocked uint64
	for _, connection := range c.connections() {
		connections, channels = connections+1, channels+uint64(connection.Channels)
	}
	t := c.broker.Totals()
	if t.Blocked {
		blocked = 1
	}

	var e exposition
	e.identity(c)
	e.traffic(t, frontend.Management.Traffic(c.broker))
	e.single("rabbitmq_connections", "Open connections.", connections)
	e.single("rabbitmq_channels", "Open channels.", channels)
	e.single("rabbitmq_queues", "Queues.", queues)
	e.single("rabbitmq_consumers", "Consumers.", uint64(t.Consumers))
	e.single("rabbitmq_alarms_memory_used_watermark", "1 while publishers are blocked.", blocked)
	e.single("rabbitmq_global_messages_delivered_total", "Deliveries to consumers and gets.", t.Delivered)
	e.single("rabbitmq_global_messages_redelivered_total", "Deliveries of messages that had been delivered before.", t.Redelivered)
	e.single("warren_messages_published_total", "Publishes that some queue took.", t.Published)
	e.single("warren_messages_acked_total", "Messages acked, auto-acks included.", t.Acked)
	e.single("warren_messages_dead_lettered_total", "Messages dead-lettered.", t.DeadLettered)
	e.single("warren_memory_bytes", "What counts towards the memory limit.", uint64(t.Memory))
	e.single("warren_memory_limit_bytes", "The memory limit.", uint64(c.broker.Options().MemoryLimit))
	e.family("warren_messages_discarded_total", "Messages that the broker dropped.")
	for reason := warren.ReasonRejected; reason.String() != ""; reason++ {
		e.sample("warren_messages_discarded_total", "{reason="+label(reason.String())+"}", t.Discards[reason])
	}
	for _, m := range queueMetrics {
		e.family(m.name, m.help)
		for i := range stats {
			e.sample(m.name, labels[i], m.value(&stats[i]))
		}
	}
	c.busMetrics(&e)
	return document{"text/plain; version=0.0.4; charset=utf-8", e.Bytes()}, nil
}
