package main

import (
	"fmt"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
)

// pagingWorkloads fill queues with several times the memory limit, and then drain them.
func pagingWorkloads() []workload {
	const limit = 8 << 20
	fromGo := func(name string, queues, messages, size int) workload {
		return workload{"paging: " + name + ", under a limit of 8 MiB", perMessage, []contender{
			{"Warren", 0, func() float64 { return fillAndDrain(limit, queues, messages, size) }},
			{"the default limit", 0.5, func() float64 { return fillAndDrain(0, queues, messages, size) }},
		}}
	}
	return []workload{
		fromGo("200,000 bodies of 50 bytes", 1, 2e5, 50),
		fromGo("300 bodies of 300 KB", 1, 300, 300_000),
		fromGo("30,000 bodies of 1 KB in 300 queues", 300, 3e4, 1000),
		besideRabbit("paging: amqp091-go drains 5,000 bodies of 20 KB, under a limit of 8 MiB", perMessage, 1,
			func(p process) float64 { return drainBacklog(p, 5e3, 20_000) },
			func() []string { return append(withData(), "--memory-limit", "8MiB") }),
	}
}

func fillAndDrain(limit, queues, messages, size int) float64 {
	r := &rig{Broker: must(warren.Open(&warren.Options{Store: must(boltstore.Open(newDirectory())), MemoryLimit: limit}))}
	f := newFlow(messages, 1, 1)
	defer r.close(f)
	all := make([]*warren.Queue, queues)
	for i := range all {
		all[i] = must(r.DeclareQueue(fmt.Sprint("work", i), &warren.QueueOptions{Durable: true}))
	}
	batch := slices.Repeat([]warren.Message{{Body: make([]byte, size)}}, 100)
	f.size, f.expected, f.step, f.done = size, int64(messages), int64(messages)+1, make(chan struct{})
	return perCall(1, func(int) {
		for i := range messages / len(batch) {
			must(all[i%queues].PublishBatch(background, batch))
		}
		for _, q := range all {
			r.consume(q, f, warren.ConsumeOptions{})
		}
		<-f.done
	}) / float64(messages)
}
