package conformance

import (
	"net/url"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestManagementOverviewAndHealth(t *testing.T) {
	p := newManagementPair(t)
	p.await(200, "GET overview", "listeners", "exchange_types", "product_name", "product_version", "cluster_name", "message_stats", "queue_totals", "object_totals")
	p.send(200, "GET whoami", "")
	p.send(200, "GET aliveness-test/$", "")
	for _, check := range []string{"alarms", "local-alarms", "virtual-hosts", "is-in-service", "ready-to-serve-clients"} {
		p.await(200, "GET health/checks/"+check) // a virtual host that another test is creating counts as down
	}
	p.send(404, "GET no-such-path", "")
}

func TestManagementVirtualHosts(t *testing.T) {
	p := newManagementPair(t)
	p.send(201, "PUT queues/$/q", `{}`)
	p.await(200, "GET vhosts/$")
	p.send(204, "PUT vhosts/$", `{"description":"changed","default_queue_type":"quorum"}`)
	p.await(200, "GET vhosts/$")
	p.send(204, "PUT vhosts/$", "")
	p.send(200, "GET vhosts/$/permissions", "")
	p.send(400, "PUT vhosts/$", `{`)
	p.send(404, "GET vhosts/$-missing", "")
	p.send(404, "DELETE vhosts/$-missing", "")
	p.send(404, "GET queues/$-missing", "")
	p.send(404, "GET exchanges/$-missing", "")
	p.send(404, "PUT queues/$-missing/q", `{}`)
	p.send(404, "PUT exchanges/$-missing/x", `{"type":"direct"}`)
}

func TestManagementExchanges(t *testing.T) {
	p := newManagementPair(t)
	p.send(201, "PUT exchanges/$/x", `{"type":"topic","arguments":{"alternate-exchange":"other"}}`)
	p.send(204, "PUT exchanges/$/x", `{"type":"topic","arguments":{"alternate-exchange":"other"}}`)
	p.send(201, "PUT exchanges/$/y%2Fz", `{"type":"fanout","durable":"false","auto_delete":true,"internal":true}`)
	p.send(201, "PUT exchanges/$/untyped", `{}`)
	p.send(200, "GET exchanges/$/x", "")
	p.send(200, "GET exchanges/$/amq.default", "")
	p.send(200, "GET exchanges/$", "")
	p.send(200, "GET exchanges/$?page=2&page_size=2&name=amq", "")
	p.send(400, "PUT exchanges/$/x", `{"type":"direct"}`)
	p.send(400, "PUT exchanges/$/bad", `{"type":"odd"}`)
	p.send(400, "PUT exchanges/$/bad", `{"type":"direct","durable":"perhaps"}`)
	p.send(401, "PUT exchanges/$/amq.mine", `{"type":"direct"}`)
	p.send(401, "DELETE exchanges/$/amq.direct", "")
	p.send(201, "POST bindings/$/e/x/e/untyped", `{}`)
	p.send(400, "DELETE exchanges/$/x?if-unused=true", "")
	p.send(204, "DELETE exchanges/$/x", "")
	p.send(404, "DELETE exchanges/$/x", "")
	p.send(404, "GET exchanges/$/x", "")
}

const (
	managementMessage = `{"routing_key":"q","payload":"hello","payload_encoding":"string","properties":{}}`
	managementGet     = `{"count":5,"ackmode":"ack_requeue_true","encoding":"auto"}`
)

func TestManagementQueues(t *testing.T) {
	p := newManagementPair(t)
	p.send(201, "PUT queues/$/q", `{"arguments":{"x-max-length":5}}`)
	p.send(204, "PUT queues/$/q", `{"arguments":{"x-max-length":5}}`)
	p.send(201, "PUT queues/$/r", `{"auto_delete":true}`)
	p.send(400, "PUT queues/$/q", `{}`)
	p.send(400, "PUT queues/$/bad", `{"arguments":{"x-message-ttl":-1}}`)
	p.send(400, "PUT queues/$/bad", `not JSON`)
	p.send(401, "PUT queues/$/amq.mine", `{}`)
	p.send(200, "POST exchanges/$/amq.default/publish", managementMessage)
	p.await(200, "GET queues/$/q", "memory")
	p.await(200, "GET queues/$", "memory")
	p.await(200, "GET queues/$?page=1&page_size=1&sort=name&sort_reverse=true", "memory")
	p.await(200, "GET queues/$?page=1&name=^Q&use_regex=true", "memory")
	p.send(200, "GET queues/$?page=1&name=nothing", "")
	p.send(200, "GET queues/$?columns=name,durable,arguments.x-queue-type", "")
	p.send(200, "GET queues/$?columns=name&page=1&sort=auto_delete&sort_reverse=true", "")
	p.send(400, "GET queues/$?page=9", "")
	p.send(400, "GET queues/$?page=1&page_size=501", "")
	p.send(400, "DELETE queues/$/q?if-empty=true", "")
	p.send(204, "DELETE queues/$/q/contents", "")
	p.send(200, "POST queues/$/q/get", managementGet)
	p.send(204, "DELETE queues/$/q?if-empty=true", "")
	p.send(404, "DELETE queues/$/q", "")
	p.send(404, "DELETE queues/$/q/contents", "")
	p.send(404, "GET queues/$/q", "")
}

func TestManagementBindings(t *testing.T) {
	p := newManagementPair(t)
	p.send(201, "PUT queues/$/q", `{}`)
	p.send(201, "PUT exchanges/$/x", `{"type":"topic"}`)
	p.send(201, "POST bindings/$/e/x/q/q", `{"routing_key":"a.*.# b/~é-_"}`)
	p.send(201, "POST bindings/$/e/amq.fanout/e/x", `{}`)
	for _, path := range []string{
		"bindings/$", "bindings/$/e/x/q/q", "bindings/$/e/amq.fanout/e/x", "bindings/$/e/amq.fanout/e/x/~",
		"queues/$/q/bindings", "exchanges/$/x/bindings/source", "exchanges/$/x/bindings/destination",
		"bindings/$/e/x/q/missing", "exchanges/$/amq.default/bindings/source",
	} {
		p.send(200, "GET "+path, "")
	}
	p.send(200, "GET exchanges/$/missing/bindings/source", "")
	p.send(404, "POST bindings/$/e/x/q/missing", `{}`)
	p.send(404, "POST bindings/$/e/missing/q/q", `{}`)
	p.send(401, "POST bindings/$/e/amq.default/q/q", `{}`)
	p.send(204, "DELETE bindings/$/e/amq.fanout/e/x/~", "")
	p.send(404, "DELETE bindings/$/e/amq.fanout/e/x/~", "")
	p.send(201, "POST bindings/$/e/amq.topic/q/q", `{"routing_key":"a.*.#"}`)
	p.send(204, "DELETE bindings/$/e/amq.topic/q/q/a.*.%23", "")

	for _, s := range p.servers {
		made := p.ask(t, s, "POST bindings/$/e/amq.headers/q/q", `{"routing_key":"k #","arguments":{"kind":"order"}}`)
		location := "bindings/$/e/amq.headers/q/" + made.header.Get("Location")
		assert.Equal(t, 200, p.ask(t, s, "GET "+location, "").status, location)
		assert.Equal(t, 204, p.ask(t, s, "DELETE "+location, "").status, location)
	}
}

func TestManagementPublishAndGet(t *testing.T) {
	p := newManagementPair(t)
	const publish, get = "POST exchanges/$/amq.default/publish", "POST queues/$/q/get"
	p.send(200, publish, managementMessage)
	p.send(201, "PUT queues/$/dead", `{}`)
	p.send(201, "PUT queues/$/q", `{"arguments":{"x-dead-letter-exchange":"","x-dead-letter-routing-key":"dead"}}`)
	p.send(200, "POST exchanges/$//publish", managementMessage)
	p.send(200, publish, `{"routing_key":"q","payload":"/wAB","payload_encoding":"base64","properties":{
		"content_type":"a/b","content_encoding":"c","delivery_mode":2,"priority":3,"correlation_id":"d","reply_to":"e","expiration":"600000",
		"message_id":"f","timestamp":1700000000,"type":"g","app_id":"h","headers":{"n":1,"f":1.5,"s":"t","b":true,"l":[1,"2"],"t":{"k":"v"}}}}`)
	p.send(200, get, managementGet)
	p.send(200, get, `{"count":"1","ackmode":"reject_requeue_true","encoding":"base64","truncate":2}`)
	p.send(200, get, `{"count":1,"ackmode":"ack_requeue_false","encoding":"auto"}`)
	p.send(200, get, `{"count":1,"ackmode":"reject_requeue_false","encoding":"auto"}`)
	p.send(200, get, managementGet)
	p.await(200, "GET queues/$/dead", "memory")
	p.send(200, "POST queues/$/dead/get", managementGet, "time")

	p.send(400, get, `{"count":1,"encoding":"auto"}`)
	p.send(400, get, `{"count":1,"ackmode":"ack_requeue_true","encoding":"odd"}`)
	p.send(404, "POST queues/$/missing/get", managementGet)
	p.send(404, "POST exchanges/$/missing/publish", managementMessage)
	p.send(400, publish, `{"routing_key":"q","payload_encoding":"string","properties":{}}`)
	p.send(400, publish, strings.Replace(managementMessage, "string", "odd", 1))
	p.send(400, publish, strings.Replace(managementMessage, "{}", `{"expiration":"soon"}`, 1))
	p.send(400, publish, strings.Replace(managementMessage, "{}", `{"user_id":"another"}`, 1))
	p.send(400, "POST exchanges/$/amq.rabbitmq.trace/publish", managementMessage)
	p.send(201, "PUT queues/$/full", `{"arguments":{"x-max-length":0,"x-overflow":"reject-publish"}}`)
	p.send(400, publish, strings.Replace(managementMessage, `"q"`, `"full"`, 1))
}

func TestManagementPolicies(t *testing.T) {
	p := newManagementPair(t)
	p.send(201, "PUT queues/$/q", `{}`)
	for _, kind := range []string{"policies", "operator-policies"} {
		p.send(201, "PUT "+kind+"/$/p", `{"pattern":"^q","definition":{"max-length":9}}`)
		p.send(200, "GET "+kind+"/$/p", "")
		p.send(204, "PUT "+kind+"/$/p", `{"pattern":"^q","definition":{"max-length":5},"priority":2,"apply-to":"queues"}`)
		p.send(200, "GET "+kind+"/$", "")
		p.send(400, "PUT "+kind+"/$/bad", `{"pattern":"^q","definition":{"odd":1}}`)
		p.send(400, "PUT "+kind+"/$/bad", `{"pattern":"(","definition":{"max-length":5}}`)
		p.send(400, "PUT "+kind+"/$/bad", `{"definition":{"max-length":5}}`)
		p.send(404, "GET "+kind+"/$/bad", "")
		p.send(404, "DELETE "+kind+"/$/bad", "")
	}
	p.await(200, "GET queues/$/q", "memory")
	p.send(204, "DELETE policies/$/p", "")
	p.send(204, "DELETE operator-policies/$/p", "")
}

const managementEverything = `{"configure":".*","write":".*","read":".*"}`

func TestManagementUsersAndPermissions(t *testing.T) {
	p := newManagementPair(t)
	user := p.newUser("$", "management,monitoring", managementEverything)
	p.send(200, "GET users/$", "", "password_hash")
	p.send(204, "PUT users/$", `{"password":"secret","tags":["management"]}`)
	user.send(200, "GET whoami", "")
	p.send(204, "PUT permissions/$/$", `{"configure":"^a","write":"","read":".*"}`)
	p.send(200, "GET permissions/$/$", "")
	p.send(200, "GET users/$/permissions", "")
	p.send(400, "PUT permissions/$/$", `{"configure":"(","write":"","read":""}`)
	p.send(400, "PUT permissions/$/$", `{"read":""}`)
	p.send(400, "PUT permissions/$/$-missing", managementEverything)
	p.send(400, "PUT permissions/$-missing/$", managementEverything)
	p.send(204, "DELETE permissions/$/$", "")
	p.send(404, "DELETE permissions/$/$", "")
	p.send(404, "GET permissions/$/$", "")
	p.send(400, "PUT users/$-bad", `{"password":"secret"}`)
	p.send(404, "GET users/$-bad", "")
	p.send(404, "DELETE users/$-bad", "")
	p.send(204, "PUT users/$", `{"tags":"management"}`)
	p.send(200, "GET users/$", "")
	user.send(401, "GET whoami", "")
}

func TestManagementAccess(t *testing.T) {
	p := newManagementPair(t)
	const policy = `{"pattern":"^q","definition":{"max-length":5}}`
	p.send(201, "PUT queues/$/q", `{}`)
	p.newUser("$-untagged", "", managementEverything).send(401, "GET overview", "")

	outsider := p.newUser("$-outsider", "management", "")
	outsider.send(200, "GET vhosts", "")
	outsider.send(200, "GET queues", "")
	outsider.send(401, "GET queues/$", "")
	outsider.send(401, "GET queues/$/q", "")

	limited := p.newUser("$-limited", "management", `{"configure":"^mine","write":"^mine","read":"^mine"}`)
	limited.send(201, "PUT queues/$/mine", `{}`)
	limited.send(200, "GET policies/$", "")
	for request, body := range map[string]string{
		"PUT queues/$/other": `{}`, "DELETE queues/$/q": "", "DELETE queues/$/q/contents": "", "POST bindings/$/e/amq.topic/q/mine": `{}`,
		"PUT policies/$/p": policy, "GET users": "", "GET definitions": "", "GET permissions": "", "DELETE vhosts/$": "",
		"POST queues/$/q/get": managementGet,
	} {
		limited.send(401, request, body)
	}
	limited.send(400, "POST exchanges/$/amq.default/publish", managementMessage)

	monitor := p.newUser("$-monitor", "monitoring", "")
	monitor.send(200, "GET queues", "")
	monitor.send(401, "GET exchanges/$/amq.topic", "")
	monitor.send(401, "GET vhosts/$", "")
	monitor.send(401, "POST queues/$/q/get", managementGet)
	monitor.send(401, "DELETE queues/$/q", "")

	maker := p.newUser("$-maker", "policymaker", managementEverything)
	maker.send(201, "PUT policies/$/p", policy)
	maker.send(401, "PUT operator-policies/$/p", policy)
}

func TestManagementDefinitions(t *testing.T) {
	p := newManagementPair(t)
	p.send(204, "POST definitions/$", `{
		"queues":[{"name":"q","durable":true,"auto_delete":false,"arguments":{"x-queue-type":"classic"}}],
		"exchanges":[{"name":"x","type":"topic","durable":true,"auto_delete":false,"arguments":{}}],
		"bindings":[{"source":"x","destination":"q","destination_type":"queue","routing_key":"#","arguments":{}}],
		"policies":[{"name":"p","pattern":"^q","apply-to":"queues","priority":1,"definition":{"max-length":5}}]}`)
	p.send(200, "GET definitions/$", "", "product_name", "product_version")
	p.send(400, "POST definitions/$", `{"queues":`)
	p.send(400, "POST definitions/$", `{"exchanges":[{"name":"y","type":"odd","durable":true,"auto_delete":false,"arguments":{}}]}`)
	p.send(404, "POST definitions/$-missing", `{}`)
}

func TestManagementConnectionsChannelsAndConsumers(t *testing.T) {
	p := newManagementPair(t)
	p.send(201, "PUT queues/$/q", `{}`)
	p.send(200, "POST exchanges/$/amq.default/publish", managementMessage)
	closed := make([]chan *amqp.Error, len(p.servers))
	for i, s := range p.servers {
		connection, err := amqp.DialConfig(s.amqp, amqp.Config{Vhost: p.name, Properties: amqp.Table{"connection_name": "billing"}})
		require.NoError(t, err)
		defer connection.Close()
		closed[i] = connection.NotifyClose(make(chan *amqp.Error, 1))
		ch, err := connection.Channel()
		require.NoError(t, err)
		require.NoError(t, ch.Confirm(false))
		require.NoError(t, ch.Qos(7, 0, false))
		_, err = ch.Consume("q", "worker", false, false, false, false, nil)
		require.NoError(t, err)
	}
	p.await(200, "GET vhosts/$/connections", "port", "peer_port", "name", "connected_at")
	p.await(200, "GET vhosts/$/channels", "name")
	p.await(200, "GET consumers/$", "name", "connection_name")
	p.send(404, "GET connections/$", "")
	p.send(404, "GET channels/$", "")
	p.send(404, "DELETE connections/$", "")

	for i, s := range p.servers {
		listed := p.ask(t, s, "GET vhosts/$/connections", "").body.([]any)
		require.Len(t, listed, 1)
		name := url.PathEscape(listed[0].(map[string]any)["name"].(string))
		for _, path := range []string{"connections/" + name, "connections/" + name + "/channels", "channels/" + name + "%20(1)"} {
			assert.Equal(t, 200, p.ask(t, s, "GET "+path, "").status, path)
		}
		assert.Equal(t, 204, p.ask(t, s, "DELETE connections/"+name, "").status)
		select {
		case reason := <-closed[i]:
			assert.Equal(t, "CONNECTION_FORCED - Closed via management plugin", reason.Reason)
		case <-time.After(patience):
			t.Error("the connection stayed open")
		}
	}
}
