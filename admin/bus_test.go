package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
	"github.com/warren/warren/bus"
)

type payment struct{ Cents int }

const paid = bus.Topic[payment]("order.paid")

// withBus runs a test on a default bus whose group "mail" has parked "a" and "b",
// after one retry each, and whose group "audit" has no member.
func withBus(t *testing.T, test func(s site, events *bus.Bus, mended *atomic.Bool)) {
	synctest.Test(t, func(t *testing.T) {
		events := must(bus.Open(&bus.Options{Logger: slog.New(slog.DiscardHandler)}))
		defer func() { _, _ = events.Shutdown(t.Context()) }()
		var mended atomic.Bool
		require.NoError(t, events.DeclareGroup(t.Context(), "audit", "order.#"))
		must(paid.Subscribe(events, "", func(context.Context, payment) error { return nil }, nil))
		must(paid.Subscribe(events, "mail", func(context.Context, payment) error {
			if mended.Load() {
				return nil
			}
			return errors.New("no route to host")
		}, &bus.SubscribeOptions{Attempts: 2}))
		for i, id := range []string{"a", "b"} {
			require.NoError(t, paid.PublishWith(t.Context(), events, payment{i}, &bus.PublishOptions{ID: id}))
		}
		time.Sleep(7 * time.Second)
		handler := admin.New(events.Broker(), &admin.Options{Bus: events})
		s := site{Broker: events.Broker(), t: t, handler: handler}
		test(s.as("root", warren.Administrator, ".*"), events, &mended)
	})
}

func (s site) busAnswer(status int, line, body string) string {
	s.t.Helper()
	w := s.serve(s.request(line, body))
	require.Equal(s.t, status, w.Code, w.Body.String())
	return w.Body.String()
}

func TestTheDefaultBusShowsItsGroupsAndNoPrivateSubscription(t *testing.T) {
	withBus(t, func(s site, _ *bus.Bus, _ *atomic.Bool) {
		assert.JSONEq(s.t, `[
			{"name":"audit","topics":["order.#"],"members":0,"waiting":2,"set_aside":0,"parked":0,"oldest_seconds":7,"retries":0},
			{"name":"mail","topics":["order.paid"],"members":1,"waiting":0,"set_aside":0,"parked":2,"oldest_seconds":0,"retries":2}
		]`, s.busAnswer(http.StatusOK, "GET /api/warren/bus/groups", ""))
		metrics := s.busAnswer(http.StatusOK, "GET /metrics", "")
		for _, line := range []string{
			`waiting{group="audit"} 2`, `oldest_age_seconds{group="audit"} 7`, `retries_total{group="mail"} 2`, `parked{group="mail"} 2`,
		} {
			assert.Contains(s.t, metrics, "\nwarren_bus_group_"+line+"\n")
		}
		assert.NotContains(s.t, metrics, "private")
		assert.NotContains(s.t, metrics, "bus.replies")
	})
}

func TestParkedEventsAreListedReplayedAndDiscarded(t *testing.T) {
	withBus(t, func(s site, events *bus.Bus, mended *atomic.Bool) {
		const mail = " /api/warren/bus/groups/mail/"
		var parked []struct {
			ID, Topic, Payload, Error string
			Attempts                  int
		}
		require.NoError(s.t, json.Unmarshal([]byte(s.busAnswer(http.StatusOK, "GET"+mail+"parked?count=1", "")), &parked))
		assert.Equal(s.t, `[{a order.paid {"Cents":0} no route to host 2}]`, fmt.Sprint(parked))
		require.NoError(s.t, json.Unmarshal([]byte(s.busAnswer(http.StatusOK, "GET"+mail+"parked?skip=1", "")), &parked))
		assert.Equal(s.t, `[{b order.paid {"Cents":1} no route to host 2}]`, fmt.Sprint(parked))
		s.busAnswer(http.StatusBadRequest, "GET"+mail+"parked?skip=-1", "")

		s.busAnswer(http.StatusBadRequest, "POST"+mail+"discard", "")
		s.busAnswer(http.StatusNotFound, "GET /api/warren/bus/groups/none/parked", "")
		other := s.as("other", "management", "^orders$")
		other.busAnswer(http.StatusUnauthorized, "GET"+mail+"parked", "")
		other.busAnswer(http.StatusUnauthorized, "POST"+mail+"discard", `{"all":true}`)

		mended.Store(true)
		handled := events.Stats().Handled
		assert.JSONEq(s.t, `{"count":1}`, s.busAnswer(http.StatusOK, "POST"+mail+"replay", `{"ids":["b"]}`))
		assert.JSONEq(s.t, `{"count":1}`, s.busAnswer(http.StatusOK, "POST"+mail+"discard", `{"all":true}`))
		synctest.Wait()
		assert.Equal(s.t, handled+1, events.Stats().Handled)
		assert.JSONEq(s.t, `[]`, s.busAnswer(http.StatusOK, "GET"+mail+"parked", ""))
	})
}

func TestWithNoBusItsPathsAreNotFound(t *testing.T) {
	assert.Contains(t, newSite(t).busAnswer(http.StatusNotFound, "POST /api/warren/bus/groups/g/replay", "{}"), "Options.Bus")
}

func TestOneParkedEventCanBeChosenAmongThoseOfOneID(t *testing.T) {
	withBus(t, func(s site, events *bus.Bus, _ *atomic.Bool) {
		const mail = " /api/warren/bus/groups/mail/"
		for range 2 {
			require.NoError(s.t, paid.PublishWith(s.t.Context(), events, payment{9}, &bus.PublishOptions{ID: "a"}))
		}
		time.Sleep(time.Second)
		list := func() []struct{ Ref, Payload string } {
			return decode[[]struct{ Ref, Payload string }](s.busAnswer(http.StatusOK, "GET"+mail+"parked", ""))
		}
		before := list()
		assert.JSONEq(s.t, `{"count":1}`, s.busAnswer(http.StatusOK, "POST"+mail+"discard", fmt.Sprintf(`{"refs":[%q]}`, before[3].Ref)))
		assert.Equal(s.t, before[:3], list())
	})
}
