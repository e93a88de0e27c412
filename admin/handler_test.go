package admin_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
)

func TestItMountsUnderAPrefix(t *testing.T) {
	s := newSite(t)
	s.queue("a/b c", "hello")
	mux := http.NewServeMux()
	handler := admin.New(s.Broker, &admin.Options{GuardedByApplication: true})
	mux.Handle("/ops/broker/", http.StripPrefix("/ops/broker", handler))
	mux.Handle("/slash/", http.StripPrefix("/slash/", handler))
	mux.Handle("/bare", http.StripPrefix("/bare", handler))
	mux.Handle("/bare/", http.StripPrefix("/bare", handler))
	server := httptest.NewServer(mux)
	defer server.Close()

	for _, prefix := range []string{"/ops/broker", "/slash", "/bare"} {
		for path, text := range map[string]string{
			"": `src="page/main.js"`, "/page/main.js": "import", "/metrics": "rabbitmq_queues 1", "/api/queues/%2F/a%2Fb%20c": `"messages":1`,
		} {
			response := must(server.Client().Get(server.URL + prefix + path))
			body := must(io.ReadAll(response.Body))
			require.NoError(t, response.Body.Close())
			assert.Contains(t, string(body), text, prefix+path)
			if path == "" {
				assert.Equal(t, prefix+"/", response.Request.URL.Path, "the page's links are relative")
			}
		}
	}
}

func TestPageFilesHaveTheirTypes(t *testing.T) {
	s := newSite(t)
	for path, kind := range map[string]string{"/": "text/html", "/page/main.js": "text/javascript", "/page/style.css": "text/css", "/page/icon.svg": "image/svg+xml"} {
		assert.Contains(t, s.serve(s.request("GET "+path, "")).Header().Get("Content-Type"), kind)
	}
	s.send(404, "GET /page/..%2Fpage.go", "")
}

func TestUnknownPathsAndMethodsGetAJSONError(t *testing.T) {
	s := newSite(t)
	s.refused(404, "GET /api/unknown", "", "Not Found")
	s.refused(404, "GET /api/queues/missing", "", "Not Found")
	s.refused(404, "GET /api/queues/%2F/missing", "", "Not Found")
	s.refused(404, "GET /api/warren/peek/%2F/missing", "", "queue 'missing'")
	s.refused(405, "POST /api/queues/%2F/q", "", "POST")
	assert.Equal(t, "DELETE, GET, PUT", s.serve(s.request("POST /api/queues/%2F/q", "")).Header().Get("Allow"))
	s.send(200, "HEAD /api/overview", "")
}

func TestBadBodiesGetTheCauseAndChangeNothing(t *testing.T) {
	s := newSite(t)
	q := s.queue("q", "hello")
	before := s.get("/api/definitions")
	for _, c := range []struct{ line, body, cause string }{
		{"PUT /api/queues/%2F/new", `{"durable":`, "not JSON"},
		{"PUT /api/queues/%2F/new", `[]`, "expected an object"},
		{"PUT /api/queues/%2F/new", `{"durable":"perhaps"}`, "true or false"},
		{"PUT /api/queues/%2F/new", `{"arguments":{"x-message-ttl":-1}}`, "x-message-ttl"},
		{"PUT /api/queues/%2F/q", `{"durable":true}`, "durable"},
		{"PUT /api/exchanges/%2F/new", `{"type":"odd"}`, "odd"},
		{"PUT /api/vhosts/new", `{"default_queue_type":"odd"}`, "odd"},
		{"PUT /api/policies/%2F/new", `{"definition":{"max-length":1}}`, `"pattern" is missing`},
		{"PUT /api/users/new", `{"password":"p"}`, `"tags" is missing`},
		{"PUT /api/permissions/%2F/nobody", `{"configure":"","write":"","read":""}`, "nobody"},
		{"POST /api/definitions", `{"queues":[{"name":"new"}],"parameters":[{"component":"shovel","name":"s"}],"exchanges":[{"name":"x","type":5}]}`, "type"},
		{publish, `{"payload":"","payload_encoding":"string"}`, `"routing_key" is missing`},
		{publish, `{"routing_key":"q","payload_encoding":"string"}`, `"payload" is missing`},
		{publish, `{"routing_key":"q","payload":"!","payload_encoding":"base64"}`, "base64"},
		{publish, `{"routing_key":"q","payload":"","payload_encoding":"string","properties":{"expiration":"soon"}}`, "soon"},
		{publish, `{"routing_key":"q","payload":"","payload_encoding":"string","properties":{"priority":300}}`, "priority"},
		{"POST /api/queues/%2F/q/get", `{"count":-1,"ackmode":"ack_requeue_false","encoding":"auto"}`, "count"},
		{"POST /api/queues/%2F/q/get", `{"count":1,"ackmode":"odd","encoding":"auto"}`, "ackmode"},
		{"POST /api/queues/%2F/q/get", `{"count":1,"ackmode":"ack_requeue_false"}`, "encoding"},
	} {
		s.refused(400, c.line, c.body, c.cause)
	}
	assert.Equal(t, before, s.get("/api/definitions"))
	assert.Equal(t, warren.Counters{Enqueued: 1}, q.Stats().Counters)
	assert.Empty(t, s.Connections())
}

type endlessSpaces struct{}

func (endlessSpaces) Read(p []byte) (int, error) { return copy(p, strings.Repeat(" ", 4096)), nil }

func TestBodiesHaveALimit(t *testing.T) {
	s := newSiteWith(t, warren.Options{MaxBodySize: 3 << 20})
	s.queue("q")
	for line, limit := range map[string]string{"PUT /api/queues/%2F/new": "1048576", publish: "5242880", "POST /api/definitions": "67108864"} {
		r := s.request(line, "")
		r.Body = io.NopCloser(endlessSpaces{})
		w := s.serve(r)
		assert.Equal(t, 413, w.Code, line)
		assert.Contains(t, w.Body.String(), limit, line)
	}
	largest := `{"routing_key":"q","payload_encoding":"base64","payload":"` + strings.Repeat("AAAA", 1<<20)
	s.send(200, publish, largest+`"}`)
	s.refused(400, publish, largest+`AA=="}`, "3145728")
}

func TestHealthChecksFailWhenPublishersAreBlockedOrTheBrokerIsClosed(t *testing.T) {
	s := newSite(t)
	s.handler = admin.New(s.Broker, &admin.Options{GuardedByApplication: true})
	assert.JSONEq(t, `{"status":"ok"}`, s.get("/api/health/checks/alarms"))
	s.Faults().Block("a test")
	assert.Contains(t, s.send(503, "GET /api/health/checks/alarms", ""), "blocked")
	s.get("/api/health/checks/is-in-service")
	require.NoError(t, s.Close())
	assert.Contains(t, s.send(503, "GET /api/health/checks/is-in-service", ""), `"failed"`)
	s.refused(503, "GET /api/queues/%2F", "", "closed")
}
