package docs_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/boltstore"
	"github.com/warren/warren/definitions"
)

// These examples are here for the manual to quote. Like it, most leave out error handling.

func Example_firstMessage() {
	ctx := context.Background()
	b := warren.New()
	defer b.Close()

	orders, _ := b.DeclareExchange("orders", warren.Topic, nil)
	billing, _ := b.DeclareQueue("billing", nil)
	_, _ = billing.Bind(orders, "order.*.paid", nil)

	_ = orders.Publish(ctx, "order.eu.paid", warren.Message{Body: []byte("42 carrots")})

	d, _ := billing.Next(ctx)
	fmt.Println(d.RoutingKey(), d.BodyString()) // order.eu.paid 42 carrots
	_ = d.Ack()
	// Output: order.eu.paid 42 carrots
}

func Example_workers() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := warren.New()
	defer b.Close()
	jobs, _ := b.DeclareQueue("jobs", nil)
	_ = jobs.Publish(ctx, warren.Message{Body: []byte("photo.jpg")})
	resize := func(_ context.Context, name string) error {
		fmt.Println("resized", name)
		stop()
		return nil
	}

	err := jobs.Handle(ctx, func(ctx context.Context, d warren.Delivery) error {
		return resize(ctx, d.BodyString()) // nil acks the message, and an error rejects it
	}, &warren.ConsumeOptions{Prefetch: 1})

	fmt.Println(err)
	// Output:
	// resized photo.jpg
	// context canceled
}

func Example_consumer() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := warren.New()
	defer b.Close()
	jobs, _ := b.DeclareQueue("jobs", nil)
	_ = jobs.Publish(ctx, warren.Message{Body: []byte("photo.jpg")})
	process := func(d warren.Delivery) error {
		fmt.Println(d.BodyString())
		stop()
		return nil
	}

	consumer, _ := jobs.Consume(ctx, nil)
	defer consumer.Close()
	for d := range consumer.Deliveries() { // ends when ctx does
		if err := process(d); err != nil {
			_ = d.Reject()
			continue
		}
		_ = d.Ack()
	}
	// Output: photo.jpg
}

func Example_batches() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := warren.New()
	defer b.Close()
	rows, _ := b.DeclareQueue("rows", nil)
	_, _ = rows.PublishBatch(ctx, []warren.Message{{Body: []byte("a")}, {Body: []byte("b")}})
	insert := func(_ context.Context, batch []warren.Delivery) error {
		fmt.Println("inserted", len(batch))
		stop()
		return nil
	}

	err := rows.HandleBatch(ctx, func(ctx context.Context, batch []warren.Delivery) error {
		return insert(ctx, batch) // nil acks them all, and an error rejects them all
	}, &warren.BatchOptions{Size: 100, Wait: 10 * time.Millisecond})

	fmt.Println(err)
	// Output:
	// inserted 2
	// context canceled
}

func Example_deadLetters() {
	ctx := context.Background()
	b := warren.New()
	defer b.Close()

	failed, _ := b.DeclareExchange("failed", warren.Fanout, nil)
	parked, _ := b.DeclareQueue("parked", nil)
	_, _ = parked.Bind(failed, "", nil)
	jobs, _ := b.DeclareQueue("jobs", &warren.QueueOptions{DeadLetterExchange: "failed"})

	_ = jobs.Publish(ctx, warren.Message{Body: []byte("dig")})
	d, _ := jobs.Next(ctx)
	_ = d.Reject() // the message is now in "parked"

	result, _ := parked.Replay(ctx, nil) // and now it is back in "jobs"

	d, _ = jobs.Next(ctx)
	fmt.Println(result.Replayed, d.Deaths()[0].Reason, d.Ack())
	// Output: 1 rejected <nil>
}

func Example_stream() {
	ctx := context.Background()
	b := warren.New()
	defer b.Close()

	prices, _ := b.DeclareQueue("prices", &warren.QueueOptions{Type: warren.Stream, Durable: true, MaxAge: 24 * time.Hour})
	for _, price := range []string{"10", "12", "11"} {
		_ = prices.Publish(ctx, warren.Message{Body: []byte(price)})
	}

	consumer, _ := prices.Consume(ctx, &warren.ConsumeOptions{Start: warren.FromOffset(1)})
	defer consumer.Close()
	d := <-consumer.Deliveries()
	offset, _ := d.Offset()
	fmt.Println(offset, d.BodyString()) // 1 12

	_, _ = prices.Delete(nil) // or Close would log what it drops
	// Output: 1 12
}

func Example_topicExchange() {
	b := warren.New()
	defer b.Close()

	logs, _ := b.DeclareExchange("logs", warren.Topic, nil)
	alerts, _ := b.DeclareQueue("alerts", nil)
	_, _ = alerts.Bind(logs, "*.error.#", nil)

	fmt.Println(len(logs.Route("db.error.disk.full", nil))) // 1 queue
	fmt.Println(len(logs.Route("db.info", nil)))            // 0 queues
	// Output:
	// 1
	// 0
}

func Example_delayedExchange() {
	ctx := context.Background()
	b := warren.New()
	defer b.Close()
	reminders, _ := b.DeclareQueue("reminders", nil)

	later, _ := b.DeclareExchange("later", warren.Fanout, &warren.ExchangeOptions{Delayed: true})
	_, _ = reminders.Bind(later, "", nil)
	_ = later.Publish(ctx, "", warren.Message{Body: []byte("tea"), Delay: 3 * time.Minute})

	fmt.Println(later.Info().Delayed, reminders.Stats().Ready)
	_ = later.Delete(nil) // or Close would log what it drops
	// Output: 1 0
}

func Example_durableQueue() {
	dir, _ := os.MkdirTemp("", "warren")
	defer os.RemoveAll(dir)
	store, _ := boltstore.Open(dir)
	b, _ := warren.Open(&warren.Options{Store: store})

	jobs, err := b.DeclareQueue("jobs", &warren.QueueOptions{Durable: true})

	fmt.Println(err, jobs.Publish(context.Background(), warren.Message{}), b.Close())
	store, _ = boltstore.Open(dir)
	b, _ = warren.Open(&warren.Options{Store: store})
	defer b.Close()
	fmt.Println(b.Totals().Ready)
	// Output:
	// <nil> <nil> <nil>
	// 1
}

func Example_memoryLimit() {
	b, err := warren.Open(&warren.Options{MemoryLimit: 64 << 20, PublishTimeout: time.Second})
	if err != nil {
		log.Panic(err)
	}
	defer b.Close()
	fmt.Println(b.Options().MemoryLimit)
	// Output: 67108864
}

func Example_definitions() {
	b := warren.New()
	defer b.Close()

	report, err := definitions.Import(b, strings.NewReader(`{
		"exchanges": [{"name": "orders", "type": "topic"}],
		"queues": [{"name": "billing", "arguments": {"x-queue-type": "quorum"}}],
		"bindings": [{"source": "orders", "destination": "billing", "destination_type": "queue", "routing_key": "order.*"}]
	}`), nil)

	fmt.Println(report, err)
	// Output: vhosts: 0, users: 0, exchanges: 1, queues: 1, bindings: 1, policies: 0 <nil>
}

func Example_server() {
	b := warren.New()
	defer b.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}

	server := amqpserver.New(b, nil)
	defer server.Close()
	go func() {
		if err := server.Serve(listener); !errors.Is(err, amqpserver.ErrServerClosed) {
			log.Print(err)
		}
	}()

	connection, err := amqp.Dial("amqp://guest:guest@" + listener.Addr().String())
	if err != nil {
		log.Panic(err)
	}
	defer connection.Close()
	fmt.Println(len(b.Connections()))
	// Output: 1
}

func Example_management() {
	b := warren.New()
	defer b.Close()
	_, _ = b.DeclareQueue("jobs", nil)
	mux, password := http.NewServeMux(), "from your configuration"

	_ = b.SetUser(warren.User{Name: "ops", Password: password, Tags: []string{warren.Administrator}})
	_ = b.SetPermissions(warren.Permissions{User: "ops", VirtualHost: "/", Configure: ".*", Write: ".*", Read: ".*"})

	mux.Handle("/broker/", http.StripPrefix("/broker", admin.New(b, nil)))

	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/broker/api/queues/%2F?columns=name,messages", nil)
	r.SetBasicAuth("ops", password)
	mux.ServeHTTP(w, r)
	fmt.Print(w.Body)
	// Output: [{"messages":0,"name":"jobs"}]
}
