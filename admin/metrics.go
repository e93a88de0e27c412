package admin

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/warren/warren"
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
	{"warren_queue_memory_bytes", "The queue's messages, with their overhead.", func(s *warren.QueueStats) uint64 { return uint64(s.Bytes) }},
	{"warren_queue_messages_enqueued_total", "Messages that entered the queue.", func(s *warren.QueueStats) uint64 { return s.Enqueued }},
	{"warren_queue_messages_acked_total", "Messages acked, auto-acks included.", func(s *warren.QueueStats) uint64 { return s.Acked }},
	{"warren_queue_messages_dead_lettered_total", "Messages that the queue dead-lettered.", func(s *warren.QueueStats) uint64 { return s.DeadLettered }},
}

func (c *call) metrics() (any, error) {
	var labels []string
	var stats []warren.QueueStats
	for _, v := range c.broker.VirtualHosts() {
		for _, q := range v.Queues() {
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
	e.single("rabbitmq_connections", "Open connections.", connections)
	e.single("rabbitmq_channels", "Open channels.", channels)
	e.single("rabbitmq_queues", "Queues.", uint64(len(stats)))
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
	return document{"text/plain; version=0.0.4; charset=utf-8", e.Bytes()}, nil
}
