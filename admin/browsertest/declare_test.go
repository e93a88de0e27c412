package browsertest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestAnEmptyBrokerIsFilledAndEmptiedAgain(t *testing.T) {
	p := newTab(t)
	p.expected = "400|404"
	p.open("topology")
	p.click("an exchange")
	p.click("Add an exchange")
	p.write("name", "orders")
	p.choose("type", "topic")
	p.answer("In the virtual host /", "Add")
	p.shows("h1", "^ordersdurable")

	p.click("Queues")
	p.click("Add a queue")
	p.write("name", "billing")
	p.choose("type", "quorum")
	p.write("arguments", `{"x-max-length": -1}`+enter)
	p.shows("dialog .alarm", "x-max-length")
	p.screenshot("declare")
	p.write("arguments", `{"x-max-length": 5}`)
	p.answer("Add a queue", "Add")
	p.shows("h1", "^billingquorumdurablelimit")
	p.click("Bind from…")
	p.write("routing_key", "order.*")
	p.answer("Bind billing", "Bind")
	p.click("orders")
	p.shows("h1", "^orders")
	p.click("Bind to…")
	p.write("destination", "billing")
	p.write("routing_key", ".")
	p.answer("Bind orders", "Bind")
	p.showsOnly("td code", ".", "order.*")
	p.screenshot("exchange")
	p.publish("orders", "order.paid", "")

	p.click("Unbind")
	p.answer(`Remove the binding "\." from orders to the queue billing`, "Unbind")
	p.showsOnly("td code", "order.*")
	p.click("Delete exchange")
	p.answer("Delete the exchange orders in the virtual host /", "Delete")
	p.shows("h1", "^Exchanges")
	p.click("Queues")
	p.click("billing")
	p.click("Delete queue")
	p.answer("It has 1 message and 0 consumers", "Delete")
	p.shows(".empty", "^No queues.$")
	_, err := p.Exchange("orders")
	assert.ErrorIs(t, err, warren.ErrNotFound)
}

func (p *tab) importFile(content string) {
	p.t.Helper()
	path := filepath.Join(p.t.TempDir(), "shop.json")
	require.NoError(p.t, os.WriteFile(path, []byte(content), 0o600))
	require.NoError(p.t, p.driver.upload("[name=file]", path))
	p.click("Import")
}

func TestDefinitionsAreImportedAndExported(t *testing.T) {
	p := newTab(t)
	p.expected = "400"
	p.open("definitions")
	p.importFile("{\n\"queues\": [],\n}")
	p.shows(".result .alarm", "line 2, column 13")
	p.importFile(`{
		"exchanges": [{"name": "orders", "type": "topic"}],
		"queues": [{"name": "billing"}, {"name": "amq.gen-1"}],
		"bindings": [{"source": "orders", "destination": "billing", "destination_type": "queue", "routing_key": "#"}]
	}`)
	p.shows(".result", "^Imported shop.json, but for 1 thing.*amq.gen-1")
	p.publish("orders", "any", "")
	p.screenshot("definitions")

	type exported struct{ Queues, Users []struct{ Name string } }
	_, text := p.download("Download definitions")
	assert.Equal(t, exported{Queues: []struct{ Name string }{{"billing"}}}, decode[exported](text))
	p.choose("scope", "broker")
	_, text = p.download("Download definitions")
	assert.Len(t, decode[exported](text).Users, 1)
}

func TestAWholeBrokersFileGoesIntoOneVirtualHostOnlyAfterAWarning(t *testing.T) {
	p := newTab(t)
	p.open("definitions")
	p.importFile(`{"vhosts": [{"name": "prod"}], "queues": [{"name": "billing", "vhost": "prod"}]}`)
	p.answer("shop.json describes a whole broker", "Cancel")
	assert.Empty(t, p.VirtualHosts()[0].Queues())
	p.click("Import")
	p.answer("would go into /,", "Import anyway")
	p.shows(".result", "^Imported shop.json.$")
	assert.Len(t, p.VirtualHosts()[0].Queues(), 1)
}
