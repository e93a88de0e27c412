package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
)

const inFlight = 256

func withData() []string { return []string{"--data", newDirectory()} }

func storeWorkloads() []workload {
	streaming := func(name string, target float64, s stream) workload {
		s.confirms, s.persistent = true, true
		return besideRabbit("store: amqp091-go with confirms, "+name, perMessage, target, func(p process) float64 { return s.run(p.dial) }, withData)
	}
	jetStream := contender{"JetStream on file", 5, func() float64 { return jetStreamOnFile(5e3) }}
	return []workload{
		streaming("a consumer keeping up", 3, stream{messages: 1e5, size: bodySize}),
		streaming("no consumer", 2.5, stream{messages: 1e5, size: bodySize, unconsumed: true}),
		streaming("64 KiB bodies, no consumer", 1.5, stream{messages: 3e3, size: 64 << 10, unconsumed: true}),
		besideRabbit("store: amqp091-go drains a backlog that is on disk", perMessage, 2, func(p process) float64 { return drainBacklog(p, 3e5, bodySize) }, withData),
		{"store: 256 in flight on a channel", perMessage, []contender{{"Warren", 0, func() float64 { return pipelined(newDirectory(), 3e5, inFlight) }}, jetStream}},
		{"store: 256 goroutines that publish", perMessage, []contender{{"Warren", 0, blockingPublishers}, jetStream}},
		{"store: batches of 256", perMessage, []contender{{"Warren", 0, storedBatches}, jetStream}},
		{"store: reopen 1,000,000 messages", "ns", []contender{
			{"Warren", 0, func() float64 { return reopen(1e6) }},
			{"100,000 messages", 0, func() float64 { return reopen(1e5) }},
			{"RabbitMQ's boot", 1, rabbitBoot},
		}},
	}
}

// withStored runs f on the durable queue "work", which must then have n messages.
func withStored(dir string, n int, f func(*warren.Broker, *warren.Queue) float64) float64 {
	b := must(warren.Open(&warren.Options{Store: must(boltstore.Open(dir))}))
	defer func() { check(b.Close()) }()
	q := must(b.DeclareQueue("work", &warren.QueueOptions{Durable: true}))
	figure := f(b, q)
	if ready := q.Stats().Ready; ready != n {
		panic(fmt.Sprintf("%d messages are in the queue, not %d", ready, n))
	}
	return figure
}

func pipelined(dir string, n, ahead int) float64 {
	return withStored(dir, n, func(b *warren.Broker, _ *warren.Queue) float64 {
		ch := must(must(b.Connect(nil)).Channel(nil))
		confirms, m := newConfirms(ch), warren.Message{Body: make([]byte, bodySize), DeliveryMode: warren.Persistent}
		return perCall(n, func(i int) {
			confirms.await(i + 1 - ahead)
			if must(ch.Publish(background, "", "work", m)); i == n-1 {
				confirms.await(n)
			}
		})
	})
}

func blockingPublishers() float64 {
	f := newFlow(1000*inFlight, inFlight, 1)
	return withStored(newDirectory(), f.messages, func(_ *warren.Broker, q *warren.Queue) float64 {
		return f.runShared(func(_ int, body []byte) {
			check(q.Publish(background, warren.Message{Body: body, DeliveryMode: warren.Persistent}))
			f.count()
		})
	})
}

func storedBatches() float64 {
	const batches = 500
	batch := slices.Repeat([]warren.Message{{Body: make([]byte, bodySize)}}, inFlight)
	return withStored(newDirectory(), batches*inFlight, func(_ *warren.Broker, q *warren.Queue) float64 {
		return perCall(batches, func(int) { must(q.PublishBatch(background, batch)) }) / inFlight
	})
}

func reopen(n int) float64 {
	dir := newDirectory()
	pipelined(dir, n, window)
	start := time.Now()
	return withStored(dir, n, func(*warren.Broker, *warren.Queue) float64 { return float64(time.Since(start)) })
}

// drainBacklog times only the consumer. The backlog is several times what Warren keeps
// in memory, and RabbitMQ keeps no more than a few thousand messages there.
func drainBacklog(p process, messages, size int) float64 {
	in, cleanUp := declare(p.dial(), "work")
	defer cleanUp()
	out := p.dial()
	defer out.Close()
	f := newFlow(messages, 1, 1).withSize(size)
	f.run(func() (func(int, []byte), func()) {
		return stream{confirms: true, persistent: true, unconsumed: true}.publisher(must(out.Channel()), f)
	})
	check(in.Qos(prefetch, 0, false))
	deliveries := must(in.Consume("work", "", false, false, false, false, nil))
	return perCall(messages, func(int) {
		d := <-deliveries
		checkSize(d.Body, size)
		check(d.Ack(false))
	})
}

// jetStreamOnFile publishes to a stream that syncs before it confirms, as Warren does.
func jetStreamOnFile(n int) float64 {
	s := startNATS(server.Options{JetStream: true, StoreDir: newDirectory(), SyncAlways: true})
	defer s.close()
	js := must(jetstream.New(s.connect(), jetstream.WithPublishAsyncMaxPending(2*inFlight)))
	must(js.CreateStream(background, jetstream.StreamConfig{Name: "work", Subjects: []string{"work"}, Storage: jetstream.FileStorage}))
	body, unconfirmed := make([]byte, bodySize), make(chan jetstream.PubAckFuture, inFlight)
	return perCall(n, func(i int) {
		unconfirmed <- must(js.PublishAsync("work", body))
		for len(unconfirmed) == inFlight || i == n-1 && len(unconfirmed) > 0 {
			oldest := <-unconfirmed
			select {
			case <-oldest.Ok():
			case err := <-oldest.Err():
				check(err)
			}
		}
	})
}
