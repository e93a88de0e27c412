package main

import (
	"context"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
)

func streamWorkloads() []workload {
	return []workload{
		{"stream: replay from Go", perMessage, []contender{
			{"Warren", 0, func() float64 { return warrenReplay(5e5, false) }},
			{"JetStream, ordered", 20, func() float64 { return jetStreamReplay(2e5) }},
			{"Warren, on the Go channel", 0, func() float64 { return warrenReplay(5e5, true) }},
		}},
		besideRabbit("stream: replay over AMQP", perMessage, 2.5, amqpReplay, nil),
	}
}

// timeReplay starts a reader, and returns the nanoseconds for each message that it receives.
func timeReplay(messages int, start func(receive func([]byte))) float64 {
	done, left := make(chan struct{}), messages
	began := time.Now()
	start(func(body []byte) {
		checkBody(body)
		left--
		if left == 0 {
			close(done)
		}
	})
	<-done
	return float64(time.Since(began)) / float64(messages)
}

func warrenReplay(messages int, onChannel bool) float64 {
	b := warren.New()
	defer func() { check(b.Close()) }()
	s := must(b.DeclareQueue("history", &warren.QueueOptions{Type: warren.Stream, Durable: true, MaxAge: time.Hour}))
	defer func() { must(s.Delete(nil)) }()
	m, options := warren.Message{Body: make([]byte, bodySize)}, &warren.ConsumeOptions{Start: warren.FromFirst()}
	for range messages {
		check(s.Publish(background, m))
	}
	defer func() { check(b.Drain(background)) }()
	return timeReplay(messages, func(receive func([]byte)) {
		go func() {
			if onChannel {
				for d := range must(s.Consume(background, options)).Deliveries() {
					receive(d.Body())
					check(d.Ack())
				}
				return
			}
			_ = s.Handle(background, func(_ context.Context, d warren.Delivery) error { // it ends with the stream
				receive(d.Body())
				return nil
			}, options)
		}()
	})
}

func jetStreamReplay(messages int) float64 {
	n := startNATS(server.Options{JetStream: true, StoreDir: newDirectory()})
	defer n.close()
	js := must(jetstream.New(n.connect(), jetstream.WithPublishAsyncMaxPending(messages)))
	s := must(js.CreateStream(background, jetstream.StreamConfig{Name: "history", Subjects: []string{"history"}, Storage: jetstream.MemoryStorage}))
	body := make([]byte, bodySize)
	for i := range messages {
		must(js.PublishAsync("history", body))
		if i%window == 0 || i == messages-1 {
			<-js.PublishAsyncComplete()
		}
	}
	var reading jetstream.ConsumeContext
	defer func() { reading.Stop() }()
	return timeReplay(messages, func(receive func([]byte)) {
		reading = must(must(s.OrderedConsumer(background, jetstream.OrderedConsumerConfig{})).Consume(func(m jetstream.Msg) { receive(m.Data()) }))
	})
}

func amqpReplay(p process) float64 {
	const messages = 2e5
	c := p.dial()
	defer c.Close()
	ch := must(c.Channel())
	must(ch.QueueDeclare("history", true, false, false, false, amqp.Table{"x-queue-type": "stream"}))
	defer func() { must(must(c.Channel()).QueueDelete("history", false, false, false)) }()
	check(ch.Confirm(false))
	m := amqp.Publishing{Body: make([]byte, bodySize)}
	for i := 1; i <= messages; i++ {
		confirm := must(ch.PublishWithDeferredConfirm("", "history", false, false, m))
		if i%1000 == 0 && !confirm.Wait() {
			panic("a publish was nacked")
		}
	}
	check(ch.Qos(prefetch, 0, false))
	return timeReplay(messages, func(receive func([]byte)) {
		deliveries := must(ch.Consume("history", "", false, false, false, false, amqp.Table{"x-stream-offset": "first"}))
		go func() {
			for d := range deliveries {
				check(d.Ack(false))
				receive(d.Body)
			}
		}()
	})
}
