package conformance

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/admin"
)

const managementVariable = "WARREN_RABBITMQ_MANAGEMENT_URL"

// managementServer is one broker's two addresses, each with an administrator's login.
type managementServer struct{ http, amqp string }

// managementPair sends each request to Warren and, if there is one, to RabbitMQ.
// In paths and bodies, $ stands for the name of a virtual host that the test has
// to itself.
type managementPair struct {
	t       *testing.T
	name    string
	user    string             // with the password "secret", or "" for the administrator
	servers []managementServer // Warren first
}

func newManagementPair(t *testing.T) managementPair {
	t.Parallel()
	b, address := startWarren(t)
	server := httptest.NewServer(admin.New(b, &admin.Options{LocalGuest: true}))
	t.Cleanup(server.Close)
	p := managementPair{t: t, name: uniqueName(), servers: []managementServer{{"http://guest:guest@" + server.Listener.Addr().String(), address}}}
	if address := os.Getenv(managementVariable); address != "" {
		p.servers = append(p.servers, managementServer{strings.TrimSuffix(address, "/"), os.Getenv(rabbitMQVariable)})
	}
	p.send(201, "PUT vhosts/$", `{"description":"a test's own"}`)
	t.Cleanup(func() { p.send(204, "DELETE vhosts/$", "") })
	return p
}

// newUser returns the pair as a new user, with permissions unless they are "".
func (p managementPair) newUser(name, tags, permissions string) managementPair {
	p.send(201, "PUT users/"+name, `{"password":"secret","tags":"`+tags+`"}`)
	p.t.Cleanup(func() { p.send(204, "DELETE users/"+name, "") })
	if permissions != "" {
		p.send(201, "PUT permissions/$/"+name, permissions)
	}
	user := p
	user.user = p.expand(name)
	return user
}

func (p managementPair) expand(text string) string { return strings.ReplaceAll(text, "$", p.name) }

type managementAnswer struct {
	status int
	header http.Header
	body   any
}

func (p managementPair) ask(t require.TestingT, s managementServer, request, body string) managementAnswer {
	method, path, _ := strings.Cut(p.expand(request), " ")
	r, err := http.NewRequest(method, s.http+"/api/"+path, strings.NewReader(p.expand(body)))
	require.NoError(t, err)
	r.Header.Set("Content-Type", "application/json")
	if p.user != "" {
		r.SetBasicAuth(p.user, "secret")
	}
	response, err := (&http.Client{Timeout: patience}).Do(r)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	answer := managementAnswer{status: response.StatusCode, header: response.Header}
	if len(text) > 0 {
		require.NoError(t, json.Unmarshal(text, &answer.body), "%s: %s", request, text)
	}
	return answer
}

// send wants the status from both servers, and each field of Warren's answer to
// be the same in RabbitMQ's. Fields that vary need only be of the same type.
func (p managementPair) send(status int, request, body string, varying ...string) {
	p.t.Helper()
	assert.Empty(p.t, p.differences(p.t, status, request, body, varying), "%s %s", request, body)
}

// await is send for what RabbitMQ learns from statistics, which lag by seconds.
func (p managementPair) await(status int, request string, varying ...string) {
	p.t.Helper()
	assert.EventuallyWithT(p.t, func(t *assert.CollectT) {
		assert.Empty(t, p.differences(t, status, request, "", varying))
	}, 20*time.Second, 200*time.Millisecond, request)
}

func (p managementPair) differences(t require.TestingT, status int, request, body string, varying []string) (found []string) {
	var bodies []any
	for i, s := range p.servers {
		answer := p.ask(t, s, request, body)
		if bodies = append(bodies, answer.body); answer.status != status {
			found = append(found, fmt.Sprintf("%s answered %d, not %d: %v", []string{"Warren", "RabbitMQ"}[i], answer.status, status, answer.body))
		}
	}
	if found != nil || len(bodies) == 1 {
		return found
	}
	if status >= 400 { // RabbitMQ's reasons are often Erlang terms
		for _, body := range bodies {
			if problem, isObject := body.(map[string]any); isObject {
				delete(problem, "reason")
			}
		}
	}
	return managementDifferences("", bodies[0], bodies[1], append(varying, "node"), false)
}

// managementExtras are the fields that only Warren has, by the ends of their paths.
var managementExtras = []string{
	".warren", ".message_stats.dead_lettered", ".message_stats.discarded",
	".global_prefetch_count", ".queues[0].type", ".unacked",
}

func managementDifferences(path string, ours, theirs any, varying []string, typeOnly bool) (found []string) {
	differs := []string{fmt.Sprintf("%s: Warren has %#v, RabbitMQ %#v", path, ours, theirs)}
	if fmt.Sprintf("%T", ours) != fmt.Sprintf("%T", theirs) {
		return differs
	}
	switch ours := ours.(type) {
	case map[string]any:
		for name, value := range ours {
			field := path + "." + name
			other, present := theirs.(map[string]any)[name]
			varies := typeOnly || slices.Contains(varying, name)
			extra := slices.ContainsFunc(managementExtras, func(end string) bool { return strings.HasSuffix(field, end) })
			// RabbitMQ leaves out a counter until it has counted something.
			if present || !extra && !strings.Contains(field, ".message_stats") {
				found = append(found, managementDifferences(field, value, other, varying, varies)...)
			}
		}
	case []any:
		if typeOnly && len(ours) != len(theirs.([]any)) {
			return nil
		}
		if len(ours) != len(theirs.([]any)) {
			return differs
		}
		for i, item := range ours {
			found = append(found, managementDifferences(fmt.Sprintf("%s[%d]", path, i), item, theirs.([]any)[i], varying, typeOnly)...)
		}
	default:
		if ours != theirs && !typeOnly {
			return differs
		}
	}
	return found
}
