package observability

import (
	"bytes"
	"net/http/httptest"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
)

// oddNames has the label that each name should get.
var oddNames = map[string]string{
	"plain": "plain", `say "hi"`: `say "hi"`, `back\slash`: `back\slash`, "two\nlines": "two\nlines",
	`a"} 1 # {b`: `a"} 1 # {b`, "兎": "兎", "\xff": `"\xff"`,
}

// scrape returns a broker that has one message in each oddly named queue, and its metrics.
func scrape(t *testing.T) (*warren.Broker, []byte) {
	b := warren.New()
	t.Cleanup(func() { b.Close() })
	for name := range oddNames {
		q, err := b.DeclareQueue(name, nil)
		require.NoError(t, err)
		require.NoError(t, q.Publish(t.Context(), warren.Message{}))
	}
	answer := httptest.NewRecorder()
	admin.New(b, &admin.Options{GuardedByApplication: true}).ServeHTTP(answer, httptest.NewRequest("GET", "/metrics", nil))
	return b, answer.Body.Bytes()
}

func TestPrometheusReadsTheMetricsWithOddNamesIntact(t *testing.T) {
	_, text := scrape(t)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	require.NoError(t, err)
	depths := map[string]float64{}
	for _, m := range families["rabbitmq_queue_messages_ready"].GetMetric() {
		depths[m.GetLabel()[0].GetValue()] = m.GetGauge().GetValue()
	}
	for _, label := range oddNames {
		assert.EqualValues(t, 1, depths[label], label)
	}
}

func TestPrometheussLinterFindsNothing(t *testing.T) {
	_, text := scrape(t)
	problems, err := promlint.New(bytes.NewReader(text)).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestTheCollectorAgreesWithTheHandler(t *testing.T) {
	b, text := scrape(t)
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(Collector{b})
	assert.NoError(t, testutil.GatherAndCompare(registry, bytes.NewReader(text), "rabbitmq_queue_messages_ready", "rabbitmq_queue_messages_unacked"))
}
