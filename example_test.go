package warren_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren"
)

func Example() {
	ctx := context.Background()
	b := warren.New()
	defer b.Close()

	// Errors are left out of these examples for brevity.
	orders, _ := b.DeclareExchange("orders", warren.Topic, nil)
	billing, _ := b.DeclareQueue("billing", nil)
	_, _ = billing.Bind(orders, "order.*.paid", nil)

	_ = orders.Publish(ctx, "order.eu.paid", warren.Message{Body: []byte("42 carrots")})

	d, _ := billing.Next(ctx)
	fmt.Println(d.RoutingKey(), d.BodyString())
	_ = d.Ack()
	// Output: order.eu.paid 42 carrots
}

func ExampleExchange_Publish() {
	ctx := context.Background()
	b := warren.New()
	defer b.Close()
	events, _ := b.DeclareExchange("events", warren.Fanout, nil)

	err := events.Publish(ctx, "", warren.Message{})
	fmt.Println(errors.Is(err, warren.ErrUnroutable))
	fmt.Println(events.Publish(ctx, "", warren.Message{Optional: true}))
	// Output:
	// true
	// <nil>
}

func ExampleExchange_Route() {
	b := warren.New()
	defer b.Close()
	documents, _ := b.DeclareExchange("documents", warren.Headers, nil)
	printer, _ := b.DeclareQueue("printer", nil)
	_, _ = printer.Bind(documents, "", warren.Table{"x-match": "any", "format": "pdf", "urgent": true})

	for _, q := range documents.Route("", warren.Table{"format": "pdf"}) {
		fmt.Println(q.Name())
	}
	// Output: printer
}

func ExampleQueue_Consume() {
	ctx := context.Background()
	b := warren.New()
	defer b.Close()
	jobs, _ := b.DeclareQueue("jobs", nil)
	_ = jobs.Publish(ctx, warren.Message{Body: []byte("dig")})

	c, _ := jobs.Consume(ctx, &warren.ConsumeOptions{Prefetch: 10})
	defer c.Close()
	for d := range c.Deliveries() {
		fmt.Println(d.BodyString(), "redelivered:", d.Redelivered())
		if d.Redelivered() {
			_ = d.Ack()
			break
		}
		_ = d.Nack()
	}
	// Output:
	// dig redelivered: false
	// dig redelivered: true
}

func ExampleQueue_Handle() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := warren.New()
	defer b.Close()
	jobs, _ := b.DeclareQueue("jobs", nil)
	_ = jobs.Publish(ctx, warren.Message{Body: []byte("dig")})

	err := jobs.Handle(ctx, func(_ context.Context, d warren.Delivery) error {
		fmt.Println(d.BodyString())
		stop()
		return nil // acks; an error would reject
	}, nil)
	fmt.Println(err)
	// Output:
	// dig
	// context canceled
}

func ExampleDelivery_Deaths() {
	ctx := context.Background()
	b := warren.New()
	defer b.Close()
	failed, _ := b.DeclareExchange("failed", warren.Fanout, nil)
	parked, _ := b.DeclareQueue("parked", nil)
	_, _ = parked.Bind(failed, "", nil)
	jobs, _ := b.DeclareQueue("jobs", &warren.QueueOptions{DeadLetterExchange: "failed"})

	_ = jobs.Publish(ctx, warren.Message{Body: []byte("dig")})
	d, _ := jobs.Next(ctx)
	_ = d.Reject()

	d, _ = parked.Next(ctx)
	for _, death := range d.Deaths() {
		fmt.Println(death.Reason, "in", death.Queue)
	}
	_ = d.Ack()
	// Output: rejected in jobs
}

func ExampleQueue_HandleBatch() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := warren.New()
	defer b.Close()
	rows, _ := b.DeclareQueue("rows", nil)

	n, err := rows.PublishBatch(ctx, []warren.Message{{Body: []byte("a")}, {Body: []byte("b")}})
	fmt.Println("published", n, err)

	_ = rows.HandleBatch(ctx, func(_ context.Context, batch []warren.Delivery) error {
		fmt.Println("inserting", len(batch), "rows")
		stop()
		return nil // acks them all
	}, &warren.BatchOptions{Size: 100, Wait: 10 * time.Millisecond})
	// Output:
	// published 2 <nil>
	// inserting 2 rows
}

func ExampleFromOffset() {
	ctx := context.Background()
	b := warren.New()
	defer b.Close()
	prices, _ := b.DeclareQueue("prices", &warren.QueueOptions{Type: warren.Stream, Durable: true, MaxAge: 24 * time.Hour})
	for _, price := range []string{"10", "12", "11"} {
		_ = prices.Publish(ctx, warren.Message{Body: []byte(price)})
	}

	c, _ := prices.Consume(ctx, &warren.ConsumeOptions{Start: warren.FromOffset(1)})
	d := <-c.Deliveries()
	offset, _ := d.Offset()
	fmt.Println(offset, d.BodyString())
	_ = d.Ack() // makes room for the next delivery, and removes nothing
	_, _ = prices.Delete(nil)
	// Output: 1 12
}
