package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/warren/warren/bus"
)

type order struct {
	ID       int64   `json:"id"`
	Customer string  `json:"customer"`
	Region   string  `json:"region"`
	Total    float64 `json:"total"`
	Paid     bool    `json:"paid"`
}

var anOrder = order{ID: 4711, Customer: "customer-20391", Region: "eu-west", Total: 129.95, Paid: true}

func encodeOrder() []byte { return must(json.Marshal(anOrder)) }

func decodeOrder(body []byte) (o order) {
	check(json.Unmarshal(body, &o))
	return o
}

func checkOrder(o order) {
	if o != anOrder {
		panic("an order arrived damaged")
	}
}

func (f *flow) receiveOrder(o order) {
	checkOrder(o)
	f.count()
}

func busWorkloads() (all []workload) {
	for _, n := range []int{1, 8} {
		flow := func(deliveries int) *flow { return newFlow(deliveries/n, 1, n) }
		all = append(all, workload{fmt.Sprint("bus: a struct as JSON, subscribers: ", n), perMessage, []contender{
			{"Warren", 0, func() float64 {
				f := flow(6e5)
				return busFlow(f, func([]byte) order { return anOrder }, f.receiveOrder)
			}},
			{"bare channel with JSON", 1 / 1.3, func() float64 { return jsonChannelFlow(flow(6e5)) }},
			{"core NATS", 1, func() float64 { return jsonNATSFlow(flow(6e5)) }},
		}}, workload{fmt.Sprint("bus: []byte, subscribers: ", n), perMessage, []contender{
			{"Warren", 0, func() float64 { f := flow(2e6); return busFlow(f, unchanged, f.receive) }},
			{"core NATS", 2, func() float64 {
				return natsFlow(flow(1e6), slices.Repeat([]string{"work"}, n), "", func(int) string { return "work" })
			}},
			{"JetStream", 10, func() float64 { return jetStreamFlow(flow(1e5)) }},
		}})
	}
	return append(all, workload{"bus: typed request and reply", "ns per call", []contender{
		{"Warren", 0, busRequests},
		{"core NATS", 2, func() float64 {
			serve := func(body []byte) []byte { return must(json.Marshal(decodeOrder(body))) }
			return natsRequests(3e4, serve, func(send func([]byte) []byte) { checkOrder(decodeOrder(send(encodeOrder()))) })
		}},
	}})
}

func busFlow[T any](f *flow, event func(body []byte) T, receive func(T)) float64 {
	events, topic := bus.New(), bus.Topic[T]("order.paid")
	defer func() { must(events.Shutdown(background)) }()
	for i := range f.copies {
		must(topic.Subscribe(events, fmt.Sprint("group", i), func(_ context.Context, value T) error {
			receive(value)
			return nil
		}, nil))
	}
	return f.runShared(func(_ int, body []byte) { check(topic.Publish(background, events, event(body))) })
}

func jsonChannelFlow(f *flow) float64 {
	channels := make([]chan []byte, f.copies)
	for i := range channels {
		channels[i] = make(chan []byte, prefetch)
		defer close(channels[i])
		go func() {
			for body := range channels[i] {
				f.receiveOrder(decodeOrder(body))
			}
		}()
	}
	return f.runShared(func(int, []byte) {
		body := encodeOrder()
		for _, c := range channels {
			c <- body
		}
	})
}

func jsonNATSFlow(f *flow) float64 {
	n := startNATS(server.Options{})
	defer n.close()
	in, out := n.connect(), n.connect()
	for range f.copies {
		must(in.Subscribe("work", func(m *nats.Msg) { f.receiveOrder(decodeOrder(m.Data)) }))
	}
	check(in.Flush())
	return f.runShared(func(int, []byte) { check(out.Publish("work", encodeOrder())) })
}

func busRequests() float64 {
	events, echo := bus.New(), bus.Method[order, order]("order.echo")
	defer func() { must(events.Shutdown(background)) }()
	must(echo.Serve(events, func(_ context.Context, o order) (order, error) { return o, nil }, nil))
	return perCall(1e5, func(int) { checkOrder(must(echo.Call(background, events, anOrder))) })
}
