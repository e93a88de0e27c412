package warrentest_test

import (
	"fmt"
	"log"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/warrentest"
)

// A test would call [warrentest.New] instead.
func ExampleStart() {
	s, err := warrentest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	ch := must(must(amqp.Dial(s.URL())).Channel())
	if err := ch.Publish("amq.topic", "order.paid", false, false, amqp.Publishing{Body: []byte("42")}); err != nil {
		log.Fatal(err)
	}
	for _, d := range s.Published("amq.topic") {
		fmt.Println(d.RoutingKey(), d.BodyString())
	}
	// Output: order.paid 42
}
