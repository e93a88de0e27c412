package conformance

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
)

// The file goes from Warren to each server, and from there to another Warren.
func TestDefinitionsSurviveTheWayToRabbitMQAndBack(t *testing.T) {
	p := newManagementPair(t)
	file, err := os.ReadFile("../definitions/testdata/shop.json")
	require.NoError(t, err)
	load := func(text string, options *definitions.Options) (*warren.Broker, warren.VirtualHostInfo) {
		b, _ := startWarren(t)
		_, err := b.DeclareVirtualHost(p.name, &warren.VirtualHostOptions{Description: "the web shop", DefaultQueueType: warren.Classic})
		require.NoError(t, err)
		_, err = definitions.Import(b, strings.NewReader(text), options)
		require.NoError(t, err)
		v, err := b.VirtualHost(p.name)
		require.NoError(t, err)
		info := v.Info()
		info.VirtualHostOptions = warren.VirtualHostOptions{} // RabbitMQ keeps those of one that exists
		return b, info
	}
	first, want := load(p.expand(strings.NewReplacer(`"shop"`, `"$"`, `"app"`, `"$"`, `$"`, `\u0024"`).Replace(string(file))), nil)
	require.NoError(t, first.DeleteUser("guest")) // which other tests log in as
	var export strings.Builder
	require.NoError(t, definitions.Export(first, &export))

	p.send(204, "POST definitions", strings.ReplaceAll(export.String(), "$", `\u0024`))
	defer p.send(204, "DELETE users/$", "")
	app := p
	app.user = p.name
	app.send(200, "GET whoami", "")

	for _, s := range p.servers {
		exported := func(path string) string {
			text, err := json.Marshal(p.ask(t, s, "GET "+path, "").body)
			require.NoError(t, err)
			return string(text)
		}
		_, got := load(exported("definitions/$"), &definitions.Options{VirtualHost: p.name})
		assert.Equal(t, want, got)

		var whole map[string]any
		require.NoError(t, json.Unmarshal([]byte(exported("definitions")), &whole))
		second, got := load(keepOwn(t, whole, p.name), nil)
		assert.Equal(t, want, got)
		_, err = second.Connect(&warren.ConnectOptions{VirtualHost: p.name, Credentials: &warren.Credentials{User: p.name, Password: "secret"}})
		assert.NoError(t, err)
	}
}

// keepOwn leaves out what other tests have on the server at that moment.
func keepOwn(t *testing.T, export map[string]any, name string) string {
	for section, value := range export {
		if items, isList := value.([]any); isList {
			export[section] = slices.DeleteFunc(items, func(item any) bool {
				fields := item.(map[string]any)
				return fields["name"] != name && fields["vhost"] != name
			})
		}
	}
	text, err := json.Marshal(export)
	require.NoError(t, err)
	return string(text)
}

// madeAs wants a queue of that type. Only the same type can be declared again.
func (p managementPair) madeAs(queue, queueType string) {
	p.t.Helper()
	p.send(204, "PUT queues/$/"+queue, `{"durable":true,"arguments":{"x-queue-type":"`+queueType+`"}}`)
}

func TestFieldsThatAreOnlyExportedAreNotRead(t *testing.T) {
	p := newManagementPair(t)
	imported := func(text string) {
		for _, s := range p.servers {
			require.Less(t, p.ask(t, s, "POST definitions", text).status, 300)
		}
	}
	p.send(201, "PUT queues/$/put", `{"durable":true,"type":"quorum"}`)
	p.madeAs("put", "classic")
	imported(`{"vhosts":[{"name":"$","default_queue_type":"quorum"}],"queues":[{"vhost":"$","name":"a","type":"quorum"}]}`)
	p.madeAs("a", "classic")

	imported(`{"vhosts":[{"name":"$","metadata":{"default_queue_type":"quorum"}}],"queues":[{"vhost":"$","name":"b","type":"classic"}]}`)
	p.madeAs("b", "quorum")
	imported(`{"vhosts":[{"name":"$"}],"queues":[{"vhost":"$","name":"c"}]}`)
	p.madeAs("c", "classic")
	p.send(204, "PUT vhosts/$", `{"metadata":{"default_queue_type":"quorum"}}`)
	p.send(201, "PUT queues/$/d", `{"durable":true}`)
	p.madeAs("d", "classic")
}

func TestAnyBase64IsAPasswordHash(t *testing.T) {
	p := newManagementPair(t)
	p.send(201, "PUT users/$", `{"password_hash":"SCRUBBED","tags":"management"}`)
	defer p.send(204, "DELETE users/$", "")
	user := p
	user.user = p.name
	user.send(401, "GET whoami", "")
}
