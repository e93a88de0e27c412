package main

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
)

const inFlight = 256

func storeWorkloads() []workload {
	withData := func() []string { return []string{"--data", newDirectory()} }
	streaming := func(name string, target float64, s stream) workload {
		s.confirms, s.persistent = true, true
		return besideRabbit("store: amqp091-go with confirms, "+name, perMessage, target, func(p process) float64 { return s.run(p.dial) }, withData)
	}
	bare := contender{"bare bbolt", 0.5, func() float64 { return bareBolt(3e5) }}
	return []workload{
		streaming("a consumer keeping up", 2.5, stream{messages: 1e5, size: bodySize}),
		streaming("no consumer", 2.5, stream{messages: 1e5, size: bodySize, unconsumed: true}),
		streaming("64 KiB bodies, no consumer", 1, stream{messages: 3e3, size: 64 << 10, unconsumed: true}),
		{"store: 256 in flight on a channel", perMessage, []contender{{"Warren", 0, func() float64 { return pipelined(newDirectory(), 3e5, inFlight) }}, bare}},
		{"store: 256 goroutines that publish", perMessage, []contender{{"Warren", 0, blockingPublishers}, bare}},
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

func reopen(n int) float64 {
	dir := newDirectory()
	pipelined(dir, n, window)
	start := time.Now()
	return withStored(dir, n, func(*warren.Broker, *warren.Queue) float64 { return float64(time.Since(start)) })
}

// bareBolt appends bodies, with the settings that suit that best.
func bareBolt(n int) float64 {
	db := must(bolt.Open(filepath.Join(newDirectory(), "bare.db"), 0o600, &bolt.Options{NoFreelistSync: true, FreelistType: bolt.FreelistMapType}))
	defer func() { check(db.Close()) }()
	body := make([]byte, bodySize)
	return perCall(n/inFlight, func(batch int) {
		check(db.Update(func(tx *bolt.Tx) error {
			bucket := must(tx.CreateBucketIfNotExists([]byte("messages")))
			bucket.FillPercent = 1
			for i := range inFlight {
				check(bucket.Put(binary.BigEndian.AppendUint64(nil, uint64(batch*inFlight+i)), body))
			}
			return nil
		}))
	}) / inFlight
}
