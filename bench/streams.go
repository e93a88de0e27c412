package main

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
	"github.com/warren/warren/warrentest"
)

// history is a stream that is filled, and then read from its start.
type history struct {
	messages, size int
	stored         bool // Warren then has a limit of 64 MiB, so most is read from the disk
	onChannel      bool // and not through Handle
}

// phase picks one of the two times of a history.
type phase func(publish, replay float64) float64

func publishing(publish, _ float64) float64 { return publish }
func replaying(_, replay float64) float64   { return replay }

func streamWorkloads() []workload {
	fromGo := func(name string, of phase, h history, peers int, target float64) workload {
		peer := h
		peer.messages = peers
		return workload{"stream: " + name, perMessage, []contender{
			{"Warren", 0, func() float64 { return of(h.inGo()) }},
			{"JetStream", target, func() float64 { return of(peer.onJetStream()) }},
		}}
	}
	overAMQP := func(name string, of phase, h history, target float64) workload {
		var args func() []string
		if h.stored {
			args = withData
		}
		return besideRabbit("stream: "+name, perMessage, target, func(p process) float64 { return of(h.overAMQP(p.dial())) }, args)
	}
	inKit := func(connect func(*warrentest.Server) *amqp.Connection) func() float64 {
		return func() float64 {
			s := must(warrentest.Start())
			defer s.Close()
			publish, replay := history{messages: 3e4, size: 1000}.overAMQP(connect(s))
			return publish + replay
		}
	}
	small := history{messages: 5e5, size: bodySize}
	replay := fromGo("replay from Go", replaying, small, 2e5, 20)
	replay.contenders = append(replay.contenders, contender{"Warren, on the Go channel", 0, func() float64 {
		return replaying(history{messages: 5e5, size: bodySize, onChannel: true}.inGo())
	}})
	return []workload{
		fromGo("publish from Go", publishing, small, 5e4, 2),
		replay,
		fromGo("publish 20 KB bodies from Go", publishing, history{messages: 5e3, size: 20_000}, 5e3, 2),
		fromGo("replay 20 KB bodies from Go", replaying, history{messages: 5e3, size: 20_000}, 5e3, 2),
		fromGo("replay from Go, from a store", replaying, history{messages: 3e5, size: 300, stored: true}, 5e4, 2),
		fromGo("replay 20 KB bodies from Go, from a store", replaying, history{messages: 5e3, size: 20_000, stored: true}, 5e3, 2),
		overAMQP("replay over AMQP", replaying, history{messages: 1e5, size: bodySize}, 2.5),
		overAMQP("publish over AMQP, with a store", publishing, history{messages: 3e4, size: 300, stored: true}, 2),
		overAMQP("replay 20 KB bodies over AMQP, from a store", replaying, history{messages: 5e3, size: 20_000, stored: true}, 1),
		{"stream: publish and replay 1 KB bodies in the test kit, over memory", perMessage, []contender{
			{"Warren", 0, inKit(overMemory)}, {"Warren over TCP", 1, inKit(overTCP)},
		}},
	}
}

// timeReplay starts a reader, and returns the nanoseconds for each message that it receives.
func (h history) timeReplay(start func(receive func([]byte))) float64 {
	done, left := make(chan struct{}), h.messages
	began := time.Now()
	start(func(body []byte) {
		checkSize(body, h.size)
		left--
		if left == 0 {
			close(done)
		}
	})
	<-done
	return float64(time.Since(began)) / float64(h.messages)
}

func (h history) inGo() (publish, replay float64) {
	var settings warren.Options
	if h.stored {
		settings = warren.Options{Store: must(boltstore.Open(newDirectory())), MemoryLimit: 64 << 20}
	}
	b := must(warren.Open(&settings))
	defer func() { check(b.Close()) }()
	s := must(b.DeclareQueue("history", &warren.QueueOptions{Type: warren.Stream, Durable: true, MaxAge: time.Hour}))
	defer func() { must(s.Delete(nil)) }()
	m, options := warren.Message{Body: make([]byte, h.size)}, &warren.ConsumeOptions{Start: warren.FromFirst()}
	if h.stored {
		batch := slices.Repeat([]warren.Message{m}, 1000)
		publish = perCall(h.messages/len(batch), func(int) { must(s.PublishBatch(background, batch)) }) / float64(len(batch))
	} else {
		publish = perCall(h.messages, func(int) { check(s.Publish(background, m)) })
	}
	defer func() { check(b.Drain(background)) }()
	return publish, h.timeReplay(func(receive func([]byte)) {
		go func() {
			if h.onChannel {
				for d := range must(s.Consume(background, options)).Deliveries() {
					receive(d.Body())
					check(d.Ack())
				}
				return
			}
			_ = s.Handle(background, func(_ context.Context, d warren.Delivery) error { // it ends with the stream
				receive(d.Body())
				return nil
			}, options)
		}()
	})
}

// onJetStream reads with an ordered consumer, which has no acks.
func (h history) onJetStream() (publish, replay float64) {
	n := startNATS(server.Options{JetStream: true, StoreDir: newDirectory()})
	defer n.close()
	js := must(jetstream.New(n.connect(), jetstream.WithPublishAsyncMaxPending(h.messages)))
	config := jetstream.StreamConfig{Name: "history", Subjects: []string{"history"}, Storage: jetstream.MemoryStorage}
	if h.stored {
		config.Storage = jetstream.FileStorage
	}
	s, body := must(js.CreateStream(background, config)), make([]byte, h.size)
	publish = perCall(h.messages, func(i int) {
		must(js.PublishAsync("history", body))
		if i%1000 == 0 || i == h.messages-1 {
			<-js.PublishAsyncComplete()
		}
	})
	var reading jetstream.ConsumeContext
	defer func() { reading.Stop() }()
	return publish, h.timeReplay(func(receive func([]byte)) {
		reading = must(must(s.OrderedConsumer(background, jetstream.OrderedConsumerConfig{})).Consume(func(m jetstream.Msg) { receive(m.Data()) }))
	})
}

func (h history) overAMQP(c *amqp.Connection) (publish, replay float64) {
	defer c.Close()
	ch := must(c.Channel())
	must(ch.QueueDeclare("history", true, false, false, false, amqp.Table{"x-queue-type": "stream"}))
	defer func() { must(must(c.Channel()).QueueDelete("history", false, false, false)) }()
	check(ch.Confirm(false))
	m := amqp.Publishing{Body: make([]byte, h.size)}
	publish = perCall(h.messages, func(i int) {
		confirm := must(ch.PublishWithDeferredConfirm("", "history", false, false, m))
		if (i+1)%1000 == 0 && !confirm.Wait() {
			panic("a publish was nacked")
		}
	})
	check(ch.Qos(prefetch, 0, false))
	return publish, h.timeReplay(func(receive func([]byte)) {
		deliveries := must(ch.Consume("history", "", false, false, false, false, amqp.Table{"x-stream-offset": "first"}))
		go func() {
			for d := range deliveries {
				check(d.Ack(false))
				receive(d.Body)
			}
		}()
	})
}
