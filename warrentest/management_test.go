package warrentest_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/warrentest"
)

func fetch(client *http.Client, url string) (status int, body string) {
	response := must(client.Get(url))
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func TestTheManagementURLTakesTheSameLoginsAsAMQP(t *testing.T) {
	s := warrentest.New(t, warrentest.WithUser("app", "secret"))
	inQueues := s.ManagementURL() + "/api/queues"
	must(s.Broker.DeclareQueue("jobs", nil))
	_, body := fetch(http.DefaultClient, inQueues)
	assert.Contains(t, body, `"jobs"`)
	status, _ := fetch(http.DefaultClient, strings.Replace(inQueues, "secret", "wrong", 1))
	assert.Equal(t, http.StatusUnauthorized, status)
}

func TestTheManagementClientWorksInABubbleWithTheApplicationsOwnURL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := warrentest.New(t)
		inMemory(t, s)
		_, body := fetch(s.ManagementClient(), "https://ops:hunter2@mq.internal:15671/api/queues/%2F/jobs")
		assert.Contains(t, body, `"name":"jobs"`)
	})
	assert.Contains(t, failure(t, func(a app) { a.server.ManagementURL() }), "s.ManagementClient()")
}
