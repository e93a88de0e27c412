package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/examples/orderservice"
	"github.com/warren/warren/warrentest"
)

func overMemory(s *warrentest.Server) *amqp.Connection { return s.Connect() }
func overTCP(s *warrentest.Server) *amqp.Connection    { return must(amqp.Dial(s.URL())) }

func kitWorkloads() []workload {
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
		{"kit: exploring a three-message service", "ns", []contender{
			{"Warren", 0, func() float64 { total, _ := explore(); return total }},
			{"RabbitMQ's boot", 1, rabbitBoot},
		}},
		{"kit: one run of that, with its fault", "ns", []contender{
			{"Warren", 0, func() float64 { total, runs := explore(); return total / runs }},
			{"RabbitMQ's boot", 1000, rabbitBoot},
		}},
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

// exploreVariable makes this program a test, since Explore needs a *testing.T and
// package testing gives those out only from a main function of its own.
const exploreVariable = "WARREN_BENCH_EXPLORE"

// exploreIfAsked does not return if it is.
func exploreIfAsked() {
	if os.Getenv(exploreVariable) != "" {
		slog.SetDefault(slog.New(slog.DiscardHandler))
		matchAll := func(_, _ string) (bool, error) { return true, nil }
		testing.Main(matchAll, []testing.InternalTest{{Name: "Explore", F: exploreOrderService}}, nil, nil)
	}
}

// explore returns the nanoseconds that an exploration takes, and the number of its runs.
func explore() (total, runs float64) {
	child := exec.Command(must(os.Executable()))
	child.Env = append(os.Environ(), exploreVariable+"=1")
	must(fmt.Sscan(string(must(child.Output())), &total, &runs))
	return total, runs
}

func exploreOrderService(t *testing.T) {
	began, runs := time.Now(), 0
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		runs++
		go orderservice.Service{
			Dial:   func() (*amqp.Connection, error) { return amqp.DialConfig("amqp://rabbitmq", amqp.Config{Dial: s.Dial}) },
			Charge: func(context.Context, string) error { return nil },
		}.Run(t.Context())
		for _, order := range []string{"1", "2", "3"} {
			s.Publish("orders", "order.placed", warren.Message{Body: []byte(order)})
		}
		s.WaitSettled()
		s.WaitPublished("orders", 3, warrentest.ByKey("order.paid"))
	})
	fmt.Println(time.Since(began).Nanoseconds(), runs)
}
