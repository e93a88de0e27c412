// Eventbus is a small shop that answers at once and works in the background. A
// sign-up sends a mail and an SMS. An order reserves stock and is charged, and if
// the card is declined the stock is released again.
//
//	go run ./examples/eventbus
//	curl localhost:8080/signup -d '{"email": "ada@example.com", "phone": "555-0100"}'
//	curl localhost:8080/orders -d '{"id": "1", "item": "lamp", "card": "expired"}'
//
// With -amqp URL, the same code runs on RabbitMQ.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
)

func main() {
	address := flag.String("http", "127.0.0.1:8080", "the address to listen on")
	url := flag.String("amqp", "", "the URL of a RabbitMQ; by default, events stay in this process")
	flag.Parse()

	var options bus.Options
	if *url != "" {
		options.Transport = rabbitmq.New(*url, nil)
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	log.Print("listening on ", listener.Addr())
	if err := run(ctx, listener, &options, log.Default()); err != nil {
		log.Fatal(err)
	}
}

// run serves until ctx ends.
func run(ctx context.Context, listener net.Listener, options *bus.Options, out *log.Logger) error {
	events, err := bus.Open(options)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /signup", publishing(events, SignedUp))
	mux.Handle("POST /orders", publishing(events, OrderPlaced))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	// Subscribe before serving, or the first events would go to nobody. Wire lets no
	// handler start on its backlog until all groups are there for what it publishes.
	err = events.Wire(newShop(events, out).subscribe)
	if err == nil {
		failed := make(chan error, 1)
		go func() { failed <- server.Serve(listener) }()
		select {
		case err = <-failed:
		case <-ctx.Done():
		}
	}
	return errors.Join(err, shutDown(server, events))
}

func shutDown(server *http.Server, events *bus.Bus) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	serverErr := server.Shutdown(ctx) // first, since requests in flight still publish
	_, busErr := events.Shutdown(ctx) // then the work that they have caused
	return errors.Join(serverErr, busErr)
}

// publishing turns each request's body into an event.
func publishing[T any](events *bus.Bus, topic bus.Topic[T]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var event T
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<16)).Decode(&event); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		} else if err := topic.Publish(r.Context(), events, event); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			w.WriteHeader(http.StatusAccepted)
		}
	}
}
