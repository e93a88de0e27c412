package main

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/warrentest"
)

func kitWorkloads() []workload {
	overMemory := (*warrentest.Server).Connect
	overTCP := func(s *warrentest.Server) *amqp.Connection { return must(amqp.Dial(s.URL())) }
	wholeTest := func(name string, target float64, connect func(*warrentest.Server) *amqp.Connection) workload {
		return workload{"kit: a whole test over " + name, "ns", []contender{
			{"Warren", 0, func() float64 { return perCall(1000, func(int) { runTest(connect) }) }},
			{"RabbitMQ's boot", target, rabbitBoot},
		}}
	}
	streaming := func(connect func(*warrentest.Server) *amqp.Connection) func() float64 {
		return func() float64 {
			s := must(warrentest.Start())
			defer s.Close()
			return stream{messages: 2e5, size: bodySize}.run(func() *amqp.Connection { return connect(s) })
		}
	}
	return []workload{
		wholeTest("memory", 10_000, overMemory),
		wholeTest("TCP", 3000, overTCP),
		{"kit: streaming", perMessage, []contender{{"Warren", 0, streaming(overMemory)}, {"Warren over TCP", 1, streaming(overTCP)}}},
	}
}

func runTest(connect func(*warrentest.Server) *amqp.Connection) {
	s := must(warrentest.Start())
	defer s.Close()
	ch := must(connect(s).Channel())
	must(ch.QueueDeclare("work", false, false, false, false, nil))
	check(ch.Publish("", "work", false, false, amqp.Publishing{Body: make([]byte, bodySize)}))
	checkBody((<-must(ch.Consume("work", "", true, false, false, false, nil))).Body)
}
