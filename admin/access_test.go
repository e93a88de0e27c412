package admin_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
)

func TestEveryEndpointTakesALogin(t *testing.T) {
	s := newSite(t)
	untagged := s.as("plain", "", ".*")
	for _, line := range admin.Requests() {
		r := s.request(line, "{}")
		r.SetBasicAuth("root", "wrong")
		assert.Equal(t, 401, s.serve(r).Code, line)
		r.Header.Del("Authorization")
		w := s.serve(r)
		assert.Equal(t, 401, w.Code, line)
		assert.Contains(t, w.Header().Get("WWW-Authenticate"), "Basic", line)
		untagged.refused(401, line, "{}", "Not ")
	}
}

func TestAnApplicationThatGuardsTheHandlerNeedsNoLogin(t *testing.T) {
	s := newSite(t)
	s.handler, s.user = admin.New(s.Broker, &admin.Options{GuardedByApplication: true}), ""
	s.send(201, "PUT /api/vhosts/new", "")
	s.send(201, "PUT /api/queues/new/q", "")
	s.send(200, "POST /api/exchanges/new/amq.default/publish", hello)
	assert.Contains(t, s.get("/api/warren/peek/new/q"), "hello")
}

func TestGuestLogsInOnlyFromThisMachineAndOnlyIfAllowed(t *testing.T) {
	s := newSite(t)
	logIn := func(change func(*http.Request)) *httptest.ResponseRecorder {
		r := s.request("GET /api/whoami", "")
		r.Host, r.RemoteAddr = "localhost:15672", "127.0.0.1:4000"
		r.SetBasicAuth("guest", "guest")
		change(r)
		return s.serve(r)
	}
	byDefault := logIn(func(*http.Request) {})
	assert.Equal(t, 401, byDefault.Code)
	assert.Contains(t, byDefault.Body.String(), "LocalGuest")

	s.handler = admin.New(s.Broker, &admin.Options{LocalGuest: true})
	assert.Equal(t, 200, logIn(func(*http.Request) {}).Code)
	assert.Equal(t, 200, logIn(func(r *http.Request) { r.Host, r.RemoteAddr = "[::1]", "[::1]:4000" }).Code)
	assert.Equal(t, 401, logIn(func(r *http.Request) { r.RemoteAddr = "192.0.2.1:4000" }).Code, "another machine")
	assert.Equal(t, 401, logIn(func(r *http.Request) { r.Host = "broker.example" }).Code, "another name")
	assert.Equal(t, 401, logIn(func(r *http.Request) { r.ProtoMinor = 0 }).Code, "HTTP/1.0")
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via"} {
		assert.Equal(t, 401, logIn(func(r *http.Request) { r.Header.Set(name, "127.0.0.1") }).Code, name)
	}
}

func TestAReverseProxyOnThisMachineDoesNotMakeGuestLocal(t *testing.T) {
	direct := httptest.NewServer(admin.New(newSite(t).Broker, &admin.Options{LocalGuest: true}))
	defer direct.Close()
	proxy := httptest.NewServer(httputil.NewSingleHostReverseProxy(must(url.Parse(direct.URL))))
	defer proxy.Close()
	status := func(server *httptest.Server, login string) int {
		response := must(server.Client().Get("http://" + login + "@" + server.Listener.Addr().String() + "/api/whoami"))
		defer response.Body.Close()
		return response.StatusCode
	}
	assert.Equal(t, 200, status(direct, "guest:guest"))
	assert.Equal(t, 401, status(proxy, "guest:guest"))
	assert.Equal(t, 200, status(proxy, "root:secret"))
}

func TestWritesFromAnotherOriginAreRefused(t *testing.T) {
	s := newSite(t)
	for _, options := range []*admin.Options{nil, {GuardedByApplication: true}} {
		s.handler = admin.New(s.Broker, options)
		from := func(line, header, value string) int {
			r := s.request(line, "{}")
			r.Header.Set(header, value)
			return s.serve(r).Code
		}
		for _, line := range admin.Requests() {
			if !strings.HasPrefix(line, "GET") {
				assert.Equal(t, 403, from(line, "Sec-Fetch-Site", "cross-site"), line)
				assert.Equal(t, 403, from(line, "Origin", "https://other.example"), line)
			}
		}
		assert.Equal(t, 201, from("PUT /api/queues/%2F/q", "Sec-Fetch-Site", "same-origin"))
		assert.Equal(t, 204, from("DELETE /api/queues/%2F/q", "Origin", "http://example.com"))
	}
}

func TestEveryAnswerHasAStrictContentSecurityPolicy(t *testing.T) {
	s := newSite(t)
	for _, line := range append(admin.Requests(), "GET /page/main.js", "GET /unknown") {
		header := s.serve(s.request(line, "")).Header()
		policy := header.Get("Content-Security-Policy")
		assert.Contains(t, policy, "default-src 'none'", line)
		assert.Contains(t, policy, "frame-ancestors 'none'", line)
		assert.NotContains(t, policy, "unsafe", line)
		assert.Equal(t, "nosniff", header.Get("X-Content-Type-Options"), line)
	}
}

var namesNoVirtualHost = regexp.MustCompile(`/api/(connections|channels|nodes|global-parameters|user-limits|health/checks/(port|protocol|certificate|.*/all-vhosts))`)

func TestAVirtualHostIsHiddenFromThoseWithoutPermissionsInIt(t *testing.T) {
	s := newSite(t)
	s.send(201, "PUT /api/vhosts/x", "")
	s.send(201, "PUT /api/queues/x/private", "")
	s.send(201, "PUT /api/exchanges/x/private", "")
	s.send(201, "PUT /api/policies/x/private", `{"pattern":"","definition":{"max-length":1}}`)
	for _, tag := range []string{"management", "policymaker", "monitoring"} {
		user := s.as(tag, tag, ".*")
		for _, kind := range []string{"queues", "exchanges", "bindings", "policies"} {
			require.Contains(t, s.get("/api/"+kind), "private")
			assert.NotContains(t, user.get("/api/"+kind), "private")
		}
		for _, line := range admin.Requests() {
			if strings.Contains(line, "/x") && !strings.Contains(line, "/bus/") && !namesNoVirtualHost.MatchString(line) {
				user.send(401, line, "{}")
			}
		}
		assert.Contains(t, user.get("/api/warren/session"), `"vhosts":["/"]`)
	}
}

func TestOnlyMonitoringUsersSeeTheWholeBrokersFigures(t *testing.T) {
	s := newSite(t)
	s.send(201, "PUT /api/vhosts/other", "")
	s.send(201, "PUT /api/queues/other/q", "")
	s.send(200, "POST /api/exchanges/other/amq.default/publish", hello)
	s.queue("mine", "a", "b")
	const totals = "/api/overview?columns=queue_totals.messages,object_totals.queues,warren.blocked"

	user := s.as("user", "management", ".*")
	assert.JSONEq(t, `{"queue_totals":{"messages":2},"object_totals":{"queues":1}}`, user.get(totals))
	assert.Equal(t, []string{"/"}, user.names("/api/vhosts"))
	user.refused(401, "GET /metrics", "", "monitoring")

	monitor := s.as("monitor", "monitoring", "")
	assert.JSONEq(t, `{"queue_totals":{"messages":3},"object_totals":{"queues":2},"warren":{"blocked":false}}`, monitor.get(totals))
	assert.Equal(t, []string{"/", "other"}, monitor.names("/api/vhosts"))
	assert.Contains(t, monitor.get("/metrics"), `vhost="other"`)
}

func TestPermissionsGuardMessagesAndTopology(t *testing.T) {
	s := newSite(t)
	q := s.queue("q", "private")
	s.queue("mine", "own")
	for _, user := range []site{s.as("user", "management", "^mine$"), s.as("boss", warren.Administrator, "^mine$")} {
		assert.Contains(t, user.get("/api/warren/peek/%2F/mine"), "own")
		user.refused(401, "GET /api/warren/peek/%2F/q", "", "read access to queue 'q'")
		user.refused(401, "POST /api/queues/%2F/q/get", getAndKeep, "read access to queue 'q'")
		user.refused(401, "DELETE /api/queues/%2F/q/contents", "", "read access to queue 'q'")
		user.refused(401, "DELETE /api/queues/%2F/q", "", "configure access to queue 'q'")
		user.refused(401, "PUT /api/exchanges/%2F/x", "", "configure access to exchange 'x'")
		user.refused(401, "POST /api/bindings/%2F/e/amq.topic/q/mine", "", "read access to exchange 'amq.topic'")
		user.refused(401, "POST /api/warren/replay/%2F/mine", "", "write access to exchange 'amq.default'")
		user.refused(400, publish, hello, "write access to exchange 'amq.default'")
	}
	s.as("writer", "management", "^amq").refused(401, "POST /api/warren/replay/%2F/q", "", "read access to queue 'q'")
	s.as("nothing", "management", "").refused(401, "GET /api/warren/peek/%2F/q", "", "read access")
	assert.Equal(t, warren.Counters{Enqueued: 1}, q.Stats().Counters)
}

func TestPasswordHashesGoOnlyToAdministrators(t *testing.T) {
	s := newSite(t)
	for _, target := range []string{"/api/users", "/api/users/root", "/api/definitions"} {
		assert.Contains(t, s.get(target), "password_hash")
	}
	for _, tag := range []string{"management", "policymaker", "monitoring"} {
		user := s.as("x", tag, ".*")
		for _, line := range admin.Requests() {
			assert.NotContains(t, user.serve(user.request(line, "")).Body.String(), "password_hash", line)
		}
	}
}

func TestUsersSeeAndCloseOnlyTheirOwnConnections(t *testing.T) {
	s := newSite(t)
	ann, monitor := s.as("ann", "management", ".*"), s.as("monitor", "monitoring", ".*")
	connect := func(user string) *warren.Connection {
		return must(s.Connect(&warren.ConnectOptions{Label: user, Credentials: &warren.Credentials{User: user, Password: "secret"}}))
	}
	own, other := connect("ann"), connect("root")
	assert.Equal(t, []string{"ann"}, ann.names("/api/connections"))
	assert.Equal(t, []string{"ann", "root"}, monitor.names("/api/connections"))
	ann.send(404, "DELETE /api/connections/root", "")
	monitor.send(401, "DELETE /api/connections/root", "")
	assert.NoError(t, other.Err())
	ann.send(204, "DELETE /api/connections/ann", "")
	assert.ErrorIs(t, own.Err(), warren.ErrClosed)
}
