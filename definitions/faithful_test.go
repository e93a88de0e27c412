package definitions_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
)

func assertSkipped(t *testing.T, report definitions.Report, want ...string) {
	t.Helper()
	require.Len(t, report.Skipped, len(want), report)
	for i, text := range want {
		assert.Contains(t, report.Skipped[i], text)
	}
}

func TestFieldsThatRabbitMQDoesNotReadHaveNoEffect(t *testing.T) {
	b := newBroker(t)
	report := must(load(b, `{
		"vhosts": [{"name": "a", "metadata": {"default_queue_type": "quorum"}}, {"name": "b", "default_queue_type": "quorum"}],
		"queues": [{"name": "q", "type": "quorum", "Durable": false}, {"name": "q", "vhost": "a", "type": "classic"}, {"name": "q", "vhost": "b"}]}`))
	for vhost, want := range map[string]warren.QueueType{"/": warren.Classic, "a": warren.Quorum, "b": warren.Classic} {
		info := must(must(b.VirtualHost(vhost)).Queue("q")).Info()
		assert.Equal(t, []any{want, true}, []any{info.Type, info.Durable}, vhost)
	}
	assertSkipped(t, report, `"default_queue_type" of vhost 'b'`, "so it is classic", "so it is quorum")
}

func folder(t *testing.T, files map[string]string) string {
	path := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(path, name), []byte(text), 0o600))
	}
	return path
}

func TestAFolderIsImportedInOrderOfNameAndAllOrNothing(t *testing.T) {
	const bindings = `{"bindings": [{"source": "amq.fanout", "destination": "q", "destination_type": "queue"}]}`
	const queues = `{"queues": [{"name": "q"}]}`
	b := newBroker(t)
	for want, files := range map[string]map[string]string{
		"1.json, line 1, bindings[0]: no queue 'q'": {"1.json": bindings, "2.json": queues},
		"notes.txt: line 1, column 1":               {"1.json": queues, "notes.txt": "#"},
	} {
		_, err := definitions.ImportFile(b, folder(t, files), nil)
		assert.ErrorContains(t, err, want)
		assert.Empty(t, must(b.VirtualHost("/")).Queues())
	}
	report := must(definitions.ImportFile(b, folder(t, map[string]string{"1.json": queues, "2.json": bindings, ".keep": ""}), nil))
	assert.Equal(t, definitions.Report{Queues: 1, Bindings: 1}, report)
}

func TestAUserWithAScrubbedHashExistsAndCannotLogIn(t *testing.T) {
	b := newBroker(t)
	report := must(load(b, `{"users": [{"name": "a", "password_hash": "SCRUBBED"}, {"name": "b", "password_hash": "AAAA", "hashing_algorithm": "bcrypt"}],
		"permissions": [{"user": "a", "configure": "", "write": "", "read": "^(?!x)(?!y)"}]}`))
	assertSkipped(t, report, "user 'a'", "user 'b'")
	for _, password := range []string{"", "SCRUBBED"} {
		_, err := b.Authenticate(warren.Credentials{User: "a", Password: password})
		assert.ErrorIs(t, err, warren.ErrAccessRefused)
	}
	_, err := load(b, `{"users": [{"name": "c", "password_hash": "${HASH}"}]}`)
	assert.ErrorContains(t, err, "base64", "RabbitMQ refuses this too")
}

func TestBindingsOfWhatAnExportLeavesOutAreSkipped(t *testing.T) {
	const rest = `"queues": [{"name": "q"}], "bindings": [
		{"source": "amq.rabbitmq.log", "destination": "q", "destination_type": "queue"},
		{"source": "amq.topic", "destination": "amq.gen-1", "destination_type": "queue"},
		{"source": "internal", "destination": "q", "destination_type": "queue"}]}`
	assertSkipped(t, must(load(newBroker(t), `{"rabbitmq_version": "4.2.5", `+rest)), "exchange 'amq.rabbitmq.log'", "queue 'amq.gen-1'", "exchange 'internal'")
	_, err := load(newBroker(t), "{"+rest)
	assert.EqualError(t, err, "definitions not imported: line 4, bindings[2]: no exchange 'internal' in vhost '/'")
}

func brokerOf(t *testing.T, release string) *warren.Broker {
	b := must(warren.Open(&warren.Options{Release: release}))
	t.Cleanup(func() { b.Close() })
	return b
}

func TestAFileOf43LoadsOnEitherRelease(t *testing.T) {
	const text = `{"rabbit_version": "4.3.5",
		"policies": [{"name": "p", "pattern": "", "definition": {"delayed-retry-type": "all", "delayed-retry-min": 5, "max-length": 1}}],
		"queues": [{"name": "q", "arguments": {"x-queue-type": "quorum", "x-delayed-retry-max": 9}}, {"name": "r", "arguments": {"x-queue-type": ""}}]}`
	older, newer := brokerOf(t, "4.2"), brokerOf(t, "4.3")
	assertSkipped(t, must(load(older, text)), "delayed-retry-min, delayed-retry-type in policy 'p'", "x-delayed-retry-max of queue 'q'")
	assertSkipped(t, must(load(newer, text)))
	assert.Len(t, must(older.Queue("q")).Info().EffectivePolicy, 1)
	assert.Len(t, must(newer.Queue("q")).Info().EffectivePolicy, 3)
	assert.Contains(t, exported(t, newer), `"rabbit_version": "4.3.5"`)
}

func TestQueuesThat43DeniesAreSkipped(t *testing.T) {
	b := brokerOf(t, "4.3")
	must(b.DeclareQueue("by handle", nil))
	report := must(load(b, `{"queues": [{"name": "a", "durable": false}, {"name": "b", "arguments": {"x-queue-master-locator": "random"}}],
		"bindings": [{"source": "amq.topic", "destination": "a", "destination_type": "queue"},
			{"source": "amq.topic", "destination": "by handle", "destination_type": "queue"}]}`))
	assertSkipped(t, report, "not durable", "queue_master_locator", "queue 'a' was skipped")
	assert.Equal(t, 1, report.Bindings)
}

func TestOneFaultGivesOneLineThatNamesIt(t *testing.T) {
	const sound = `{"vhosts": [{"name": "v"}], "users": [{"name": "u"}],
		"permissions": [{"user": "u", "vhost": "v", "configure": "", "write": "", "read": ""}, {"user": "u", "configure": "c", "write": "", "read": ""}],
		"policies": [{"name": "p", "vhost": "v", "pattern": "", "definition": {"max-length": 1}}],
		"exchanges": [{"name": "x", "vhost": "v", "type": "x-consistent-hash"}],
		"queues": [{"name": "q", "vhost": "v"}],
		"bindings": [{"source": "x", "vhost": "v", "destination": "q", "destination_type": "queue", "routing_key": "1"}]}`
	must(load(newBroker(t), sound))
	for _, c := range []struct{ from, to, want string }{
		{`{"name": "v"}`, ``, "permissions[0]: vhost v not found"},
		{`{"name": "v"}`, `{}`, `vhosts[0]: "name" is missing`},
		{`{"name": "v"}`, `{"name": "v", "metadata": {"default_queue_type": "odd"}}`, "unsupported queue type"},
		{`{"name": "u"}`, ``, "permissions[0]: no user 'u'"},
		{`{"name": "u"}`, `{"name": "u", "password_hash": "?"}`, "users[0]"},
		{`"configure": "", "write": "", `, ``, `"configure" and "write" are missing`},
		{`, "definition": {"max-length": 1}`, ``, `"definition" is missing`},
		{`"name": "x", `, ``, `exchanges[0]: "name" is missing`},
		{`x-consistent-hash`, `x-delayed-message`, `"x-delayed-type" is missing`},
		{`[{"name": "q", "vhost": "v"}]`, `{}`, `"queues" must be a list`},
		{`"q", "vhost": "v"`, `"q", "vhost": "w"`, "queues[0]: vhost w not found"},
		{`"q", "vhost": "v"`, `"q", "vhost": "v", "durable": 1`, `queues[0]: "durable" must be`},
		{`"source": "x", `, ``, `"source" is missing`},
		{`"source": "x", "vhost": "v"`, `"source": "x"`, `"vhost" is missing`},
		{`, "destination_type": "queue"`, ``, `"destination_type" is missing`},
		{`, "routing_key": "1"`, ``, `"routing_key" is missing`},
	} {
		_, err := load(newBroker(t), strings.Replace(sound, c.from, c.to, 1))
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "\n")
	}
}
