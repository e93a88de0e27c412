package conformance

import (
	"net/url"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const allPermissions = `{"configure":".*","write":".*","read":".*"}`

// overAMQP runs a step on a new channel of the pair's user on each server, and
// wants that refusal, or none if it is "". The connection stays open.
func (p managementPair) overAMQP(refusal string, step func(*amqp.Channel) error) {
	p.t.Helper()
	for _, s := range p.servers {
		ch, err := p.openChannel(s)
		if err == nil {
			err = step(ch)
		}
		if refusal == "" {
			assert.NoError(p.t, err, s.amqp)
		} else {
			assert.ErrorContains(p.t, err, p.expand(refusal), s.amqp)
		}
	}
}

func (p managementPair) openChannel(s managementServer) (*amqp.Channel, error) {
	address, err := url.Parse(s.amqp)
	require.NoError(p.t, err)
	address.User, address.Path = url.UserPassword(p.user, "secret"), "/"+p.name
	c, err := amqp.Dial(address.String())
	if err != nil {
		return nil, err
	}
	p.t.Cleanup(func() { c.Close() })
	return c.Channel()
}

func justOpen(*amqp.Channel) error { return nil }

func TestManagementLimitsOfAVirtualHost(t *testing.T) {
	p := newManagementPair(t)
	user := p.newUser("$", "management", allPermissions)
	p.send(200, "GET vhost-limits/$", "")
	p.send(404, "GET vhost-limits/$-missing", "")
	p.send(404, "PUT vhost-limits/$-missing/max-queues", `{"value":1}`)
	for _, body := range []string{`{}`, `{"value":"1"}`, `{"value":1.5}`} {
		p.send(400, "PUT vhost-limits/$/max-queues", body)
	}
	p.send(400, "PUT vhost-limits/$/max-channels", `{"value":1}`)
	user.send(401, "PUT vhost-limits/$/max-queues", `{"value":1}`)
	p.send(204, "PUT vhost-limits/$/max-queues", `{"value":1}`)
	user.send(200, "GET vhost-limits", "")

	declare := func(name string) func(*amqp.Channel) error {
		return func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(name, true, false, false, false, nil)
			return err
		}
	}
	user.overAMQP("", declare("first"))
	user.overAMQP(`(406) Reason: "PRECONDITION_FAILED - cannot declare queue 'second': queue limit in vhost '$' (1) is reached`, declare("second"))
	user.overAMQP("", declare("first"))
	p.send(400, "PUT queues/$/second", `{"durable":true}`)
	p.send(204, "PUT vhost-limits/$/max-queues", `{"value":-1}`)
	user.overAMQP("", declare("second"))

	p.send(204, "PUT vhost-limits/$/max-connections", `{"value":0}`)
	user.overAMQP("NOT_ALLOWED - access to vhost '$' refused for user '$': connection limit (0) is reached", justOpen)
	p.send(201, "PUT exchanges/$/still-managed", `{"type":"direct"}`)
	p.send(200, "GET vhost-limits/$", "")
	p.send(204, "DELETE vhost-limits/$/max-connections", "")
	p.send(204, "DELETE vhost-limits/$/max-connections", "")
	user.overAMQP("", justOpen)
}

func TestManagementLimitsOfAUser(t *testing.T) {
	p := newManagementPair(t)
	user := p.newUser("$", "management", allPermissions)
	p.send(200, "GET user-limits/$", "")
	p.send(404, "GET user-limits/$-missing", "")
	p.send(400, "PUT user-limits/$-missing/max-channels", `{"value":1}`)
	p.send(400, "PUT user-limits/$/max-queues", `{"value":1}`)
	p.send(204, "PUT user-limits/$/max-channels", `{"value":0}`)
	p.send(204, "PUT users/$", `{"password":"secret","tags":"management"}`)
	p.send(200, "GET users/$", "", "password_hash")
	user.send(200, "GET user-limits", "")
	user.overAMQP("has reached the maximum allowed user limit of (0)", justOpen) // RabbitMQ names its node for the user
	p.send(204, "DELETE user-limits/$/max-channels", "")
	p.send(204, "PUT user-limits/$/max-connections", `{"value":0}`)
	user.overAMQP("NOT_ALLOWED - connection refused for user '$': user connection limit (0) is reached", justOpen)
	p.send(204, "PUT user-limits/$/max-connections", `{"value":-1}`)
	user.overAMQP("", justOpen)
}

func TestManagementTopicPermissions(t *testing.T) {
	p := newManagementPair(t)
	user := p.newUser("$", "management", allPermissions)
	p.send(404, "GET topic-permissions/$/$", "")
	p.send(404, "DELETE topic-permissions/$/$", "")
	p.send(400, "PUT topic-permissions/$/$", `{"exchange":"amq.topic","write":"(","read":""}`)
	p.send(400, "PUT topic-permissions/$/$", `{"write":"","read":""}`)
	p.send(400, "PUT topic-permissions/$/$-missing", `{"exchange":"amq.topic","write":"","read":""}`)
	p.send(201, "PUT topic-permissions/$/$", `{"exchange":"amq.topic","write":"^a","read":"^{username}"}`)
	for _, path := range []string{"topic-permissions/$/$", "users/$/topic-permissions", "vhosts/$/topic-permissions"} {
		p.send(200, "GET "+path, "")
	}
	p.send(204, "PUT topic-permissions/$/$", `{"exchange":"amq.direct","write":"","read":""}`)
	p.send(201, "PUT queues/$/q", `{"durable":true}`)

	const refused = `(403) Reason: "ACCESS_REFUSED - read access to topic 'k' in exchange 'amq.topic' in vhost '$' refused for user '$'`
	user.overAMQP("", func(ch *amqp.Channel) error { return ch.QueueBind("q", p.name+".k", "amq.topic", false, nil) })
	user.overAMQP("", func(ch *amqp.Channel) error { return ch.QueueBind("q", "k", "amq.direct", false, nil) })
	user.overAMQP("", func(ch *amqp.Channel) error { return ch.ExchangeBind("amq.topic", "k", "amq.fanout", false, nil) })
	user.overAMQP(refused, func(ch *amqp.Channel) error { return ch.QueueBind("q", "k", "amq.topic", false, nil) })
	user.overAMQP(refused, func(ch *amqp.Channel) error { return ch.QueueUnbind("q", "k", "amq.topic", nil) })
	user.overAMQP(refused, func(ch *amqp.Channel) error { return ch.ExchangeBind("amq.fanout", "k", "amq.topic", false, nil) })
	user.overAMQP("write access to topic 'b' in exchange 'amq.topic' in vhost '$' refused for user '$'", func(ch *amqp.Channel) error {
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		require.NoError(t, ch.Publish("amq.topic", "b", false, false, amqp.Publishing{}))
		return <-closed
	})
	publish := func(key string) string {
		return `{"routing_key":"` + key + `","payload":"","payload_encoding":"string","properties":{}}`
	}
	user.send(200, "POST exchanges/$/amq.topic/publish", publish("a"))
	user.send(400, "POST exchanges/$/amq.topic/publish", publish("b"))
	p.send(204, "DELETE topic-permissions/$/$/amq.topic", "")
	user.send(200, "POST exchanges/$/amq.topic/publish", publish("b"))
	p.send(204, "DELETE topic-permissions/$/$", "")
	p.send(200, "GET users/$/topic-permissions", "")
}

func TestManagementOfTheNode(t *testing.T) {
	p := newManagementPair(t)
	user := p.newUser("$", "management", allPermissions)
	user.send(200, "GET cluster-name", "", "name")
	user.send(401, "GET nodes", "")
	user.send(401, "GET global-parameters", "")
	user.send(401, "GET connections/username/guest", "")
	user.send(200, "GET connections/username/$", "")
	p.send(204, "DELETE connections/username/$", "")
	p.send(404, "GET nodes/$", "")
	p.send(400, "PUT feature-flags/$/enable", "{}")
	p.send(204, "PUT feature-flags/quorum_queue/enable", "{}")
	for _, check := range []string{
		"node-is-quorum-critical", "below-node-connection-limit", "metadata-store/initialized", "metadata-store/initialized/with-data",
		"certificate-expiration/1/days", "quorum-queues-without-elected-leaders/vhost/$",
	} {
		p.send(200, "GET health/checks/"+check, "")
	}
	p.send(400, "GET health/checks/certificate-expiration/1/eons", "")
	p.send(400, "GET health/checks/port-listener/x", "")
	p.send(503, "GET health/checks/port-listener/1", "")
	p.send(503, "GET health/checks/protocol-listener/mqtt", "")

	p.send(400, "PUT global-parameters/$", `{}`)
	p.send(201, "PUT global-parameters/$", `{"value":{"a":[1,"b"]}}`)
	p.send(200, "GET global-parameters/$", "")
	p.send(204, "DELETE global-parameters/$", "")
	p.send(404, "DELETE global-parameters/$", "")

	p.send(201, "PUT users/$-2", `{"password":"secret","tags":""}`)
	p.send(400, "POST users/bulk-delete", `{}`)
	p.send(204, "POST users/bulk-delete", `{"users":["$-2","$-missing"]}`)
	p.send(404, "GET users/$-2", "")
}

func TestManagementTagsAndTracing(t *testing.T) {
	p := newManagementPair(t)
	p.send(201, "PUT queues/$/traces", `{"durable":true}`)
	p.send(201, "POST bindings/$/e/amq.rabbitmq.trace/q/traces", `{"routing_key":"publish.#"}`)
	p.send(204, "PUT vhosts/$", `{"tags":"a,b","tracing":true}`)
	t.Cleanup(func() { p.send(204, "PUT vhosts/$", `{"tracing":false}`) })
	p.send(200, "GET vhosts/$?columns=tags,tracing,metadata", "")
	p.send(200, "POST exchanges/$/amq.fanout/publish",
		`{"routing_key":"k","payload":"seen","payload_encoding":"string","properties":{"type":"order","priority":2,"headers":{"a":"b"}}}`)
	user := p.newUser("$", "", allPermissions)
	user.overAMQP("", func(ch *amqp.Channel) error {
		traces, err := ch.Consume("traces", "", true, false, false, false, nil)
		require.NoError(t, err)
		d := <-traces
		assert.Equal(t, "publish.amq.fanout seen", d.RoutingKey+" "+string(d.Body))
		assert.Subset(t, d.Headers, amqp.Table{
			"exchange_name": "amq.fanout", "routing_keys": []any{"k"}, "vhost": p.name, "routed_queues": []any(nil),
			"properties": amqp.Table{"type": "order", "priority": int32(2), "headers": amqp.Table{"a": "b"}},
		})
		return nil
	})
}
