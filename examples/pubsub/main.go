// Pubsub gives every subscriber its own copy of each event, through a fanout
// exchange and a queue for each.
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

	signups, err := broker.DeclareExchange("signups", warren.Fanout, nil)
	check(err)

	var subscribers []*warren.Queue
	for _, name := range []string{"mailer", "analytics"} {
		queue, err := broker.DeclareQueue(name, nil)
		check(err)
		_, err = queue.Bind(signups, "", nil)
		check(err)
		subscribers = append(subscribers, queue)
	}

	users := []string{"hazel", "clover"}
	for _, user := range users {
		check(signups.Publish(ctx, "", warren.Message{Body: []byte(user)}))
	}

	for _, queue := range subscribers {
		for range users {
			delivery, err := queue.Next(ctx)
			check(err)
			fmt.Printf("%s: %s signed up\n", queue.Name(), delivery.BodyString())
			check(delivery.Ack())
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
