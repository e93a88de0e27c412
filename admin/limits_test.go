package admin_test

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
)

// served is a site behind a real server with no timeouts of its own. Its
// connections are in memory and have no buffer.
type served struct {
	site
	accepted chan net.Conn
}

func (s served) Accept() (net.Conn, error) {
	select {
	case c := <-s.accepted:
		return c, nil
	case <-s.t.Context().Done():
		return nil, net.ErrClosed
	}
}

func (served) Close() error   { return nil }
func (served) Addr() net.Addr { return &net.UnixAddr{} }

func onServer(t *testing.T, test func(t *testing.T, s served)) {
	synctest.Test(t, func(t *testing.T) {
		s := served{newSite(t), make(chan net.Conn)}
		go func() { _ = http.Serve(s, s.handler) }()
		t.Cleanup(func() { time.Sleep(time.Second) }) // the server lingers before it hangs up
		test(t, s)
	})
}

// begin sends a request with as much of its body as there is, and reads nothing.
func (s served) begin(line string, length int, body string) net.Conn {
	client, server := net.Pipe()
	s.t.Cleanup(func() { client.Close() })
	s.accepted <- server
	login := base64.StdEncoding.EncodeToString([]byte(s.user + ":secret"))
	go fmt.Fprintf(client, "%s HTTP/1.1\r\nHost: h\r\nAuthorization: Basic %s\r\nContent-Length: %d\r\n\r\n%s", line, login, length, body)
	synctest.Wait()
	return client
}

func answerOn(c io.Reader) (status int, body string) {
	response := must(http.ReadResponse(bufio.NewReader(c), nil))
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func statusOn(c net.Conn) int {
	status, _ := answerOn(c)
	return status
}

func hungUp(c net.Conn) bool {
	return c.SetDeadline(time.Time{}) != nil // which a pipe refuses once either end is closed
}

func liveHeap() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // for the pools
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

const (
	getFromQ  = "POST /api/queues/%2F/q/get"
	getAndAck = `{"count":1,"ackmode":"ack_requeue_false","encoding":"auto"}`
)

func TestClientsThatStopReadingAGetHoldNoCopyAndLoseNothing(t *testing.T) {
	onServer(t, func(t *testing.T, s served) {
		const clients, size = 8, 2 << 20
		var q *warren.Queue
		for range clients {
			q = s.queue("q", string(make([]byte, size))) // six times that in JSON
		}
		before := liveHeap()
		for range clients {
			s.begin(getFromQ, len(getAndAck), getAndAck)
		}
		assert.Less(t, liveHeap()-before, clients*size/4)
		assert.Equal(t, clients, q.Stats().Unacked)

		time.Sleep(31 * time.Second)
		assert.Equal(t, clients, q.Stats().Ready)
		assert.Empty(t, s.Connections())
	})
}

type slowReader struct {
	io.Reader
	bytesPerSecond int
}

func (r slowReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	time.Sleep(time.Duration(n) * time.Second / time.Duration(r.bytesPerSecond))
	return n, err
}

func TestASlowClientGetsItsAnswerButOneThatTricklesDoesNot(t *testing.T) {
	onServer(t, func(t *testing.T, s served) {
		body := strings.Repeat("x", 12<<20)
		q := s.queue("q", body)
		_, _ = io.Copy(io.Discard, slowReader{s.begin(getFromQ, len(getAndAck), getAndAck), 20 << 10})
		synctest.Wait()
		require.Equal(t, 1, q.Stats().Ready)

		_, answer := answerOn(slowReader{s.begin(getFromQ, len(getAndAck), getAndAck), 300 << 10})
		assert.True(t, body == decode[[]struct{ Payload string }](answer)[0].Payload)
		assert.Equal(t, uint64(1), q.Stats().Acked)
	})
}

func TestALongPayloadIsWholeInEitherEncoding(t *testing.T) {
	s := newSite(t)
	body := "x" + strings.Repeat("€\"\n😀", 10_000)
	s.queue("q", body)
	payload := func(query, encoding string) string {
		answer := s.send(200, getFromQ+query, `{"count":1,"ackmode":"ack_requeue_true","encoding":"`+encoding+`"}`)
		return decode[[]struct{ Payload string }](answer)[0].Payload
	}
	assert.Equal(t, body, payload("", "auto"))
	assert.Equal(t, base64.StdEncoding.EncodeToString([]byte(body)), payload("", "base64"))
	assert.Equal(t, body, payload("?columns=payload", "auto"))
	assert.Empty(t, payload("?columns=exchange", "auto"))
}

func TestNoEndpointWaitsForEverForABodyOrAReader(t *testing.T) {
	for _, user := range []string{"root", "stranger"} {
		onServer(t, func(t *testing.T, s served) {
			s.send(201, "PUT /api/vhosts/x", "")
			s.user = user
			clients := map[string]net.Conn{}
			for _, line := range admin.Requests() {
				if line != "DELETE /api/vhosts/x" {
					clients[line+" with half a body"], clients[line] = s.begin(line, 2, "{"), s.begin(line, 0, "")
				}
			}
			time.Sleep(62 * time.Second)
			for name, c := range clients {
				assert.True(t, hungUp(c), name)
			}
		})
	}
}

func TestABodyThatStopsGetsAClearAnswer(t *testing.T) {
	onServer(t, func(t *testing.T, s served) {
		for _, line := range []string{publish, "POST /api/definitions"} {
			status, answer := answerOn(s.begin(line, 100, "{"))
			assert.Equal(t, 408, status)
			assert.Contains(t, answer, "did not arrive in time")
		}
	})
}

func TestLargeBodiesTakeTurnsAndSmallOnesDoNotWait(t *testing.T) {
	onServer(t, func(t *testing.T, s served) {
		q := s.queue("q")
		large := strings.Replace(hello, "hello", strings.Repeat("x", 1<<20), 1)
		var stalled net.Conn
		for range 4 {
			stalled = s.begin(publish, len(large), large[:len(large)/2])
		}
		fifth := s.begin(publish, len(large), large)
		assert.Equal(t, 200, statusOn(s.begin(publish, len(hello), hello)))
		assert.Equal(t, 1, q.Stats().Ready)
		stalled.Close()
		assert.Equal(t, 200, statusOn(fifth))
	})
}

func TestUnreadAnswersShareOneLimit(t *testing.T) {
	onServer(t, func(t *testing.T, s served) {
		for range 60 {
			s.queue("q", string(make([]byte, 64<<10)))
		}
		const peek = "GET /api/warren/peek/%2F/q?count=60" // 23 MiB of JSON
		s.begin(peek, 0, "")
		s.begin(peek, 0, "")
		s.refused(503, peek, "", "too many large answers")
		s.get("/api/overview")
		time.Sleep(31 * time.Second)
		s.send(200, peek, "")
	})
}

func TestRequestsAndTailsAreLimitedInNumber(t *testing.T) {
	onServer(t, func(t *testing.T, s served) {
		const tail = "GET /api/warren/tail/%2F"
		for range 64 {
			s.begin(tail, 0, "")
		}
		s.refused(503, tail, "", "too many live tails")
		for range 256 - 64 {
			s.begin(publish, 2, "{")
		}
		s.refused(503, "GET /api/overview", "", "too many requests")
		time.Sleep(31 * time.Second)
		s.get("/api/overview")
	})
}

func TestAQuietTailOutlastsTheDeadlines(t *testing.T) {
	onServer(t, func(t *testing.T, s served) {
		for _, body := range []string{"", "{}"} {
			c := s.begin("GET /api/warren/tail/%2F", len(body), body)
			go func() { _, _ = io.Copy(io.Discard, c) }()
			time.Sleep(time.Hour)
			s.queue("q", "late")
			time.Sleep(time.Second)
			assert.False(t, hungUp(c))
		}
	})
}
