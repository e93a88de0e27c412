// Customexchange adds an exchange type that sends each job to the shortest queue.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/warren/warren"
)

func shortestQueue(_ *warren.Exchange, keys []string, _ warren.Message, bindings []*warren.Binding) []*warren.Binding {
	able := slices.DeleteFunc(bindings, func(b *warren.Binding) bool {
		return b.Key() != keys[0] || b.Queue() == nil
	})
	if len(able) == 0 {
		return nil
	}
	shortest := slices.MinFunc(able, func(a, b *warren.Binding) int {
		return cmp.Compare(a.Queue().Stats().Ready, b.Queue().Stats().Ready)
	})
	return []*warren.Binding{shortest}
}

func main() {
	broker, err := warren.Open(&warren.Options{
		ExchangeTypes: map[warren.ExchangeType]warren.Router{"x-shortest-queue": {Route: shortestQueue}},
	})
	check(err)
	defer broker.Close()

	jobs, err := broker.DeclareExchange("jobs", "x-shortest-queue", nil)
	check(err)

	printer := func(name string, abilities ...string) *warren.Queue {
		queue, err := broker.DeclareQueue(name, nil)
		check(err)
		for _, ability := range abilities {
			_, err = queue.Bind(jobs, ability, nil)
			check(err)
		}
		return queue
	}
	printers := []*warren.Queue{printer("hall", "plain"), printer("studio", "plain", "colour")}

	for _, kind := range []string{"colour", "colour", "plain", "plain", "plain", "plain"} {
		check(jobs.Publish(context.Background(), kind, warren.Message{Body: []byte("a page")}))
	}
	for _, queue := range printers {
		fmt.Printf("%s has %d jobs\n", queue.Name(), queue.Stats().Ready)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
