// Hello sends one message through one queue.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren"
)

func main() {
	ctx := context.Background()
	broker := warren.New()
	defer broker.Close()

	greetings, err := broker.DeclareQueue("greetings", nil)
	check(err)

	check(greetings.Publish(ctx, warren.Message{Body: []byte("Hello, warren!")}))

	delivery, err := greetings.Next(ctx)
	check(err)
	fmt.Println("received:", delivery.BodyString())
	check(delivery.Ack())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
