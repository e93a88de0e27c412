package admin_test

import (
	"crypto/x509"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/admin"
)

func TestThePageOpensWithoutALoginAndHoldsNothingOfTheBroker(t *testing.T) {
	s := newSite(t)
	s.queue("secret-queue")
	s.user = ""
	assert.NotContains(t, s.get("/"), "secret-queue")
	assert.Contains(t, s.get("/page/login.js"), "Log in")
	s.send(404, "GET /page/../handler.go", "")
	s.send(401, "POST /", "")
	fromPage := s.request("GET /api/warren/session", "")
	fromPage.Header.Set("X-Requested-With", "Warren")
	w := s.serve(fromPage)
	assert.Equal(t, 401, w.Code)
	assert.Empty(t, w.Header().Get("WWW-Authenticate"))
}

func TestHealthChecksGoByTheListeners(t *testing.T) {
	s := newSite(t)
	s.handler = admin.New(s.Broker, &admin.Options{Listeners: []admin.Listener{{
		Protocol: "amqp/ssl", Address: &net.TCPAddr{IP: net.IPv6loopback, Port: 5671},
		Certificates: []*x509.Certificate{{NotAfter: time.Now().AddDate(0, 0, 10)}},
	}}})
	assert.JSONEq(t, `{"listeners": [{"node": "warren", "protocol": "amqp/ssl", "ip_address": "::1", "port": 5671, "tls": true}]}`,
		s.get("/api/overview?columns=listeners"))
	for check, status := range map[string]int{
		"port-listener/5671": 200, "port-listener/5672": 503, "protocol-listener/amqps": 200, "protocol-listener/amqps,amqp": 503,
		"certificate-expiration/1/weeks": 200, "certificate-expiration/2/weeks": 503,
	} {
		s.send(status, "GET /api/health/checks/"+check, "")
	}
}

func TestAQuorumQueueShowsTheDeliveryLimitInForce(t *testing.T) {
	s := newSite(t)
	for name, c := range map[string][2]string{"a": {"", "20"}, "b": {`,"x-delivery-limit":0`, "0"}, "c": {`,"x-delivery-limit":-1`, `"unlimited"`}} {
		s.send(201, "PUT /api/queues/%2F/"+name, `{"durable":true,"arguments":{"x-queue-type":"quorum"`+c[0]+`}}`)
		assert.JSONEq(t, `{"delivery_limit":`+c[1]+`}`, s.get("/api/queues/%2F/"+name+"?columns=delivery_limit"))
	}
}

func TestDeprecatedFeaturesInUseAreFound(t *testing.T) {
	s := newSite(t)
	assert.Empty(t, s.names("/api/deprecated-features/used"))
	s.send(201, "PUT /api/queues/%2F/transient", "")
	assert.Equal(t, []string{"transient_nonexcl_queues"}, s.names("/api/deprecated-features/used"))
}

func TestMetricsHaveWhatRabbitMQsDashboardJoinsOn(t *testing.T) {
	s := newSite(t)
	s.send(204, "PUT /api/cluster-name", `{"name":"a \"b\""}`)
	s.take(s.queue("q", "a", "b"))
	metrics := s.get("/metrics")
	assert.Contains(t, metrics, `rabbitmq_identity_info{rabbitmq_cluster="a \"b\"",rabbitmq_endpoint="aggregated",rabbitmq_node="warren"} 1`)
	assert.Contains(t, metrics, "\nrabbitmq_global_messages_received_total 2\n")
	assert.Contains(t, metrics, "\nrabbitmq_global_messages_delivered_get_manual_ack_total 1\n")
}

func TestAStreamShowsItsEndAndWhereItsReadersAre(t *testing.T) {
	s := newSite(t)
	s.send(201, "PUT /api/queues/%2F/q", `{"durable":true,"arguments":{"x-queue-type":"stream"}}`)
	s.send(200, publish, hello)
	defer must(must(s.Queue("q")).Consume(t.Context(), nil)).Close()
	assert.JSONEq(t, `{"type":"stream","next_offset":1,"consumer_details":[{"offset":1}]}`,
		s.get("/api/queues/%2F/q?columns=type,next_offset,consumer_details.offset"))
}
