package main

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/warren/warren"
)

var background = context.Background()

const perMessage = "ns per message"

func brokerWorkloads() []workload {
	work := func(int) string { return "work" }
	return append([]workload{
		{"broker: 1 publisher, 1 queue, 1 consumer", perMessage, []contender{
			{"Warren", 0, func() float64 { return queueFlow(newFlow(3e6, 1, 1), 1, setup{}) }},
			{"core NATS", 4, func() float64 { return natsFlow(newFlow(1e6, 1, 1), []string{"work"}, "", work) }},
			{"JetStream", 20, func() float64 { return jetStreamFlow(newFlow(1e5, 1, 1)) }},
			{"bare channel", 0, func() float64 { return channelFlow(newFlow(3e6, 1, 1), 1) }},
		}},
		{"broker: 4 publishers, 4 competing consumers", perMessage, []contender{
			{"Warren", 0, func() float64 { return queueFlow(newFlow(3e6, 4, 1), 4, setup{}) }},
			{"core NATS", 3, func() float64 {
				return natsFlow(newFlow(1e6, 4, 1), slices.Repeat([]string{"work"}, 4), "workers", work)
			}},
			{"bare channel", 0, func() float64 { return channelFlow(newFlow(3e6, 4, 1), 4) }},
		}},
		{"broker: fan-out to 8 queues", perMessage, []contender{
			{"Warren", 0, func() float64 { return exchangeFlow(newFlow(5e5, 1, 8), warren.Fanout, make([]string, 8), work) }},
			{"core NATS", 5, func() float64 { return natsFlow(newFlow(2e5, 1, 8), slices.Repeat([]string{"work"}, 8), "", work) }},
		}},
		{"broker: request and reply, one in flight", "ns per call", []contender{
			{"Warren", 0, func() float64 { return warrenRequests(5e5) }},
			{"core NATS", 10, func() float64 {
				body := make([]byte, bodySize)
				return natsRequests(3e4, unchanged, func(send func([]byte) []byte) { checkBody(send(body)) })
			}},
		}},
		{"broker: create, pass one message, close", "ns", []contender{
			{"Warren", 0, func() float64 { return perCall(1e4, func(int) { warrenLifetime() }) }},
			{"embedded NATS", 50, func() float64 { return perCall(50, func(int) { natsLifetime() }) }},
		}},
	}, wildcardWorkloads()...)
}

// rig is a broker with consumers that feed a flow.
type rig struct {
	*warren.Broker
	consumers sync.WaitGroup
}

func newRig() *rig { return &rig{Broker: warren.New()} }

func (r *rig) consume(q *warren.Queue, f *flow, options warren.ConsumeOptions) {
	c := must(q.Consume(background, &options))
	r.consumers.Go(func() {
		for d := range c.Deliveries() {
			f.receive(d.Body())
			if !options.AutoAck {
				check(d.Ack())
			}
		}
	})
}

// close checks that the broker agrees about the count.
func (r *rig) close(f *flow) {
	check(r.Drain(background))
	if acked := r.Totals().Acked; acked != uint64(f.expected) {
		panic(fmt.Sprintf("%d messages were acked, not %d", acked, f.expected))
	}
	check(r.Close())
	r.consumers.Wait()
}

// setup is how a flow through one queue departs from the plain path.
type setup struct {
	queue   warren.QueueOptions
	consume warren.ConsumeOptions
	message func(i int) warren.Message
}

func queueFlow(f *flow, consumers int, s setup) float64 {
	r := newRig()
	defer r.close(f)
	q := must(r.DeclareQueue("work", &s.queue))
	for range consumers {
		r.consume(q, f, s.consume)
	}
	if s.message == nil {
		return f.runShared(func(_ int, body []byte) { check(q.Publish(background, warren.Message{Body: body})) })
	}
	return f.runShared(func(i int, body []byte) {
		m := s.message(i)
		m.Body = body
		check(q.Publish(background, m))
	})
}

// exchangeFlow has a queue and a consumer for each binding key.
func exchangeFlow(f *flow, kind warren.ExchangeType, bindingKeys []string, keyOf func(i int) string) float64 {
	r := newRig()
	defer r.close(f)
	x := must(r.DeclareExchange("events", kind, nil))
	for _, key := range bindingKeys {
		q := must(r.DeclareQueue("", nil))
		must(q.Bind(x, key, nil))
		r.consume(q, f, warren.ConsumeOptions{})
	}
	return f.runShared(func(i int, body []byte) { check(x.Publish(background, keyOf(i), warren.Message{Body: body})) })
}

// channelFlow is the floor: no copy, no ack, no routing.
func channelFlow(f *flow, consumers int) float64 {
	bodies := make(chan []byte, prefetch)
	defer close(bodies)
	for range consumers {
		go func() {
			for body := range bodies {
				f.receive(body)
			}
		}()
	}
	return f.runShared(func(_ int, body []byte) { bodies <- body })
}

func warrenRequests(calls int) float64 {
	b := warren.New()
	defer func() { check(b.Close()) }()
	requests, replies := must(b.DeclareQueue("rpc", nil)), must(b.DeclareQueue("replies", nil))
	byName := must(b.Exchange(""))
	server, client := must(requests.Consume(background, nil)), must(replies.Consume(background, nil))
	go func() {
		for d := range server.Deliveries() {
			request := d.Message()
			check(d.Ack())
			check(byName.Publish(background, request.ReplyTo, warren.Message{Body: request.Body}))
		}
	}()
	body := make([]byte, bodySize)
	return perCall(calls, func(int) {
		check(requests.Publish(background, warren.Message{Body: body, ReplyTo: "replies"}))
		d := <-client.Deliveries()
		checkBody(d.Body())
		check(d.Ack())
	})
}

func warrenLifetime() {
	b := warren.New()
	q := must(b.DeclareQueue("work", nil))
	c := must(q.Consume(background, nil))
	check(q.Publish(background, warren.Message{Body: make([]byte, bodySize)}))
	d := <-c.Deliveries()
	checkBody(d.Body())
	check(d.Ack())
	check(b.Close())
}
