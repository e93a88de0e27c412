package warren_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/warren/warren"
)

// These examples use must, which panics on an error, where a program would handle it.

func ExampleChannel() {
	b := warren.New()
	defer b.Close()
	ctx := context.Background()
	connection := must(b.Connect(&warren.ConnectOptions{Label: "billing"}))
	ch := must(connection.Channel(nil))

	must(ch.DeclareQueue("jobs", nil))
	must(ch.Consume("jobs", nil))
	must(ch.Publish(ctx, "", "jobs", warren.Message{Body: []byte("first")}))
	must(ch.Publish(ctx, "", "jobs", warren.Message{Body: []byte("second")}))

	notices := make([]warren.Notice, 16)
	for _, n := range notices[:must(ch.Receive(ctx, notices))] {
		fmt.Println(n.Delivery.Tag(), n.Delivery.BodyString())
	}
	fmt.Println(ch.Ack(2, true)) // both at once
	// Output:
	// 1 first
	// 2 second
	// <nil>
}

func ExampleChannel_Confirm() {
	b := warren.New()
	defer b.Close()
	ctx := context.Background()
	ch := must(must(b.Connect(nil)).Channel(nil))
	jobs := must(ch.DeclareQueue("jobs", nil))

	if err := ch.Confirm(); err != nil {
		log.Panic(err)
	}
	must(ch.Publish(ctx, "", "jobs", warren.Message{}))
	must(ch.Publish(ctx, "", "typo", warren.Message{}))

	notices := make([]warren.Notice, 16)
	for _, n := range notices[:must(ch.Receive(ctx, notices))] {
		fmt.Println(n.Sequence, n.Err)
	}
	must(jobs.Purge()) // or Close would log what it drops
	// Output:
	// 1 <nil>
	// 2 warren: exchange '' in vhost '/' routes the key 'typo' to no queue
}

func ExampleChannel_Transact() {
	b := warren.New()
	defer b.Close()
	ctx := context.Background()
	ch := must(must(b.Connect(nil)).Channel(nil))
	jobs := must(ch.DeclareQueue("jobs", nil))

	if err := ch.Transact(); err != nil {
		log.Panic(err)
	}
	must(ch.Publish(ctx, "", "jobs", warren.Message{}))
	fmt.Println("before:", jobs.Stats().Ready)
	if err := ch.Commit(ctx); err != nil {
		log.Panic(err)
	}
	fmt.Println("after:", jobs.Stats().Ready)
	must(jobs.Purge()) // or Close would log what it drops
	// Output:
	// before: 0
	// after: 1
}

func ExampleChannel_Consume_directReplyTo() {
	b := warren.New()
	defer b.Close()
	ctx := context.Background()
	requests := must(b.DeclareQueue("shout", nil))

	requester := must(must(b.Connect(nil)).Channel(nil))
	must(requester.Consume(warren.DirectReplyTo, &warren.ConsumeOptions{AutoAck: true}))
	must(requester.Publish(ctx, "", "shout", warren.Message{Body: []byte("hello"), ReplyTo: warren.DirectReplyTo}))

	// The responder needs no channel.
	request := must(requests.Next(ctx))
	answer := warren.Message{Body: bytes.ToUpper(request.Body())}
	if err := errors.Join(must(b.Exchange("")).Publish(ctx, request.Message().ReplyTo, answer), request.Ack()); err != nil {
		log.Panic(err)
	}

	notices := make([]warren.Notice, 1)
	must(requester.Receive(ctx, notices))
	fmt.Println(notices[0].Delivery.BodyString())
	// Output: HELLO
}

func ExampleBroker_SetPermissions() {
	b := warren.New()
	defer b.Close()
	must(b.DeclareVirtualHost("shop", nil))
	if err := errors.Join(
		b.SetUser(warren.User{Name: "billing", Password: "secret"}),
		b.SetPermissions(warren.Permissions{User: "billing", VirtualHost: "shop", Configure: `^billing\.`}),
	); err != nil {
		log.Panic(err)
	}

	login := &warren.Credentials{User: "billing", Password: "secret"}
	ch := must(must(b.Connect(&warren.ConnectOptions{VirtualHost: "shop", Credentials: login})).Channel(nil))
	for _, name := range []string{"billing.invoices", "orders"} {
		_, err := ch.DeclareQueue(name, nil)
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// warren: configure access to queue 'orders' in vhost 'shop' refused for user 'billing'
}

func ExampleBroker_Restart() {
	b := warren.New()
	defer b.Close()
	ctx := context.Background()
	q := must(b.DeclareQueue("jobs", &warren.QueueOptions{Durable: true}))
	if err := errors.Join(
		q.Publish(ctx, warren.Message{Body: []byte("lost"), DeliveryMode: warren.Transient}),
		q.Publish(ctx, warren.Message{Body: []byte("kept")}),
		b.Restart(),
	); err != nil {
		log.Panic(err)
	}

	d := must(q.Next(ctx))
	fmt.Println(d.BodyString(), d.Ack())
	// Output: kept <nil>
}

func ExampleVirtualHost_SetPolicy() {
	b := warren.New()
	defer b.Close()
	q := must(b.DeclareQueue("prices.eur", nil))
	latestOnly := warren.Policy{Name: "latest", Pattern: `^prices\.`, Definition: warren.Table{"max-length": 1}}
	if err := must(b.VirtualHost(warren.DefaultVirtualHost)).SetPolicy(latestOnly); err != nil {
		log.Panic(err)
	}

	for _, price := range []string{"1.07", "1.08", "1.09"} {
		if err := q.Publish(context.Background(), warren.Message{Body: []byte(price)}); err != nil {
			log.Panic(err)
		}
	}
	for _, d := range must(q.Peek(10)) {
		fmt.Println(d.BodyString())
	}
	must(q.Purge()) // or Close would log what it drops
	// Output: 1.09
}

func ExampleExchangeOptions_delayed() {
	b := warren.New()
	defer b.Close()
	ctx := context.Background()
	later := must(b.DeclareExchange("later", warren.Fanout, &warren.ExchangeOptions{Delayed: true}))
	q := must(b.DeclareQueue("reminders", nil))
	must(q.Bind(later, "", nil))

	if err := later.Publish(ctx, "", warren.Message{Body: []byte("tea"), Delay: 10 * time.Millisecond}); err != nil {
		log.Panic(err)
	}
	d := must(q.Next(ctx))
	fmt.Println(d.BodyString(), d.Ack())
	// Output: tea <nil>
}

func ExampleQueueOptions_quorum() {
	b := warren.New()
	defer b.Close()
	ctx := context.Background()
	q := must(b.DeclareQueue("jobs", &warren.QueueOptions{Type: warren.Quorum, Durable: true, DeliveryLimit: 2}))
	if err := q.Publish(ctx, warren.Message{Body: []byte("poison")}); err != nil {
		log.Panic(err)
	}

	for q.Stats().Ready > 0 {
		d := must(q.Next(ctx))
		fmt.Println(d.Headers())
		if err := d.Nack(); err != nil {
			log.Panic(err)
		}
	}
	// Output:
	// map[]
	// map[x-delivery-count:1]
	// map[x-delivery-count:2]
}

func ExampleBroker_Observe() {
	b := warren.New()
	defer b.Close()
	q := must(b.DeclareQueue("jobs", nil))
	observer := must(b.Observe(&warren.ObserveOptions{Kinds: warren.EventDiscarded}))
	defer observer.Close()

	if err := q.Publish(context.Background(), warren.Message{Body: []byte("stale"), Expiration: warren.Immediately}); err != nil {
		log.Panic(err)
	}
	for _, e := range observer.Take() {
		fmt.Println(e.Kind, e.Queue, e.Reason, e.Delivery.BodyString())
	}
	// Output: discarded jobs expired stale
}

func ExampleFaults_NackNext() {
	b := warren.New()
	defer b.Close()
	q := must(b.DeclareQueue("jobs", nil))

	b.Faults().NackNext(1)
	fmt.Println(q.Publish(context.Background(), warren.Message{}))
	fmt.Println(q.Publish(context.Background(), warren.Message{}))
	must(q.Purge()) // or Close would log what it drops
	// Output:
	// warren: the publish was refused on purpose
	// <nil>
}
