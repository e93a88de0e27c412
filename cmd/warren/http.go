package main

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const mostHTTPConnections = 1024

// newHTTPServer limits what comes before and between requests. The handler has
// its own limits for bodies and answers.
func newHTTPServer(ctx context.Context, handler http.Handler, mostConnections int64) *http.Server {
	var open atomic.Int64
	return &http.Server{
		Handler:                      handler,
		DisableGeneralOptionsHandler: true, // which would read a body with no deadline
		MaxHeaderBytes:               64 << 10,
		ReadHeaderTimeout:            10 * time.Second,
		IdleTimeout:                  2 * time.Minute,
		BaseContext:                  func(net.Listener) context.Context { return ctx }, // ends the live tails
		ConnState: func(c net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				if open.Add(1) > mostConnections {
					c.Close()
				}
			case http.StateClosed, http.StateHijacked:
				open.Add(-1)
			}
		},
	}
}
