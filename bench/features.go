package main

import (
	"fmt"
	"time"

	"github.com/warren/warren"
)

// featureWorkloads hold each feature to a multiple of the plain path. A target
// of 0.5 means that it may cost twice as much.
func featureWorkloads() []workload {
	const messages = 2e6
	against := func(name string, target float64, run func() float64) workload {
		return workload{"feature: " + name, perMessage, []contender{
			{"Warren", 0, run},
			{"the plain path", target, func() float64 { return queueFlow(newFlow(messages, 1, 1), 1, setup{}) }},
		}}
	}
	with := func(s setup) func() float64 {
		return func() float64 { return queueFlow(newFlow(messages, 1, 1), 1, s) }
	}
	prioritised := func(levels int) func(int) warren.Message {
		return func(i int) warren.Message { return warren.Message{Priority: uint8(i % levels)} }
	}
	return []workload{
		against("a channel, with a user and confirms", 0.5, func() float64 { return channelConfirmFlow(newFlow(messages, 1, 1)) }),
		against("priority queue, 255 priorities", 0.5, with(setup{queue: warren.QueueOptions{MaxPriority: 255}, message: prioritised(256)})),
		against("quorum queue", 0.5, with(setup{queue: warren.QueueOptions{Type: warren.Quorum, Durable: true}, message: prioritised(10)})),
		against("auto-ack", 0, with(setup{consume: warren.ConsumeOptions{AutoAck: true}})),
		against("message TTL", 0, with(setup{queue: warren.QueueOptions{MessageTTL: time.Hour}})),
	}
}

func channelConfirmFlow(f *flow) float64 {
	r := newRig()
	defer r.close(f)
	connection := must(r.Connect(&warren.ConnectOptions{Credentials: &warren.Credentials{User: "guest", Password: "guest", Local: true}}))
	in, out := must(connection.Channel(nil)), must(connection.Channel(nil))
	must(in.DeclareQueue("work", nil))
	must(in.Consume("work", nil))
	check(out.Confirm())
	r.consumers.Go(func() {
		notices := make([]warren.Notice, prefetch)
		for n, err := in.Receive(background, notices); err == nil; n, err = in.Receive(background, notices) {
			for i := range notices[:n] {
				f.receive(notices[i].Delivery.Body())
				check(notices[i].Delivery.Ack())
			}
		}
	})

	var confirmed uint64
	notices := make([]warren.Notice, prefetch)
	awaitConfirms := func(upTo uint64) {
		for confirmed < upTo {
			for i := range must(out.Receive(background, notices)) {
				if confirmed++; notices[i].Kind != warren.Accepted || notices[i].Sequence != confirmed {
					panic(fmt.Sprintf("wanted confirm %d, got %+v", confirmed, notices[i]))
				}
			}
		}
	}
	return f.run(func() (func(int, []byte), func()) {
		return func(_ int, body []byte) {
			if sequence := must(out.Publish(background, "", "work", warren.Message{Body: body})); sequence%prefetch == 0 {
				awaitConfirms(sequence)
			}
		}, func() { awaitConfirms(uint64(f.messages)) }
	})
}
