package main

import (
	"fmt"
	"time"

	"github.com/warren/warren"
)

// featureWorkloads hold each feature to a multiple of the plain path, with the
// same messages. A target of 0.5 means that it may cost twice as much.
func featureWorkloads() []workload {
	const messages = 2e6
	with := func(s setup) func() float64 {
		return func() float64 { return queueFlow(newFlow(messages, 1, 1), 1, s) }
	}
	against := func(name string, target float64, s setup) workload {
		return workload{"feature: " + name, perMessage, []contender{
			{"Warren", 0, with(s)}, {"the plain path", target, with(setup{message: s.message})},
		}}
	}
	prioritised := func(levels int) func(int) warren.Message {
		return func(i int) warren.Message { return warren.Message{Priority: uint8(i % levels)} }
	}
	described := warren.Message{ContentType: "application/json", MessageID: "order-1042", Headers: warren.Table{"tenant": "north", "attempt": 1}}
	return []workload{
		{"feature: a channel, with a user and confirms", perMessage, []contender{
			{"Warren", 0, func() float64 { return channelConfirmFlow(newFlow(messages, 1, 1)) }}, {"the plain path", 0.5, with(setup{})},
		}},
		against("priority queue, 255 priorities", 0.5, setup{queue: warren.QueueOptions{MaxPriority: 255}, message: prioritised(256)}),
		against("quorum queue", 0.5, setup{queue: warren.QueueOptions{Type: warren.Quorum, Durable: true}, message: prioritised(10)}),
		against("auto-ack", 1/1.6, setup{consume: warren.ConsumeOptions{AutoAck: true}}),
		against("message TTL", 1/1.6, setup{queue: warren.QueueOptions{MessageTTL: time.Hour}}),
		against("length limit", 1/1.6, setup{queue: warren.QueueOptions{MaxLength: 10 * window}}),
		{"feature: a few properties and headers", perMessage, []contender{
			{"Warren", 0, with(setup{message: func(int) warren.Message { return described }})}, {"the plain path", 1 / 1.6, with(setup{})},
		}},
	}
}

func channelConfirmFlow(f *flow) float64 {
	r := newRig()
	defer r.close(f)
	connection := must(r.Connect(&warren.ConnectOptions{Credentials: &warren.Credentials{User: "guest", Password: "guest", Local: true}}))
	in, out := must(connection.Channel(nil)), must(connection.Channel(nil))
	must(in.DeclareQueue("work", nil))
	must(in.Consume("work", nil))
	r.consumers.Go(func() {
		notices := make([]warren.Notice, prefetch)
		for n, err := in.Receive(background, notices); err == nil; n, err = in.Receive(background, notices) {
			for i := range notices[:n] {
				f.receive(notices[i].Delivery.Body())
				check(notices[i].Delivery.Ack())
			}
		}
	})

	confirms := newConfirms(out)
	return f.run(func() (func(int, []byte), func()) {
		return func(i int, body []byte) {
			if must(out.Publish(background, "", "work", warren.Message{Body: body})); i%prefetch == 0 {
				confirms.await(i)
			}
		}, func() { confirms.await(f.messages) }
	})
}

// confirms reads a channel's confirms, and checks their order.
type confirms struct {
	channel  *warren.Channel
	received int
	notices  [prefetch]warren.Notice
}

func newConfirms(ch *warren.Channel) *confirms {
	check(ch.Confirm())
	return &confirms{channel: ch}
}

func (c *confirms) await(count int) {
	for c.received < count {
		for i := range must(c.channel.Receive(background, c.notices[:])) {
			if c.received++; c.notices[i].Kind != warren.NoticeAccepted || c.notices[i].Sequence != uint64(c.received) {
				panic(fmt.Sprintf("wanted confirm %d, got %+v", c.received, c.notices[i]))
			}
		}
	}
}
