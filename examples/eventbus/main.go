// Eventbus is a small shop that answers at once and works in the background. An
// order reserves stock and is invoiced. Unless it is paid within a day, the customer
// gets a reminder. Each night there is a report. Everything is in one SQLite file, so
// the shop can be killed at any moment, and carries on at its next start.
//
//	go run -C examples/eventbus .
//	curl localhost:8080/orders -d '{"id": "1", "item": "lamp", "email": "ada@example.com"}'
//	curl localhost:8080/payments -d '{"order": "1"}'
//
// With -amqp URL, the same code runs on RabbitMQ.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	_ "modernc.org/sqlite"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
)

func main() {
	address := flag.String("http", "127.0.0.1:8080", "the address to listen on")
	file := flag.String("db", "shop.db", "the SQLite `file`")
	url := flag.String("amqp", "", "the URL of a RabbitMQ; by default, events stay in this process")
	flag.Parse()

	var options bus.Options
	if *url != "" {
		options.Transport = rabbitmq.New(*url, nil)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *address, *file, &options); err != nil {
		log.Fatal(err)
	}
}

// run serves until ctx ends.
func run(ctx context.Context, address, file string, options *bus.Options) error {
	db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_txlock=immediate")
	if err != nil {
		return err
	}
	defer db.Close()
	events, err := bus.Open(options)
	if err != nil {
		return err
	}
	server := &http.Server{Addr: address, ReadHeaderTimeout: 10 * time.Second}
	s, err := openShop(ctx, db, events, nil, log.Default())
	if err == nil {
		server.Handler = s.routes()
		log.Print("listening on ", address)
		failed := make(chan error, 1)
		go func() { failed <- server.ListenAndServe() }()
		select {
		case err = <-failed:
		case <-ctx.Done():
		}
	}

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	serverErr := server.Shutdown(ctx) // first, since requests in flight still publish
	_, busErr := events.Shutdown(ctx) // then the work that they have caused
	return errors.Join(err, serverErr, busErr)
}
