// Routing sorts log lines by severity with a direct exchange.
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

	logs, err := broker.DeclareExchange("logs", warren.Direct, nil)
	check(err)

	subscribe := func(name string, severities ...string) *warren.Queue {
		queue, err := broker.DeclareQueue(name, nil)
		check(err)
		for _, severity := range severities {
			_, err = queue.Bind(logs, severity, nil)
			check(err)
		}
		return queue
	}
	console := subscribe("console", "info", "warning", "error")
	pager := subscribe("pager", "error")

	check(logs.Publish(ctx, "info", warren.Message{Body: []byte("backup started")}))
	check(logs.Publish(ctx, "warning", warren.Message{Body: []byte("disk nearly full")}))
	check(logs.Publish(ctx, "error", warren.Message{Body: []byte("backup failed")}))

	// A message that nobody wants is an error, unless it is marked Optional.
	fmt.Println(logs.Publish(ctx, "debug", warren.Message{Body: []byte("retrying")}))

	for _, queue := range []*warren.Queue{console, pager} {
		for range queue.Stats().Ready {
			line, err := queue.Next(ctx)
			check(err)
			fmt.Printf("%s: [%s] %s\n", queue.Name(), line.RoutingKey(), line.BodyString())
			check(line.Ack())
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
