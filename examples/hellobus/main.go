// Hellobus passes one typed event to one handler.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren/bus"
)

// Order is the event's value.
type Order struct{ ID int }

// OrderPaid ties the event's name to its type.
var OrderPaid = bus.Topic[Order]("order.paid")

func main() {
	events := bus.New()

	_, err := OrderPaid.Subscribe(events, "billing", func(_ context.Context, o Order) error {
		fmt.Println("invoice for order", o.ID)
		return nil // after an error, the event is tried again
	}, nil)
	check(err)

	check(OrderPaid.Publish(context.Background(), events, Order{ID: 42}))

	_, err = events.Shutdown(context.Background()) // works off the backlog until its context ends
	check(err)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
