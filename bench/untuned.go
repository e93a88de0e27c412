package main

import (
	"fmt"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/warren/warren"
)

func twentyHeaders() warren.Table {
	headers := warren.Table{}
	for i := range 20 {
		headers[fmt.Sprint("header-", i)] = fmt.Sprint("value-", i)
	}
	return headers
}

// untunedWorkloads are the shapes that the broker was not tuned on. It is to be
// at least twice as fast as the fastest other broker there too.
func untunedWorkloads() []workload {
	work := func(int) string { return "work" }
	beside := func(name string, messages, publishers, size int, s setup) workload {
		flow := func() *flow { return newFlow(messages, publishers, 1).withSize(size) }
		return workload{"untuned: " + name, perMessage, []contender{
			{"Warren", 0, func() float64 { return queueFlow(flow(), 1, s) }},
			{"core NATS", 2, func() float64 { return natsFlow(flow(), []string{"work"}, "", work) }},
		}}
	}
	batches := func(name string, each, messages, size int) workload {
		flow := func() *flow { return newFlow(messages, 1, 1).withSize(size) }
		return workload{"untuned: batches of " + name, perMessage, []contender{
			{"Warren", 0, func() float64 { return batchFlow(flow(), each) }},
			{"core NATS", 2, func() float64 { return natsFlow(flow(), []string{"work"}, "", work) }},
		}}
	}
	return []workload{
		batches("3", 3, 5e5, 50),
		batches("2,000", 2000, 5e5, 50),
		batches("100 bodies of 20 KB", 100, 2e4, 20_000),
		beside("empty bodies", 1e6, 1, 0, setup{}),
		beside("4 KiB bodies", 2e5, 1, 4<<10, setup{}),
		beside("64 KiB bodies", 2e4, 1, 64<<10, setup{}),
		beside("1 MiB bodies", 1e3, 1, 1<<20, setup{}),
		beside("prefetch 1", 1e6, 1, bodySize, setup{consume: warren.ConsumeOptions{Prefetch: 1}}),
		beside("prefetch 10,000", 1e6, 1, bodySize, setup{consume: warren.ConsumeOptions{Prefetch: 10_000}}),
		beside("1,000 publishers", 1e6, 1000, bodySize, setup{}),
		{"untuned: 20 headers", perMessage, []contender{
			{"Warren", 0, func() float64 {
				m := warren.Message{Headers: twentyHeaders()}
				return queueFlow(newFlow(2e5, 1, 1), 1, setup{message: func(int) warren.Message { return m }})
			}},
			{"core NATS", 2, natsWithHeaders},
		}},
		{"untuned: bindings come and go during publishing", perMessage, []contender{{"Warren", 0, warrenChurn}, {"core NATS", 2, natsChurn}}},
		{"untuned: p99 latency at 50,000 messages a second", "ns", []contender{{"Warren", 0, warrenLatency}, {"core NATS", 2, natsLatency}}},
	}
}

// natsOne gives run a connection to publish on, and one whose subscription feeds f.
func natsOne(f *flow, subject string, run func(in, out *nats.Conn) float64) float64 {
	n := startNATS(server.Options{})
	defer n.close()
	in := n.connect()
	must(in.Subscribe(subject, func(m *nats.Msg) { f.receive(m.Data) }))
	check(in.Flush())
	return run(in, n.connect())
}

func natsWithHeaders() float64 {
	f, m := newFlow(1e5, 1, 1), nats.NewMsg("work")
	for name, value := range twentyHeaders() {
		m.Header.Set(name, value.(string))
	}
	return natsOne(f, "work", func(_, out *nats.Conn) float64 {
		return f.runShared(func(_ int, body []byte) {
			m.Data = body
			check(out.PublishMsg(m))
		})
	})
}

// churnEvery is how many publishes there are to each change of bindings.
const churnEvery = 100

func warrenChurn() float64 {
	f, r := newFlow(1e6, 1, 1), newRig()
	defer r.close(f)
	x, q := must(r.Exchange("amq.topic")), must(r.DeclareQueue("work", nil))
	must(q.Bind(x, "order.*.paid", nil))
	r.consume(q, f, warren.ConsumeOptions{})
	return f.runShared(func(i int, body []byte) {
		if i%churnEvery == 0 {
			check(must(q.Bind(x, fmt.Sprint("order.*.state", i), nil)).Unbind())
		}
		check(x.Publish(background, "order.eu.paid", warren.Message{Body: body}))
	})
}

func natsChurn() float64 {
	f := newFlow(1e6, 1, 1)
	return natsOne(f, "order.*.paid", func(in, out *nats.Conn) float64 {
		return f.runShared(func(i int, body []byte) {
			if i%churnEvery == 0 {
				check(must(in.ChanSubscribe(fmt.Sprint("order.*.state", i), make(chan *nats.Msg))).Unsubscribe())
			}
			check(out.Publish("order.eu.paid", body))
		})
	})
}

func warrenLatency() float64 {
	return withBroker(func(b *warren.Broker) float64 {
		q := must(b.DeclareQueue("work", nil))
		c := must(q.Consume(background, nil))
		return p99(50_000, func(body []byte) { check(q.Publish(background, warren.Message{Body: body})) }, func() []byte {
			d := <-c.Deliveries()
			check(d.Ack())
			return d.Body()
		})
	})
}

func natsLatency() float64 {
	n := startNATS(server.Options{})
	defer n.close()
	in, out := n.connect(), n.connect()
	s := must(in.SubscribeSync("work"))
	check(in.Flush())
	return p99(50_000, func(body []byte) { check(out.Publish("work", body)) }, func() []byte { return must(s.NextMsg(time.Minute)).Data })
}
