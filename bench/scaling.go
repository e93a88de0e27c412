package main

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren"
)

// scalingWorkloads run one job at two sizes ten times apart. A ratio near 1
// means that the cost of each operation is flat.
func scalingWorkloads() []workload {
	twoSizes := func(name string, large int, run func(b *warren.Broker, n int) float64) workload {
		w := workload{name: "scaling: " + name, unit: "ns per operation"}
		for _, n := range []int{large / 10, large} {
			w.contenders = append(w.contenders, contender{strconv.Itoa(n), 0, func() float64 {
				return withBroker(func(b *warren.Broker) float64 { return run(b, n) })
			}})
		}
		return w
	}
	single := func(name, unit string, run func(*warren.Broker) float64) workload {
		return workload{"scaling: " + name, unit, []contender{{"Warren", 0, func() float64 { return withBroker(run) }}}}
	}
	return []workload{
		twoSizes("publish, get and ack a backlog", 1e6, backlogInOrder),
		twoSizes("ack in random order", 1e6, settleShuffled(warren.Delivery.Ack)),
		twoSizes("requeue in random order", 1e6, settleShuffled(warren.Delivery.Nack)),
		twoSizes("expire into a dead-letter queue", 1e6, massExpiry),
		twoSizes("delay and release", 1e6, delayed),
		twoSizes("bind and unbind, topic", 1e5, bindAndUnbind(warren.Topic)),
		twoSizes("bind and unbind, fanout", 1e5, bindAndUnbind(warren.Fanout)),
		twoSizes("bind to a hash exchange in use", 1e4, bindWhileHashing),
		twoSizes("declare and delete, beside a nearly full table of queues", 1e5, declareBesideOthers),
		twoSizes("close channels with unread notices", 1e5, closeUnreadChannels),
		twoSizes("start, serve and stop consumers of distinct priorities", 1e4, distinctPriorities),
		twoSizes("pass along a chain of dead-letter queues", 100, deadLetterChain),
		twoSizes("delete bound queues", 1e5, deleteQueues),
		twoSizes("priorities in use", 250, priorities),
		twoSizes("consumers on a queue, all but one full", 1e4, fullConsumers),
		twoSizes("route through headers bindings", 1e4, headersBindings),
		twoSizes("set 100 policies, for each of the queues", 1e4, policies),
		twoSizes("close a connection, beside other queues", 1e5, closeConnection),
		single("a 128-word key against ten #", "ns", manyHashes),
		single("overhead of a queued message", "bytes", messageOverhead),
		single("an idle queue", "bytes", idleQueue),
	}
}

func withBroker(run func(*warren.Broker) float64) float64 {
	b := must(warren.Open(&warren.Options{Logger: slog.New(slog.DiscardHandler)}))
	defer func() { check(b.Close()) }()
	return run(b)
}

func fill(q *warren.Queue, n int) float64 {
	body := make([]byte, bodySize)
	return perCall(n, func(int) { check(q.Publish(background, warren.Message{Body: body})) })
}

func empty(q *warren.Queue, n int) float64 {
	return perCall(n, func(int) { check(must(q.Next(background)).Ack()) })
}

func backlogInOrder(b *warren.Broker, n int) float64 {
	q := must(b.DeclareQueue("work", nil))
	return fill(q, n) + empty(q, n)
}

func settleShuffled(settle func(warren.Delivery) error) func(*warren.Broker, int) float64 {
	return func(b *warren.Broker, n int) float64 {
		q := must(b.DeclareQueue("work", nil))
		fill(q, n)
		held := make([]warren.Delivery, n)
		for _, i := range rand.Perm(n) {
			held[i] = must(q.Next(background))
		}
		return perCall(n, func(i int) { check(settle(held[i])) })
	}
}

// arrivalRate returns the time per message from the first's arrival to the last's.
func arrivalRate(q *warren.Queue, n int) float64 {
	empty(q, 1)
	return empty(q, n-1)
}

func massExpiry(b *warren.Broker, n int) float64 {
	dead := must(b.DeclareQueue("dead", nil))
	must(dead.Bind(must(b.Exchange("amq.fanout")), "", nil))
	q := must(b.DeclareQueue("work", &warren.QueueOptions{MessageTTL: 500 * time.Millisecond, DeadLetterExchange: "amq.fanout"}))
	return fill(q, n) + arrivalRate(dead, n)
}

func delayed(b *warren.Broker, n int) float64 {
	x := must(b.DeclareExchange("later", warren.Fanout, &warren.ExchangeOptions{Delayed: true}))
	q := must(b.DeclareQueue("work", nil))
	must(q.Bind(x, "", nil))
	body, due := make([]byte, bodySize), time.Now().Add(time.Duration(n)*1500)
	return perCall(n, func(int) {
		delay := max(time.Until(due), 1) + rand.N(10*time.Millisecond)
		check(x.Publish(background, "", warren.Message{Body: body, Delay: delay}))
	}) + arrivalRate(q, n)
}

func declareMany(b *warren.Broker, n int) []*warren.Queue {
	queues := make([]*warren.Queue, n)
	for i := range queues {
		queues[i] = must(b.DeclareQueue(fmt.Sprintf("team%d.queue%d", i%100, i), nil))
	}
	return queues
}

func bindAndUnbind(kind warren.ExchangeType) func(*warren.Broker, int) float64 {
	return func(b *warren.Broker, n int) float64 {
		x, queues, bindings := must(b.DeclareExchange("events", kind, nil)), declareMany(b, n), make([]*warren.Binding, n)
		return perCall(n, func(i int) { bindings[i] = must(queues[i].Bind(x, queues[i].Name()+".#", nil)) }) +
			perCall(n, func(i int) { check(bindings[i].Unbind()) })
	}
}

func deleteQueues(b *warren.Broker, n int) float64 {
	x, queues := must(b.Exchange("amq.topic")), declareMany(b, n)
	for _, q := range queues {
		must(q.Bind(x, q.Name()+".#", nil))
	}
	return perCall(n, func(i int) { must(queues[i].Delete(nil)) })
}

func priorities(b *warren.Broker, levels int) float64 {
	const n = 5e5
	q, body := must(b.DeclareQueue("work", &warren.QueueOptions{MaxPriority: 255})), make([]byte, bodySize)
	return perCall(n, func(i int) {
		check(q.Publish(background, warren.Message{Body: body, Priority: uint8(i % levels)}))
	}) + empty(q, n)
}

func fullConsumers(b *warren.Broker, n int) float64 {
	q := must(b.DeclareQueue("work", nil))
	for range n {
		must(q.Consume(background, &warren.ConsumeOptions{Prefetch: 1}))
	}
	fill(q, n)
	c := must(q.Consume(background, &warren.ConsumeOptions{Prefetch: 1}))
	return perCall(5e5, func(int) {
		check(q.Publish(background, warren.Message{}))
		check((<-c.Deliveries()).Ack())
	})
}

func headersBindings(b *warren.Broker, n int) float64 {
	x := must(b.Exchange("amq.headers"))
	headers := make([]warren.Table, n)
	for i, q := range declareMany(b, n) {
		headers[i] = warren.Table{"kind": "order", "tenant": i}
		must(q.Bind(x, "", headers[i]))
	}
	return perCall(2e5, func(i int) {
		if len(x.Route("", headers[i%n])) != 1 {
			panic("wrong matches")
		}
	})
}

func policies(b *warren.Broker, n int) float64 {
	declareMany(b, n)
	v := must(b.VirtualHost(warren.DefaultVirtualHost))
	return perCall(100, func(i int) {
		check(v.SetPolicy(warren.Policy{Name: strconv.Itoa(i), Pattern: fmt.Sprintf(`^team%d\.`, i), Definition: warren.Table{"max-length": 10}}))
	}) / float64(n)
}

func closeConnection(b *warren.Broker, n int) float64 {
	declareMany(b, n)
	return perCall(2e4, func(int) {
		c := must(b.Connect(nil))
		ch := must(c.Channel(nil))
		must(ch.Consume(must(ch.DeclareQueue("", &warren.QueueOptions{Exclusive: true})).Name(), nil))
		check(c.Close())
	})
}

func manyHashes(b *warren.Broker) float64 {
	x := must(b.Exchange("amq.topic"))
	must(must(b.DeclareQueue("work", nil)).Bind(x, strings.Repeat("#.a.", 10)+"z", nil))
	key := strings.Repeat("a.", 127) + "z"
	return perCall(1e4, func(int) {
		if len(x.Route(key, nil)) != 1 {
			panic("wrong matches")
		}
	})
}

func heapGrowth(f func()) float64 {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	f()
	runtime.GC()
	runtime.ReadMemStats(&after)
	return float64(after.HeapAlloc) - float64(before.HeapAlloc)
}

func messageOverhead(b *warren.Broker) float64 {
	q := must(b.DeclareQueue("work", nil))
	return heapGrowth(func() { fill(q, 1e6) })/1e6 - bodySize
}

// idleQueue measures queues that have been used.
func idleQueue(b *warren.Broker) float64 {
	return heapGrowth(func() {
		for _, q := range declareMany(b, 1e4) {
			fill(q, 1)
			empty(q, 1)
		}
	}) / 1e4
}

func closeUnreadChannels(b *warren.Broker, n int) float64 {
	connection, channels := must(b.Connect(nil)), make([]*warren.Channel, n)
	for i := range channels {
		channels[i] = must(connection.Channel(nil))
		must(channels[i].Publish(background, "", "nowhere", warren.Message{}))
	}
	return perCall(n, func(i int) { check(channels[i].Close()) })
}

func distinctPriorities(b *warren.Broker, n int) float64 {
	q, consumers := must(b.DeclareQueue("work", nil)), make([]*warren.Consumer, n)
	return perCall(n, func(i int) {
		consumers[i] = must(q.Consume(background, &warren.ConsumeOptions{Priority: i, Prefetch: 1}))
	}) + perCall(n, func(int) {
		check(q.Publish(background, warren.Message{}))
	}) + perCall(n, func(i int) {
		check(consumers[i].Cancel())
		check((<-consumers[i].Deliveries()).Ack())
	})
}

// deadLetterChain returns the time for each hop. A message's history grows with each.
func deadLetterChain(b *warren.Broker, n int) float64 {
	last := must(b.DeclareQueue(strconv.Itoa(n), nil))
	for i := range n {
		args := warren.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": strconv.Itoa(i + 1)}
		must(b.DeclareQueue(strconv.Itoa(i), &warren.QueueOptions{Args: args}))
	}
	first := must(b.Queue("0"))
	return perCall(1e5/n, func(int) {
		check(first.Publish(background, warren.Message{}))
		check(must(last.Next(background)).Ack())
	}) / float64(n)
}
