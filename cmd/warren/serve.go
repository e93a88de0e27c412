package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/boltstore"
)

const (
	shutdownTimeout     = 5 * time.Second
	mostHTTPConnections = 1024
)

// server is what amqpserver and net/http have in common.
type server interface {
	Serve(net.Listener) error
	Shutdown(context.Context) error
	Close() error
}

// service is one way in.
type service struct {
	address string // or "", if it is off
	url     string // a format for the address that it got
	server
}

func serve(ctx context.Context, c config, stdout, stderr io.Writer) (err error) {
	logger := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	options := warren.Options{Logger: logger, Release: c.release}
	if c.data != "" {
		if options.Store, err = boltstore.Open(c.data); err != nil {
			return err
		}
	}
	b, err := warren.Open(&options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	if err := importAll(b, c.definitions, stderr); err != nil {
		return err
	}
	login := ""
	if _, err := b.Authenticate(warren.Credentials{User: guest, Password: guest, Local: true}); err == nil {
		login = "guest:guest@"
	}
	return runServices(ctx, stdout, []service{
		{c.amqp, "amqp://" + login + "%s\n", amqpserver.New(b, nil)}, // some clients take a last slash for an empty vhost
		{c.http, "http://%s/\n", newHTTPServer(ctx, admin.New(b, &admin.Options{LocalGuest: true}), mostHTTPConnections)},
	})
}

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

// runServices prints their URLs once all of them listen, and stops them when ctx ends.
func runServices(ctx context.Context, stdout io.Writer, services []service) error {
	failed := make(chan error, len(services))
	urls := ""
	for _, s := range services {
		if s.address == "" {
			continue
		}
		l, err := net.Listen("tcp", s.address)
		if err != nil {
			return err
		}
		go func() { failed <- s.Serve(l) }()
		defer s.stop()
		urls += fmt.Sprintf(s.url, l.Addr())
	}
	if urls == "" {
		return errors.New("nothing to serve: every address is empty")
	}
	fmt.Fprint(stdout, urls)
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	}
}

// stop gives clients a moment to leave, and then cuts them off.
func (s service) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if s.Shutdown(ctx) != nil {
		s.Close()
	}
}
