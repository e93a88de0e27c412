package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
)

// busUse is a flow of flat structs to one group, with some of the bus's features.
type busUse struct {
	events, publishers int // or the usual
	topics             int // that are published to in turn, or 1
	options            bus.Options
	subscription       bus.SubscribeOptions
	private, keyed     bool
	batch              int
	headers            map[string]string
}

func busFeatureWorkloads() (all []workload) {
	passOn := []bus.Middleware{func(ctx context.Context, e *bus.Event, next bus.Step) error { return next(ctx, e) }}
	for _, feature := range []struct {
		name string
		busUse
	}{
		{"1,000 topics in turn", busUse{topics: 1000}},
		{"a header", busUse{headers: map[string]string{"tenant": "eu-west-17"}}},
		{"middleware", busUse{options: bus.Options{PublishMiddleware: passOn, HandleMiddleware: passOn}}},
		{"8 workers", busUse{subscription: bus.SubscribeOptions{Workers: 8}}},
		{"8 workers and keys", busUse{subscription: bus.SubscribeOptions{Workers: 8}, keyed: true}},
		{"batches of 100", busUse{batch: 100}},
		{"a private subscription", busUse{private: true}},
		{"a history", busUse{options: bus.Options{History: &bus.History{Topics: []string{"order.#"}}}}},
	} {
		feature.events = 2e5
		all = append(all, workload{"bus: with " + feature.name, perMessage, []contender{
			{"Warren", 0, feature.run}, {"core NATS with JSON", 2, feature.onNATS},
		}})
	}
	large := func() *flow { return newFlow(1e4, 1, 1).withSize(64 << 10) }
	onServer := func(p process) float64 {
		vhost := p.http + "/api/vhosts/bus" // so that the bus's own queues go with it
		request(http.MethodPut, vhost, "{}")
		defer request(http.MethodDelete, vhost, "")
		return busUse{events: 2e4, publishers: 64, options: bus.Options{Transport: rabbitmq.New(p.amqp, &amqp.Config{Vhost: "bus"})}}.run()
	}
	return append(all,
		workload{"bus: []byte of 64 KiB", perMessage, []contender{
			{"Warren", 0, func() float64 { f := large(); return busFlow(f, unchanged, f.receive) }},
			{"core NATS", 2, func() float64 { return natsFlow(large(), []string{"work"}, "", func(int) string { return "work" }) }},
		}},
		workload{"bus: a new group starts from the history", perMessage, []contender{
			{"Warren", 0, func() float64 { return startFromHistory(1e5) }},
			{"JetStream, without JSON", 0, func() float64 { return replaying(history{messages: 1e5, size: bodySize}.onJetStream()) }},
		}},
		workload{"bus: with a store, and 256 goroutines that publish", perMessage, []contender{
			{"Warren", 0, busWithStore}, {"JetStream on file", 5, func() float64 { return jetStreamOnFile(5e3) }},
		}},
		besideRabbit("bus: over AMQP, with 64 goroutines that publish", perMessage, 2, onServer, withData),
	)
}

func (u busUse) newFlow() (f *flow, names []string, receive func(order)) {
	f = newFlow(u.events, max(u.publishers, 1), 1)
	for i := range max(u.topics, 1) {
		names = append(names, fmt.Sprint("order.", i))
	}
	return f, names, func(o order) {
		mustBeWhole(o.Customer == anOrder.Customer)
		f.count()
	}
}

func numbered(i int) order {
	o := anOrder
	o.ID = int64(i)
	return o
}

func (u busUse) run() float64 {
	f, names, receive := u.newFlow()
	events, all, group := must(bus.Open(&u.options)), bus.Topic[order]("order.*"), "work"
	defer func() { must(events.Shutdown(background)) }()
	handle := func(_ context.Context, o order) error {
		receive(o)
		return nil
	}
	handler := all.Handler(handle)
	switch {
	case u.private:
		group = ""
	case u.keyed:
		handler = all.KeyedHandler(func(o order) string { return string(rune('A' + o.ID%50)) }, handle)
	case u.batch > 0:
		handler = all.BatchHandler(u.batch, time.Millisecond, func(_ context.Context, orders []order) error {
			for _, o := range orders {
				receive(o)
			}
			return nil
		})
	}
	s := must(events.Subscribe(group, &u.subscription, handler))
	defer func() { check(events.DeleteGroup(background, s.Group())) }()
	var options *bus.PublishOptions
	if u.headers != nil {
		options = &bus.PublishOptions{Headers: u.headers}
	}
	return f.runShared(func(i int, _ []byte) {
		check(bus.Topic[order](names[i%len(names)]).PublishWith(background, events, numbered(i), options))
	})
}

// onNATS has the topics, headers and workers. Core NATS has none of the other features.
func (u busUse) onNATS() float64 {
	f, names, receive := u.newFlow()
	n := startNATS(server.Options{})
	defer n.close()
	in, out := n.connect(), n.connect()
	for range max(u.subscription.Workers, 1) {
		must(in.QueueSubscribe("order.*", "work", func(m *nats.Msg) {
			var o order
			check(json.Unmarshal(m.Data, &o))
			receive(o)
		}))
	}
	check(in.Flush())
	m := nats.NewMsg("")
	for name, value := range u.headers {
		m.Header.Set(name, value)
	}
	return f.runShared(func(i int, _ []byte) {
		o := numbered(i)
		m.Subject, m.Data = names[i%len(names)], must(json.Marshal(&o))
		check(out.PublishMsg(m))
	})
}

func busWithStore() float64 {
	b := must(warren.Open(&warren.Options{Store: must(boltstore.Open(newDirectory()))}))
	defer func() { check(b.Close()) }()
	return busUse{events: 400 * inFlight, publishers: inFlight, options: bus.Options{Transport: bus.Embedded(b)}}.run()
}

func startFromHistory(retained int64) float64 {
	events, topic := must(bus.Open(&bus.Options{History: &bus.History{Topics: []string{"order.#"}}})), bus.Topic[order]("order.paid")
	defer func() { must(events.Shutdown(background)) }()
	for i := range int(retained) {
		check(topic.Publish(background, events, numbered(i)))
	}
	var handled atomic.Int64
	done, start := make(chan struct{}), time.Now()
	must(topic.Subscribe(events, "report", func(_ context.Context, o order) error {
		mustBeWhole(o.ID+1 == handled.Add(1))
		if o.ID+1 == retained {
			close(done)
		}
		return nil
	}, &bus.SubscribeOptions{From: bus.Beginning}))
	<-done
	return float64(time.Since(start)) / float64(retained)
}
