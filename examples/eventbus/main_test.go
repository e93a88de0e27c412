package main

import (
	"context"
	"log"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAllThatWasAcceptedIsDoneBeforeTheShopStops(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var out strings.Builder
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan error, 1)
	go func() { stopped <- run(ctx, listener, nil, log.New(&out, "", 0)) }()

	post := func(path, body string) int {
		response, err := http.Post("http://"+listener.Addr().String()+path, "application/json", strings.NewReader(body))
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	assert.Equal(t, http.StatusBadRequest, post("/orders", `{`))
	assert.Equal(t, http.StatusAccepted, post("/orders", `{"id": "1", "item": "lamp", "card": "good"}`))
	assert.Equal(t, http.StatusAccepted, post("/orders", `{"id": "2", "item": "desk", "card": "expired"}`))
	assert.Equal(t, http.StatusAccepted, post("/orders", `{"id": "3", "item": "sofa", "card": "good"}`))
	assert.Equal(t, http.StatusAccepted, post("/signup", `{"email": "ada@example.com", "phone": "555-0100"}`))
	stop()

	require.NoError(t, <-stopped)
	assert.ElementsMatch(t, []string{
		`order "1": reserved, 2 left`, `order "1": paid`,
		`order "2": reserved, 0 left`, `order "2": card declined`, `order "2": released, 1 left`,
		`order "3": no "sofa" in stock`,
		`mail to "ada@example.com": welcome`, `SMS to "555-0100": welcome (attempt 2)`,
	}, strings.Split(strings.TrimSpace(out.String()), "\n"))
}
