// Topics routes by patterns over keys of the form speed.colour.species: * is
// exactly one word, and # is any number of them.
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

	animals, err := broker.DeclareExchange("animals", warren.Topic, nil)
	check(err)

	subscribe := func(name string, patterns ...string) *warren.Queue {
		queue, err := broker.DeclareQueue(name, nil)
		check(err)
		for _, pattern := range patterns {
			_, err = queue.Bind(animals, pattern, nil)
			check(err)
		}
		return queue
	}
	orange := subscribe("orange", "*.orange.*")
	lazyOrRabbit := subscribe("lazy or rabbit", "lazy.#", "*.*.rabbit")

	for _, key := range []string{
		"quick.orange.rabbit", // both queues
		"quick.orange.fox",
		"lazy.grey.rabbit", // two patterns of one queue, so one copy
		"lazy",             // # may take no word
		"quick.grey.wolf",  // neither queue
	} {
		check(animals.Publish(ctx, key, warren.Message{Optional: true}))
	}

	for _, queue := range []*warren.Queue{orange, lazyOrRabbit} {
		for range queue.Stats().Ready {
			sighting, err := queue.Next(ctx)
			check(err)
			fmt.Printf("%s: %s\n", queue.Name(), sighting.RoutingKey())
			check(sighting.Ack())
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
