package main

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/cskr/pubsub/v2"

	"github.com/warren/warren"
)

var background = context.Background()

const perMessage = "ns per message"

func brokerWorkloads() []workload {
	work := func(int) string { return "work" }
	return append([]workload{
		{"broker: 1 publisher, 1 consumer, from the Go channel", perMessage, []contender{
			{"Warren", 0, func() float64 { return queueFlow(newFlow(3e6, 1, 1), 1, setup{}) }},
			{"cskr/pubsub", 2, func() float64 { return pubsubFlow(newFlow(1e6, 1, 1)) }},
			{"core NATS", 4, func() float64 { return natsFlow(newFlow(1e6, 1, 1), []string{"work"}, "", work) }},
			{"JetStream", 20, func() float64 { return jetStreamFlow(newFlow(1e5, 1, 1)) }},
			{"bare channel", 0, func() float64 { return channelFlow(newFlow(3e6, 1, 1), 1) }},
		}},
		{"broker: 1 publisher, 1 consumer, through Handle", perMessage, []contender{
			{"Warren", 0, func() float64 { return handlerFlow(newFlow(3e6, 1, 1)) }},
			{"cskr/pubsub", 2, func() float64 { return pubsubFlow(newFlow(1e6, 1, 1)) }},
		}},
		{"broker: 1 publisher, 1 consumer, in batches of 64", perMessage, []contender{
			{"Warren", 0, func() float64 { return batchFlow(newFlow(3e6, 1, 1), 64) }},
			{"cskr/pubsub", 4, func() float64 { return pubsubFlow(newFlow(1e6, 1, 1)) }},
		}},
		{"broker: 4 publishers, 4 competing consumers", perMessage, []contender{
			{"Warren", 0, func() float64 { return queueFlow(newFlow(3e6, 4, 1), 4, setup{}) }},
			{"core NATS", 4, func() float64 {
				return natsFlow(newFlow(1e6, 4, 1), slices.Repeat([]string{"work"}, 4), "workers", work)
			}},
			{"bare channel", 0, func() float64 { return channelFlow(newFlow(3e6, 4, 1), 4) }},
		}},
		{"broker: fan-out to 8 queues", perMessage, []contender{
			{"Warren", 0, func() float64 { return exchangeFlow(newFlow(5e5, 1, 8), warren.Fanout, make([]string, 8), work) }},
			{"core NATS", 6, func() float64 { return natsFlow(newFlow(2e5, 1, 8), slices.Repeat([]string{"work"}, 8), "", work) }},
		}},
		{"broker: request and reply, one in flight", "ns per call", []contender{
			{"Warren", 0, func() float64 { return warrenRequests(5e5) }},
			{"core NATS", 12, func() float64 {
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

// declareWork returns a direct exchange, and the queue that it routes "work" to.
func (r *rig) declareWork(options *warren.QueueOptions) (*warren.Exchange, *warren.Queue) {
	x, q := must(r.DeclareExchange("jobs", warren.Direct, nil)), must(r.DeclareQueue("work", options))
	must(q.Bind(x, "work", nil))
	return x, q
}

func queueFlow(f *flow, consumers int, s setup) float64 {
	r := newRig()
	defer r.close(f)
	x, q := r.declareWork(&s.queue)
	for range consumers {
		r.consume(q, f, s.consume)
	}
	if s.message == nil {
		return f.runShared(func(_ int, body []byte) { check(x.Publish(background, "work", warren.Message{Body: body})) })
	}
	return f.runShared(func(i int, body []byte) {
		m := s.message(i)
		m.Body = body
		check(x.Publish(background, "work", m))
	})
}

func handlerFlow(f *flow) float64 {
	r := newRig()
	defer r.close(f)
	x, q := r.declareWork(nil)
	r.consumers.Go(func() {
		_ = q.Handle(background, func(_ context.Context, d warren.Delivery) error { // it ends with the broker
			f.receive(d.Body())
			return nil
		}, nil)
	})
	return f.runShared(func(_ int, body []byte) { check(x.Publish(background, "work", warren.Message{Body: body})) })
}

func batchFlow(f *flow, size int) float64 {
	r := newRig()
	defer r.close(f)
	x, q := r.declareWork(nil)
	r.consumers.Go(func() {
		_ = q.HandleBatch(background, func(_ context.Context, batch []warren.Delivery) error { // it ends with the broker
			for _, d := range batch {
				f.receive(d.Body())
			}
			return nil
		}, &warren.BatchOptions{Size: size})
	})
	batch, n := make([]warren.Message, size), 0
	flush := func() {
		must(x.PublishBatch(background, "work", batch[:n]))
		n = 0
	}
	return f.run(func() (func(int, []byte), func()) {
		return func(_ int, body []byte) {
			batch[n].Body = body
			n++
			if n == size {
				flush()
			}
		}, flush
	})
}

// pubsubFlow has no acks, and passes on the publisher's own slice.
func pubsubFlow(f *flow) float64 {
	bus := pubsub.New[string, []byte](prefetch)
	defer bus.Shutdown()
	bodies := bus.Sub("work")
	go func() {
		for body := range bodies {
			f.receive(body)
		}
	}()
	return f.runShared(func(_ int, body []byte) { bus.Pub(body, "work") })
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
