package observability

import (
	"strconv"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/warren/warren"
)

var (
	queueLabels = []string{"vhost", "queue"}

	ready     = prometheus.NewDesc("rabbitmq_queue_messages_ready", "Messages that wait for a consumer.", queueLabels, nil)
	unacked   = prometheus.NewDesc("rabbitmq_queue_messages_unacked", "Messages that are delivered and not settled.", queueLabels, nil)
	discarded = prometheus.NewDesc("warren_messages_discarded_total", "Messages that the broker dropped.", []string{"reason"}, nil)
)

// Collector puts a broker's figures in an application's own registry, so that
// there is no second endpoint to scrape.
type Collector struct{ Broker *warren.Broker }

// Describe implements [prometheus.Collector].
func (Collector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- ready
	descriptions <- unacked
	descriptions <- discarded
}

// Collect implements [prometheus.Collector].
func (c Collector) Collect(metrics chan<- prometheus.Metric) {
	for _, v := range c.Broker.VirtualHosts() {
		for _, q := range v.Queues() {
			stats, labels := q.Stats(), []string{label(v.Name()), label(q.Name())}
			metrics <- prometheus.MustNewConstMetric(ready, prometheus.GaugeValue, float64(stats.Ready), labels...)
			metrics <- prometheus.MustNewConstMetric(unacked, prometheus.GaugeValue, float64(stats.Unacked), labels...)
		}
	}
	for reason, count := range c.Broker.Totals().Discards {
		metrics <- prometheus.MustNewConstMetric(discarded, prometheus.CounterValue, float64(count), reason.String())
	}
}

// label quotes a name that is not UTF-8, which Prometheus would refuse.
func label(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	return strconv.Quote(name)
}
