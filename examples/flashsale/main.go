// Flashsale sheds load: once the line for the checkout is full, buyers are told
// so at once instead of waiting.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/warren/warren"
)

func main() {
	ctx := context.Background()
	broker := warren.New()
	defer broker.Close()

	line, err := broker.DeclareQueue("line", &warren.QueueOptions{MaxLength: 3, Overflow: warren.RejectPublish})
	check(err)

	// A prefetched message has left the line and does not count towards its
	// length, so the checkout takes just one.
	checkout, err := line.Consume(ctx, &warren.ConsumeOptions{Prefetch: 1})
	check(err)
	defer checkout.Close()

	admitted := 0
	for buyer := 1; buyer <= 6; buyer++ {
		err := line.Publish(ctx, warren.Message{Body: fmt.Appendf(nil, "buyer %d", buyer)})
		if errors.Is(err, warren.ErrQueueFull) {
			fmt.Printf("buyer %d is turned away\n", buyer)
			continue
		}
		check(err)
		admitted++
	}

	for range admitted {
		order := <-checkout.Deliveries()
		fmt.Println(order.BodyString(), "checks out")
		check(order.Ack())
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
