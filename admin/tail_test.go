package admin_test

import (
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

type tailed struct {
	lines   []string // each is "kind body"
	dropped int
	ended   bool
}

// tail opens one in a bubble. The function that it returns waits a second, and
// tells all that has come.
func (s site) tail() func() tailed { return s.tailOf("") }

func (s site) tailOf(query string) func() tailed {
	w, ended := httptest.NewRecorder(), make(chan struct{})
	go func() {
		defer close(ended)
		s.handler.ServeHTTP(w, s.request("GET /api/warren/tail/%2F"+query, ""))
	}()
	synctest.Wait()
	return func() (all tailed) {
		time.Sleep(time.Second)
		synctest.Wait()
		for line := range strings.Lines(strings.ReplaceAll(w.Body.String(), "\n\n", "\n")) {
			batch := decode[struct {
				Lines   []struct{ Kind, Body string }
				Dropped int
			}](strings.TrimPrefix(line, "data: "))
			all.dropped += batch.Dropped
			for _, l := range batch.Lines {
				all.lines = append(all.lines, l.Kind+" "+l.Body)
			}
		}
		select {
		case <-ended:
			all.ended = true
		default:
		}
		return all
	}
}

func TestTheTailFollowsOneVirtualHostUntilTheBrokerCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		read := s.tail()
		must(must(s.DeclareVirtualHost("other", nil)).DeclareQueue("q", nil))
		require.NoError(t, s.take(s.queue("q", "two\n\nlines")).Ack())
		assert.Equal(t, tailed{lines: []string{"topology ", "published two\n\nlines", "delivered two\n\nlines", "acked two\n\nlines"}}, read())
		require.NoError(t, s.Close())
		assert.True(t, read().ended)
	})
}

func TestTheTailDropsLinesAndSaysHowMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.queue("q")
		read := s.tail()
		s.queue("q", make([]string, 1000)...)
		got := read()
		assert.Equal(t, []int{100, 900}, []int{len(got.lines), got.dropped})
	})
}

func TestTheTailShowsOnlyWhatItsUserMayRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		private := s.queue("private")
		must(private.Bind(must(s.Exchange("amq.fanout")), "", nil))
		s.queue("mine")
		read := s.as("ann", "management", `^(mine|amq\.default)$`).tail()
		s.take(s.queue("private", "secret"))
		require.NoError(t, must(s.Exchange("amq.fanout")).Publish(t.Context(), "mine", warren.Message{Body: []byte("secret")}))
		s.queue("mine", "own")
		assert.Equal(t, tailed{lines: []string{"published own"}}, read())

		require.NoError(t, s.DeleteUser("ann"))
		s.queue("mine", "too late")
		assert.Equal(t, tailed{lines: []string{"published own"}, ended: true}, read())
	})
}

func TestTheTailsFilterAndPermissionsComeBeforeItsBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		elsewhere := must(must(s.DeclareVirtualHost("other", nil)).DeclareQueue("mine", nil))
		s.queue("mine")
		s.queue("private")
		read := s.as("ann", "management", "^mine$").tailOf("?filter=needle")
		for range 1000 {
			require.NoError(t, elsewhere.Publish(t.Context(), warren.Message{Body: []byte("needle")}))
			s.queue("private", "needle") // a count of drops would tell what this queue holds
			s.queue("mine", "hay")
		}
		require.NoError(t, s.queue("mine", "a needle").Publish(t.Context(), warren.Message{CorrelationID: "needle", Body: []byte("by its id")}))
		assert.Equal(t, tailed{lines: []string{"published a needle", "published by its id"}}, read())
	})
}

func TestTheTailKeepsToTopicPermissions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		ann, x := s.as("ann", "management", `^amq\.topic$`), must(s.Exchange("amq.topic"))
		require.NoError(t, s.SetTopicPermissions(warren.TopicPermissions{User: "ann", VirtualHost: "/", Exchange: x.Name(), Read: `^ann\.`}))
		must(s.queue("all").Bind(x, "#", nil))
		read := ann.tail()
		for _, key := range []string{"bob.salary", "ann.salary"} {
			require.NoError(t, x.Publish(t.Context(), key, warren.Message{Body: []byte(key)}))
		}
		assert.Equal(t, tailed{lines: []string{"published ann.salary"}}, read())
	})
}

func TestTheTailsFilterLooksInEveryName(t *testing.T) {
	for filter, want := range map[string][]string{
		"orders":      {"published one", "delivered one", "rejected one", "discarded one"},
		"amq.fanout":  {"published one", "delivered one", "rejected one", "discarded one"},
		"the.key":     {"published one", "delivered one", "rejected one", "discarded one"},
		"rejected":    {"rejected one", "discarded one"}, // a kind, and a reason
		"amq.default": {"published two"},
		"neither":     nil,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t)
			x, q, other := must(s.Exchange("amq.fanout")), s.queue("orders"), s.queue("other")
			must(q.Bind(x, "", nil))
			read := s.tailOf("?filter=" + filter)
			require.NoError(t, x.Publish(t.Context(), "the.key", warren.Message{Body: []byte("one")}))
			require.NoError(t, must(q.Next(t.Context())).Reject())
			require.NoError(t, other.Publish(t.Context(), warren.Message{Body: []byte("two")}))
			assert.Equal(t, want, read().lines, filter)
		})
	}
}
