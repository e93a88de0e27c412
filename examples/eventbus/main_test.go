package main

import (
	"database/sql"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

func TestADayInTheShopWithARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, err := sql.Open("sqlite", ":memory:")
		require.NoError(t, err)
		defer db.Close()
		db.SetMaxOpenConns(1)
		options := &outbox.Options{PollInterval: time.Hour}

		var mails strings.Builder
		var routes http.Handler
		start := func() (stop func()) {
			events := bus.New()
			s, err := openShop(t.Context(), db, events, options, log.New(&mails, "", 0))
			require.NoError(t, err)
			routes = s.routes()
			return func() {
				_, err := events.Shutdown(t.Context())
				require.NoError(t, err)
			}
		}
		post := func(path, body string) int {
			response := httptest.NewRecorder()
			routes.ServeHTTP(response, httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)))
			time.Sleep(time.Minute)
			return response.Code
		}

		stop := start()
		assert.Equal(t, http.StatusBadRequest, post("/orders", `{`))
		assert.Equal(t, http.StatusAccepted, post("/orders", `{"id": "1", "item": "lamp", "email": "ada"}`))
		assert.Equal(t, http.StatusBadRequest, post("/orders", `{"id": "1", "item": "lamp", "email": "ada"}`))
		assert.Equal(t, http.StatusAccepted, post("/orders", `{"id": "2", "item": "desk", "email": "bob"}`))
		assert.Equal(t, http.StatusAccepted, post("/payments", `{"order": "1"}`))
		stop()
		assert.Equal(t, http.StatusAccepted, post("/orders", `{"id": "3", "item": "desk", "email": "eve"}`))

		stop = start()
		time.Sleep(25 * time.Hour)
		stop()
		assert.Equal(t, `to "ada": order 1: please pay 2500 cents
to "bob": order 2: please pay 19900 cents
to "ada": order 1: thank you
to "eve": order 3: we have no "desk"
to "owner@example.com": by 2000-01-02: 2500 cents paid, 19900 open
to "bob": order 2: 19900 cents are overdue
`, mails.String())
	})
}

func TestTheShopOpensItsFileAndSaysWhyItCannotListen(t *testing.T) {
	assert.ErrorContains(t, run(t.Context(), "127.0.0.1:-1", filepath.Join(t.TempDir(), "shop.db"), nil), "invalid port")
}
