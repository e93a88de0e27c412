package main

import (
	"cmp"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

func amqpWorkloads() []workload {
	streaming := func(name string, target float64, s stream) workload {
		return besideRabbit("amqp: "+name, perMessage, target, func(p process) float64 { return s.run(p.dial) }, nil)
	}
	plain := stream{messages: 2e5, size: bodySize}
	return []workload{
		streaming("publish, consume and ack", 2.5, plain),
		streaming("the same with confirms", 2.5, stream{messages: 2e5, size: bodySize, confirms: true}),
		besideRabbit("amqp: the server's processor time", perMessage, 6, func(p process) float64 {
			before := p.cpu()
			plain.run(p.dial)
			return float64(p.cpu()-before) / float64(plain.messages)
		}, nil),
		besideRabbit("amqp: request and reply, one in flight", "ns per call", 2, amqpRequests, nil),
		streaming("64 KiB bodies", 1, stream{messages: 1e4, size: 64 << 10}),
		streaming("1 MiB bodies", 1, stream{messages: 500, size: 1 << 20}),
		streaming("empty bodies with 20 headers", 1, stream{messages: 5e4, headers: twentyHeaders()}),
		streaming("prefetch 1", 1, stream{messages: 2e4, size: bodySize, prefetch: 1}),
		streaming("prefetch 10,000", 1, stream{messages: 2e5, size: bodySize, prefetch: 10_000}),
		streaming("1,000 publishing connections", 1, stream{messages: 1e5, size: bodySize, publishers: 1000}),
		besideRabbit("amqp: open and close 1,000 connections", "ns per connection", 1, manyConnections, nil),
		besideRabbit("amqp: open and close a channel", "ns", 1, func(p process) float64 {
			c := p.dial()
			defer c.Close()
			return perCall(5000, func(int) { check(must(c.Channel()).Close()) })
		}, nil),
		besideRabbit("amqp: p99 latency at 5,000 messages a second", "ns", 1, amqpLatency, nil),
	}
}

func (p process) dial() *amqp.Connection { return must(amqp.Dial(p.amqp)) }

// stream is a flow through one queue with amqp091-go, which acks each message.
type stream struct {
	messages, size       int
	publishers, prefetch int // or the usual
	headers              amqp.Table
	confirms, persistent bool
	unconsumed           bool // count the confirms instead
}

// declare makes a queue that the returned function deletes.
func declare(c *amqp.Connection, name string) (*amqp.Channel, func()) {
	ch := must(c.Channel())
	must(ch.QueueDeclare(name, true, false, false, false, nil))
	return ch, func() {
		must(must(c.Channel()).QueueDelete(name, false, false, false))
		check(c.Close())
	}
}

func (s stream) run(dial func() *amqp.Connection) float64 {
	f := newFlow(s.messages, max(s.publishers, 1), 1).withSize(s.size)
	in, cleanUp := declare(dial(), "work")
	defer cleanUp()
	if !s.unconsumed {
		check(in.Qos(cmp.Or(s.prefetch, prefetch), 0, false))
		deliveries := must(in.Consume("work", "", false, false, false, false, nil))
		go func() {
			for d := range deliveries {
				check(d.Ack(false))
				f.receive(d.Body)
			}
		}()
	}
	var connections []*amqp.Connection
	defer func() { closeAll(connections) }()
	return f.run(func() (func(int, []byte), func()) {
		connections = append(connections, dial())
		return s.publisher(must(connections[len(connections)-1].Channel()), f)
	})
}

func (s stream) publisher(out *amqp.Channel, f *flow) (func(int, []byte), func()) {
	var unconfirmed sync.WaitGroup
	if s.confirms {
		check(out.Confirm(false))
		confirms := out.NotifyPublish(make(chan amqp.Confirmation, window))
		go func() {
			for c := range confirms {
				if !c.Ack {
					panic("a publish was nacked")
				}
				if unconfirmed.Done(); s.unconsumed {
					f.count()
				}
			}
		}()
	}
	m := amqp.Publishing{Headers: s.headers}
	if s.persistent {
		m.DeliveryMode = amqp.Persistent
	}
	return func(_ int, body []byte) {
		if m.Body = body; s.confirms {
			unconfirmed.Add(1)
		}
		check(out.Publish("", "work", false, false, m))
	}, unconfirmed.Wait
}

func closeAll(connections []*amqp.Connection) {
	for _, c := range connections {
		check(c.Close())
	}
}

func manyConnections(p process) float64 {
	connections := make([]*amqp.Connection, 1000)
	return perCall(len(connections), func(i int) {
		connections[i] = p.dial()
		must(connections[i].Channel())
	}) + perCall(len(connections), func(i int) { check(connections[i].Close()) })
}

func amqpRequests(p process) float64 {
	const replyTo = "amq.rabbitmq.reply-to"
	server, cleanUp := declare(p.dial(), "rpc")
	defer cleanUp()
	requests := must(server.Consume("rpc", "", true, false, false, false, nil))
	go func() {
		for d := range requests {
			check(server.Publish("", d.ReplyTo, false, false, amqp.Publishing{Body: d.Body}))
		}
	}()
	c := p.dial()
	defer c.Close()
	client := must(c.Channel())
	replies, body := must(client.Consume(replyTo, "", true, false, false, false, nil)), make([]byte, bodySize)
	return perCall(1e4, func(int) {
		check(client.Publish("", "rpc", false, false, amqp.Publishing{Body: body, ReplyTo: replyTo}))
		checkBody((<-replies).Body)
	})
}

func amqpLatency(p process) float64 {
	in, cleanUp := declare(p.dial(), "work")
	defer cleanUp()
	c := p.dial()
	defer c.Close()
	out, deliveries := must(c.Channel()), must(in.Consume("work", "", false, false, false, false, nil))
	return p99(5000, func(body []byte) { check(out.Publish("", "work", false, false, amqp.Publishing{Body: body})) }, func() []byte {
		d := <-deliveries
		check(d.Ack(false))
		return d.Body
	})
}
