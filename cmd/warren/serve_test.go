package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const anyPort = "127.0.0.1:0"

func onFreePorts(args ...string) []string {
	return append([]string{"serve", "--amqp", anyPort, "--http", anyPort}, args...)
}

// writes passes on each write as it comes.
type writes chan string

func (w writes) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

// start serves until stop is called, which returns the log, or the test ends.
func start(t *testing.T, args ...string) (urls []string, stop func() string) {
	return startIn(t, nil, args...)
}

func startIn(t *testing.T, environ []string, args ...string) (urls []string, stop func() string) {
	ctx, cancel := context.WithCancel(t.Context())
	stdout, log, status := make(writes, 1), new(strings.Builder), 0
	go func() {
		defer close(stdout)
		status = run(ctx, onFreePorts(args...), environ, stdout, log)
	}()
	stop = sync.OnceValue(func() string {
		cancel()
		assert.Empty(t, <-stdout, "standard output is for the URLs alone")
		assert.Zero(t, status, log.String())
		return log.String()
	})
	t.Cleanup(func() { stop() })
	urls = strings.Fields(<-stdout)
	require.NotEmpty(t, urls)
	return urls, stop
}

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "definitions.json")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func dial(t *testing.T, url string) *amqp.Connection {
	c, err := amqp.Dial(url)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func channel(t *testing.T, url string) *amqp.Channel {
	ch, err := dial(t, url).Channel()
	require.NoError(t, err)
	return ch
}

func TestBothURLsLeadToOneBroker(t *testing.T) {
	urls, _ := start(t)
	require.Len(t, urls, 2)
	assert.Regexp(t, `^amqp://guest:guest@127\.0\.0\.1:[1-9]\d*$`, urls[0])
	assert.Regexp(t, `^http://127\.0\.0\.1:[1-9]\d*/$`, urls[1])

	_, err := channel(t, urls[0]).QueueDeclare("jobs", true, false, false, false, nil)
	require.NoError(t, err)
	assert.Contains(t, call(t, urls[1], 200, "GET queues", ""), `"jobs"`)
}

// call sends a request such as "GET overview" as guest, and requires the status.
func call(t *testing.T, url string, status int, line, body string) string {
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequest(method, url+"api/"+path, strings.NewReader(body))
	require.NoError(t, err)
	request.SetBasicAuth("guest", "guest")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, status, response.StatusCode, "%s: %s", line, answer)
	return string(answer)
}

func TestAnEmptyAddressTurnsItsListenerOff(t *testing.T) {
	for off, left := range map[string]string{"--http=": "amqp://", "--amqp=": "http://"} {
		urls, _ := start(t, off)
		require.Len(t, urls, 1)
		assert.Contains(t, urls[0], left)
	}
}

func TestDefinitionsAreImportedInOrderAndReported(t *testing.T) {
	urls, stop := start(t,
		"--definitions", file(t, `{"vhosts": [{"name": "shop"}], "queues": [{"vhost": "shop", "name": "jobs"}]}`),
		"--definitions", file(t, `{
			"queues": [{"vhost": "shop", "name": "amq.log"}],
			"bindings": [{"vhost": "shop", "source": "amq.fanout", "destination": "jobs", "destination_type": "queue"}]
		}`))

	ch := channel(t, urls[0]+"/shop") // guest may use a file's virtual hosts
	require.NoError(t, ch.Publish("amq.fanout", "", false, false, amqp.Publishing{}))
	_, found, err := ch.Get("jobs", true)
	require.NoError(t, err)
	assert.True(t, found)
	assert.Regexp(t, `skipped: line 2, queues\[0\]: .*amq.log`, stop())
}

func TestAFilesUsersTakeThePlaceOfGuest(t *testing.T) {
	urls, stop := start(t, "--definitions", file(t, `{
		"users": [{"name": "shop", "password": "secret"}],
		"permissions": [{"user": "shop", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}]
	}`))
	assert.NotContains(t, urls[0], "@")

	_, err := amqp.Dial(urls[0]) // as guest, by default
	assert.ErrorIs(t, err, amqp.ErrCredentials)
	channel(t, strings.Replace(urls[0], "//", "//shop:secret@", 1))
	assert.Contains(t, stop(), "login refused")
}

func TestGuestStaysIfAFileListsIt(t *testing.T) {
	urls, _ := start(t, "--definitions", file(t, `{"users": [{"name": "shop"}, {"name": "guest", "password": "guest"}]}`))
	assert.Contains(t, urls[0], "guest:guest@")
	channel(t, urls[0])
}

func TestWithDataAPersistentMessageOutlivesTheServer(t *testing.T) {
	dir := t.TempDir()
	urls, stop := start(t, "--data", dir)
	ch := channel(t, urls[0])
	_, err := ch.QueueDeclare("jobs", true, false, false, false, nil)
	require.NoError(t, err)
	require.NoError(t, ch.Tx())
	require.NoError(t, ch.Publish("", "jobs", false, false, amqp.Publishing{Body: []byte("kept"), DeliveryMode: amqp.Persistent}))
	require.NoError(t, ch.TxCommit())

	status, _, stderr := execute(t, onFreePorts("--data", dir)...)
	assert.Equal(t, 1, status)
	assert.Contains(t, stderr, "in use by another broker")
	stop()

	urls, _ = start(t, "--data", dir)
	d, _, err := channel(t, urls[0]).Get("jobs", true)
	require.NoError(t, err)
	assert.Equal(t, "kept", string(d.Body))
}

func TestABackupOfARunningServerCanBeServed(t *testing.T) {
	backups := t.TempDir()
	urls, _ := start(t, "--data", t.TempDir(), "--backups", backups)
	_, err := channel(t, urls[0]).QueueDeclare("jobs", true, false, false, false, nil)
	require.NoError(t, err)
	answer := call(t, urls[1], http.StatusOK, "POST warren/backup", "")
	made, err := os.ReadDir(backups)
	require.NoError(t, err)
	require.Len(t, made, 1)
	assert.Contains(t, answer, made[0].Name())

	urls, _ = start(t, "--data", filepath.Join(backups, made[0].Name()))
	call(t, urls[1], http.StatusOK, "GET queues/%2F/jobs", "")
	assert.Contains(t, call(t, urls[1], http.StatusBadRequest, "POST warren/backup", ""), "backups are off")
}

func TestTooLittleFreeSpaceRaisesTheDiskAlarm(t *testing.T) {
	urls, _ := start(t, "--data", t.TempDir(), "--disk-free-limit", "1000000GB")
	assert.Contains(t, call(t, urls[1], http.StatusOK, "GET nodes", ""), `"disk_free_alarm":true`)
}

func TestHTTPConnectionsPastTheLimitAreClosed(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.Config = newHTTPServer(t.Context(), http.NotFoundHandler(), 1)
	server.Start()
	defer server.Close()
	ask := func() error {
		c, err := net.Dial("tcp", server.Listener.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { c.Close() })
		_, _ = io.WriteString(c, "GET / HTTP/1.1\r\nHost: h\r\n\r\n") // the read tells
		_, err = c.Read(make([]byte, 1))
		return err
	}
	assert.NoError(t, ask())
	assert.Error(t, ask())
}

func TestTheServerFollowsTheReleaseThatIsAskedFor(t *testing.T) {
	urls, _ := start(t, "--release", "4.3")
	assert.Equal(t, "4.3.5", dial(t, urls[0]).Properties["version"])
	_, err := channel(t, urls[0]).QueueDeclare("transient", false, false, false, false, nil)
	assert.ErrorContains(t, err, "(541) Reason: \"INTERNAL_ERROR - Feature `transient_nonexcl_queues` is deprecated.")
}
