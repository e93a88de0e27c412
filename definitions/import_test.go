package definitions_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
)

var shop = string(must(os.ReadFile("testdata/shop.json")))

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newBroker(t testing.TB) *warren.Broker {
	b := warren.New()
	t.Cleanup(func() { b.Close() })
	return b
}

func load(b *warren.Broker, text string) (definitions.Report, error) {
	return definitions.Import(b, strings.NewReader(text), nil)
}

func exported(t testing.TB, b *warren.Broker) string {
	var text strings.Builder
	require.NoError(t, definitions.Export(b, &text))
	return text.String()
}

func TestAFileGivesItsTopologyPoliciesAndUsers(t *testing.T) {
	b := newBroker(t)
	report := must(load(b, shop))
	assert.Equal(t, "vhosts: 1, users: 1, exchanges: 2, queues: 2, bindings: 3, policies: 2", report.String())

	v := must(b.VirtualHost("shop"))
	billing := must(v.Queue("billing")).Info()
	assert.Equal(t, warren.Quorum, billing.Type)
	assert.Equal(t, warren.Table{"dead-letter-exchange": "failed", "max-length-bytes": int64(5e9)}, billing.EffectivePolicy)
	assert.Len(t, must(v.Exchange("orders")).Route("order.lost", warren.Table{"count": 2}), 2)
	assert.Equal(t, []string{"management", "policymaker"}, must(b.Authenticate(warren.Credentials{User: "app", Password: "secret"})).Tags)
	assert.Contains(t, b.Permissions(), warren.Permissions{User: "app", VirtualHost: "shop", Configure: "^$", Write: "^orders$", Read: ".*"})
}

func TestMissingFieldsHaveDefaultsAndUnknownKeysAreIgnored(t *testing.T) {
	b := newBroker(t)
	must(load(b, `{"comment": [1], "users": null, "queues": [{"name": "q", "colour": "red", "arguments": []}]}`))
	info := must(b.Queue("q")).Info()
	assert.True(t, info.Durable)
	assert.False(t, info.AutoDelete)
}

func TestAFileAsEditorsSaveItGivesTheSameResult(t *testing.T) {
	vhostOf := func(text string) warren.VirtualHostInfo {
		b := newBroker(t)
		must(load(b, text))
		return must(b.VirtualHost("shop")).Info()
	}
	assert.Equal(t, vhostOf(shop), vhostOf("\uFEFF"+strings.ReplaceAll(shop, "\n", "\r\n")+"\r\n\t "))
}

func TestAFileThatCannotBeReadSaysWhy(t *testing.T) {
	for text, want := range map[string]string{
		" \n":                              "it is empty",
		"\xff\xfe{\x00}\x00":               "it is not UTF-8",
		"{\"queues\": [\n  {},\n]}":        "line 2, column 5: JSON allows no trailing comma before ']'",
		"{\"queues\": [":                   "line 1, column 12: unexpected end",
		"[]":                               "it is not a JSON object",
		`{"name": "package"}`:              "none of the sections of a definitions file",
		`{"queues": {}}`:                   `line 1: "queues" must be a list`,
		strings.Repeat("[", 1_000_000):     "exceeded max depth",
		`{"queues": [{"name": 7}]}`:        `: "name" must be a string, not a JSON number`,
		`{"users": [{"name": "a\n"}, {}]}`: "users[1]: \"name\" is missing",
	} {
		_, err := load(newBroker(t), text)
		assert.ErrorContains(t, err, want)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAFilePastTheLimitIsRefused(t *testing.T) {
	_, err := definitions.Import(newBroker(t), endless{}, nil)
	assert.ErrorContains(t, err, "larger than the limit of 64 MiB")
}

func TestAnErrorListsEveryProblemAndNothingIsApplied(t *testing.T) {
	b := newBroker(t)
	before := exported(t, b)
	_, err := load(b, `{
		"users": [{"name": "guest", "password": "changed"}],
		"queues": [{"name": "good"},
			{"name": "bad", "arguments": {"x-message-ttl": -1}}],
		"exchanges": [{"name": "x"}],
		"bindings": [{"source": "amq.topic", "destination": "mis\u001bsing", "destination_type": "queue"},
			{"source": "amq.topic", "destination": "bad", "destination_type": "queue"}]}`)
	require.ErrorContains(t, err, "3 problems")
	assert.ErrorContains(t, err, `line 4, queues[1]: invalid arg 'x-message-ttl'`)
	assert.ErrorContains(t, err, `line 5, exchanges[0]: "type" is missing`)
	assert.ErrorContains(t, err, `line 6, bindings[0]: no queue 'mis\x1bsing'`)
	assert.Equal(t, before, exported(t, b))
}

func TestWhatWarrenDoesNotDoIsSkippedAndNamed(t *testing.T) {
	b := newBroker(t)
	report := must(load(b, `{
		"parameters": [{"component": "shovel", "name": "away", "value": {}}],
		"policies": [{"name": "ha", "pattern": "", "definition": {"ha-mode": "all", "max-length": 1}}],
		"exchanges": [{"name": "dice", "type": "x-recent-history"}],
		"queues": [{"name": "log", "durable": true, "arguments": {"x-queue-type": "stream"}}, {"name": "q"}],
		"bindings": [{"source": "dice", "destination": "log", "destination_type": "queue"}]}`))
	require.Len(t, report.Skipped, 4)
	for i, name := range []string{"shovel 'away'", "ha-mode", "x-recent-history", "exchange 'dice' was skipped"} {
		assert.Contains(t, report.Skipped[i], name)
	}
	assert.Equal(t, warren.Table{"max-length": int64(1)}, must(b.Queue("q")).Info().EffectivePolicy)
}

func TestAnExistingQueueStaysAsItIsAndCanBeBound(t *testing.T) {
	b := newBroker(t)
	q := must(b.DeclareQueue("q", &warren.QueueOptions{MaxLength: 1}))
	report := must(load(b, `{"queues": [{"name": "q"}],
		"bindings": [{"source": "amq.fanout", "destination": "q", "destination_type": "queue"}]}`))
	assert.Contains(t, report.String(), "the existing queue stays as it is")
	assert.Equal(t, []*warren.Queue{q}, must(b.Exchange("amq.fanout")).Route("", nil))
}

func TestAnExportImportsToTheSameExport(t *testing.T) {
	first, second := newBroker(t), newBroker(t)
	must(load(first, shop))
	must(first.DeclareExchange("later", warren.Topic, &warren.ExchangeOptions{Delayed: true}))
	must(must(first.DeclareQueue("", nil)).Bind(must(first.Exchange("later")), "#", nil))
	text := exported(t, first)
	assert.Empty(t, must(load(second, text)).Skipped)
	assert.Equal(t, text, exported(t, second))
	assert.Contains(t, text, "x-delayed-message")
}

func TestOneVirtualHostCanBeMovedToAnother(t *testing.T) {
	b := newBroker(t)
	must(load(b, shop))
	from, to := must(b.VirtualHost("shop")), must(b.DeclareVirtualHost("staging", nil))
	var text strings.Builder
	require.NoError(t, definitions.ExportVirtualHost(from, &text))
	must(definitions.Import(b, strings.NewReader(text.String()), &definitions.Options{VirtualHost: "staging"}))
	assert.Equal(t, from.Info().Queues, to.Info().Queues)
	assert.Equal(t, from.Info().Bindings, to.Info().Bindings)
}

func TestWorkGrowsWithTheFileAndNoFaster(t *testing.T) {
	allocations := func(n int) float64 {
		var queues, bindings []string
		for i := range n {
			queues = append(queues, fmt.Sprintf(`{"name": "q%d"}`, i))
			bindings = append(bindings, fmt.Sprintf(`{"source": "amq.topic", "destination": "q%d", "destination_type": "queue", "routing_key": "k.%[1]d"}`, i))
		}
		text := fmt.Sprintf(`{"queues": [%s], "bindings": [%s]}`, strings.Join(queues, ","), strings.Join(bindings, ","))
		return testing.AllocsPerRun(1, func() { assert.Equal(t, n, must(load(newBroker(t), text)).Queues) })
	}
	assert.Less(t, allocations(10_000), 11*allocations(1000))
}

func FuzzImportIsAllOrNothing(f *testing.F) {
	f.Add(shop)
	f.Add(`{"queues": [{"name": "q", "arguments": {"a": [1e400, {}]}}], "vhosts": [{"name": "/"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		b := newBroker(t)
		before := exported(t, b)
		if _, err := load(b, text); err != nil {
			require.Equal(t, before, exported(t, b))
		} else {
			_, err := load(newBroker(t), exported(t, b))
			require.NoError(t, err)
		}
	})
}
