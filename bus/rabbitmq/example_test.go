package rabbitmq_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/rabbitmq"
	"github.com/warren/warren/warrentest"
)

func Example() {
	server, err := warrentest.Start() // which stands in for RabbitMQ
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	ctx, url := context.Background(), server.URL()

	events, err := bus.Open(&bus.Options{Transport: rabbitmq.New(url, nil)})
	if err != nil {
		log.Fatal(err)
	}
	if err := events.DeclareGroup(ctx, "billing", "order.*"); err != nil {
		log.Fatal(err)
	}
	if err := bus.Topic[int]("order.paid").Publish(ctx, events, 42); err != nil {
		log.Fatal(err)
	}
	remaining, err := events.Shutdown(ctx)
	fmt.Println(remaining.Waiting, "is waiting for another process; error:", err)
	// Output: 1 is waiting for another process; error: <nil>
}
