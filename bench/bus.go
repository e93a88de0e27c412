package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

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

type line struct {
	SKU      string `json:"sku"`
	Name     string `json:"name"`
	Quantity int    `json:"quantity"`
	Cents    int64  `json:"cents"`
}

type basket struct {
	Order order    `json:"order"`
	Lines []line   `json:"lines"`
	Tags  []string `json:"tags,omitempty"`
}

// basketOf has about 75 bytes of JSON for each line.
func basketOf(lines int) basket {
	b := basket{Order: anOrder, Tags: []string{"gift", "express"}}
	for i := range lines {
		b.Lines = append(b.Lines, line{fmt.Sprintf("SKU-%06d", i), "Green tea, loose, 250 g", 1 + i%3, 1295})
	}
	return b
}

type visit struct {
	User   string            `json:"user"`
	At     time.Time         `json:"at"`
	Labels map[string]string `json:"labels"`
}

var aVisit = visit{"customer-20391", time.Date(2026, 3, 1, 9, 30, 0, 123456789, time.UTC), map[string]string{"page": "/tea", "source": "mail", "device": "phone"}}

func mustBeWhole(whole bool) {
	if !whole {
		panic("an event arrived damaged")
	}
}

func busWorkloads() (all []workload) {
	isBasket := func(want basket) func(basket) bool {
		return func(b basket) bool {
			last := len(want.Lines) - 1
			return b.Order == want.Order && len(b.Lines) == last+1 && b.Lines[last] == want.Lines[last]
		}
	}
	small, large := basketOf(3), basketOf(52)
	all = slices.Concat(
		typedWorkloads("flat", 4e5, anOrder, func(o order) bool { return o == anOrder }),
		typedWorkloads("nested", 16e4, small, isBasket(small)),
		typedWorkloads("time and map", 24e4, aVisit, func(v visit) bool { return v.At.Equal(aVisit.At) && v.Labels["source"] == "mail" }),
		typedWorkloads("4 KB", 16e3, large, isBasket(large)),
	)
	for _, n := range []int{1, 8} {
		flow := func(deliveries int) *flow { return newFlow(deliveries/n, 1, n) }
		all = append(all, workload{fmt.Sprint("bus: []byte, subscribers: ", n), perMessage, []contender{
			{"Warren", 0, func() float64 { f := flow(2e6); return busFlow(f, unchanged, f.receive) }},
			{"core NATS", map[int]float64{1: 3, 8: 2}[n], func() float64 {
				return natsFlow(flow(1e6), slices.Repeat([]string{"work"}, n), "", func(int) string { return "work" })
			}},
			{"JetStream", 10, func() float64 { return jetStreamFlow(flow(1e5)) }},
		}})
	}
	return all
}

// typedWorkloads send one struct, which the peers encode as JSON.
func typedWorkloads[T any](name string, deliveries int, value T, isWhole func(T) bool) (all []workload) {
	encode := func(v T) []byte { return must(json.Marshal(&v)) }
	decode := func(body []byte) (v T) {
		check(json.Unmarshal(body, &v))
		return v
	}
	for _, n := range []int{1, 8} {
		start := func() (*flow, func(T)) {
			f := newFlow(deliveries/n, 1, n)
			return f, func(v T) {
				mustBeWhole(isWhole(v))
				f.count()
			}
		}
		all = append(all, workload{fmt.Sprintf("bus: a struct (%s), subscribers: %d", name, n), perMessage, []contender{
			{"Warren", 0, func() float64 {
				f, receive := start()
				return busFlow(f, func([]byte) T { return value }, receive)
			}},
			{"core NATS with JSON", map[int]float64{1: 5, 8: 6}[n], func() float64 {
				f, receive := start()
				return jsonNATSFlow(f, func() []byte { return encode(value) }, func(body []byte) { receive(decode(body)) })
			}},
		}})
	}
	return append(all, workload{fmt.Sprintf("bus: a struct (%s), request and reply", name), "ns per call", []contender{
		{"Warren", 0, func() float64 { return busRequests(deliveries/8, value, isWhole) }},
		{"core NATS with JSON", 6, func() float64 {
			serve := func(body []byte) []byte { return encode(decode(body)) }
			return natsRequests(deliveries/16, serve, func(send func([]byte) []byte) { mustBeWhole(isWhole(decode(send(encode(value))))) })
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

func jsonNATSFlow(f *flow, encode func() []byte, receive func(body []byte)) float64 {
	n := startNATS(server.Options{})
	defer n.close()
	in, out := n.connect(), n.connect()
	for range f.copies {
		must(in.Subscribe("work", func(m *nats.Msg) { receive(m.Data) }))
	}
	check(in.Flush())
	return f.runShared(func(int, []byte) { check(out.Publish("work", encode())) })
}

func busRequests[T any](calls int, value T, isWhole func(T) bool) float64 {
	events, echo := bus.New(), bus.Method[T, T]("order.echo")
	defer func() { must(events.Shutdown(background)) }()
	must(echo.Serve(events, func(_ context.Context, v T) (T, error) { return v, nil }, nil))
	return perCall(calls, func(int) { mustBeWhole(isWhole(must(echo.Call(background, events, value)))) })
}
