package admin_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// site is a broker with a handler, as one user sees it.
type site struct {
	*warren.Broker
	t       *testing.T
	handler http.Handler
	user    string // whose password is "secret"
}

// newSite is seen by an administrator with every permission in "/".
func newSite(t *testing.T) site { return newSiteWith(t, warren.Options{}) }

func newSiteWith(t *testing.T, options warren.Options) site {
	options.Logger = slog.New(slog.DiscardHandler)
	b := must(warren.Open(&options))
	t.Cleanup(func() { b.Close() })
	return site{Broker: b, t: t, handler: admin.New(b, nil)}.as("root", warren.Administrator, ".*")
}

// as adds a user who may do anything to the names in "/" that match the pattern.
func (s site) as(user, tag, pattern string) site {
	require.NoError(s.t, s.SetUser(warren.User{Name: user, Password: "secret", Tags: []string{tag}}))
	require.NoError(s.t, s.SetPermissions(warren.Permissions{User: user, VirtualHost: "/", Configure: pattern, Write: pattern, Read: pattern}))
	s.user = user
	return s
}

// request takes a line such as "GET /api/overview".
func (s site) request(line, body string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequestWithContext(s.t.Context(), method, target, strings.NewReader(body))
	if s.user != "" {
		r.SetBasicAuth(s.user, "secret")
	}
	return r
}

func (s site) serve(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, r)
	return w
}

// send requires the status, and returns the answer's body.
func (s site) send(status int, line, body string) string {
	s.t.Helper()
	w := s.serve(s.request(line, body))
	require.Equal(s.t, status, w.Code, "%s: %s", line, w.Body)
	return w.Body.String()
}

func (s site) get(target string) string {
	s.t.Helper()
	return s.send(http.StatusOK, "GET "+target, "")
}

// refused requires an error in JSON, whose reason has the words.
func (s site) refused(status int, line, body, words string) {
	s.t.Helper()
	problem := decode[struct{ Error, Reason string }](s.send(status, line, body))
	require.NotEmpty(s.t, problem.Error, line)
	require.Contains(s.t, problem.Reason, words, line)
}

// names returns those of the items in a list.
func (s site) names(target string) []string {
	s.t.Helper()
	names := []string{}
	for _, item := range decode[[]struct{ Name string }](s.get(target)) {
		names = append(names, item.Name)
	}
	return names
}

func (s site) queue(name string, bodies ...string) *warren.Queue {
	q := must(s.DeclareQueue(name, nil))
	for _, body := range bodies {
		require.NoError(s.t, q.Publish(s.t.Context(), warren.Message{Body: []byte(body)}))
	}
	return q
}

func (s site) take(q *warren.Queue) warren.Delivery {
	s.t.Helper()
	d, ok, err := q.Get()
	require.NoError(s.t, err)
	require.True(s.t, ok, "%s is empty", q.Name())
	return d
}

func decode[T any](text string) (value T) {
	err := json.Unmarshal([]byte(text), &value)
	return must(value, err)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const (
	hello      = `{"routing_key":"q","payload":"hello","payload_encoding":"string"}`
	getAndKeep = `{"count":5,"ackmode":"ack_requeue_true","encoding":"auto"}`
	publish    = "POST /api/exchanges/%2F/amq.default/publish"
)
