package main

import (
	"context"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// embeddedNATS is nats-server in this process, reached with no socket.
type embeddedNATS struct {
	server      *server.Server
	connections []*nats.Conn
}

func startNATS(options server.Options) *embeddedNATS {
	options.DontListen, options.NoLog, options.NoSigs = true, true, true
	options.MaxPayload, options.MaxPending = 2<<20, 1<<30
	s := must(server.NewServer(&options))
	s.Start()
	if !s.ReadyForConnections(10 * time.Second) {
		panic("nats-server did not start")
	}
	return &embeddedNATS{server: s}
}

func (n *embeddedNATS) connect() *nats.Conn {
	c := must(nats.Connect("", nats.InProcessServer(n.server)))
	n.connections = append(n.connections, c)
	return c
}

func (n *embeddedNATS) close() {
	for _, c := range n.connections {
		c.Close()
	}
	n.server.Shutdown()
	n.server.WaitForShutdown()
}

// natsFlow runs f on core NATS, with one subscription for each subject.
func natsFlow(f *flow, subjects []string, group string, subjectOf func(i int) string) float64 {
	n := startNATS(server.Options{})
	defer n.close()
	in := n.connect()
	for _, subject := range subjects {
		s := must(in.QueueSubscribe(subject, group, func(m *nats.Msg) { f.receive(m.Data) }))
		check(s.SetPendingLimits(-1, -1))
	}
	check(in.Flush())
	return f.run(func() (func(int, []byte), func()) {
		out := n.connect()
		return func(i int, body []byte) { check(out.Publish(subjectOf(i), body)) }, nil
	})
}

// jetStreamFlow runs f through a stream in memory, with every message acked.
func jetStreamFlow(f *flow) float64 {
	n := startNATS(server.Options{JetStream: true, StoreDir: newDirectory()})
	defer n.close()
	ctx := context.Background()
	retention := jetstream.WorkQueuePolicy
	if f.copies > 1 {
		retention = jetstream.InterestPolicy
	}
	stream := must(must(jetstream.New(n.connect())).CreateStream(ctx, jetstream.StreamConfig{
		Name: "work", Subjects: []string{"work"}, Storage: jetstream.MemoryStorage, Retention: retention,
	}))
	for range f.copies {
		consumer := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: prefetch}))
		defer must(consumer.Consume(func(m jetstream.Msg) {
			check(m.Ack())
			f.receive(m.Data())
		}, jetstream.PullMaxMessages(prefetch))).Stop()
	}
	return f.run(func() (func(int, []byte), func()) {
		out := must(jetstream.New(n.connect(), jetstream.WithPublishAsyncMaxPending(2*window)))
		return func(_ int, body []byte) { must(out.PublishAsync("work", body)) }, func() { <-out.PublishAsyncComplete() }
	})
}

func natsRequests(calls int, serve func([]byte) []byte, call func(send func([]byte) []byte)) float64 {
	n := startNATS(server.Options{})
	defer n.close()
	in, out := n.connect(), n.connect()
	must(in.Subscribe("rpc", func(m *nats.Msg) { check(m.Respond(serve(m.Data))) }))
	check(in.Flush())
	send := func(request []byte) []byte { return must(out.Request("rpc", request, time.Minute)).Data }
	return perCall(calls, func(int) { call(send) })
}

func natsLifetime() {
	n := startNATS(server.Options{})
	defer n.close()
	c := n.connect()
	s := must(c.SubscribeSync("work"))
	check(c.Publish("work", make([]byte, bodySize)))
	checkBody(must(s.NextMsg(time.Minute)).Data)
}

func checkBody(body []byte) { checkSize(body, bodySize) }

func checkSize(body []byte, size int) {
	if len(body) != size {
		panic("a body arrived damaged")
	}
}

func unchanged(body []byte) []byte { return body }
