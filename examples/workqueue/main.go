// Workqueue shares jobs between two workers. With a prefetch of 1 a job goes
// only to a worker that is free, so none waits behind a long one.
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

	jobs, err := broker.DeclareQueue("jobs", nil)
	check(err)

	oneAtATime := &warren.ConsumeOptions{Prefetch: 1}
	hazel, err := jobs.Consume(ctx, oneAtATime)
	check(err)
	defer hazel.Close()
	clover, err := jobs.Consume(ctx, oneAtATime)
	check(err)
	defer clover.Close()

	for _, job := range []string{"encode a film", "crop a photo", "send a receipt", "sign a form"} {
		check(jobs.Publish(ctx, warren.Message{Body: []byte(job)}))
	}

	// The workers take turns on one goroutine here, so that the output is always
	// the same. In a service, each would be a goroutine in jobs.Handle.
	long := <-hazel.Deliveries()
	fmt.Println("hazel starts:", long.BodyString())
	for range 3 {
		short := <-clover.Deliveries()
		fmt.Println("clover does:", short.BodyString())
		check(short.Ack())
	}
	fmt.Println("hazel finishes:", long.BodyString())
	check(long.Ack())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
