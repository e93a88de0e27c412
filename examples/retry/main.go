// Retry tries a failed job again after a pause. A rejected job is dead-lettered
// to a queue that nobody reads, where it expires and is dead-lettered back.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/warren/warren"
)

func main() {
	ctx := context.Background()
	broker := warren.New()
	defer broker.Close()

	steps, err := broker.DeclareExchange("steps", warren.Direct, nil)
	check(err)

	// step declares a queue whose dead letters go on to the next one.
	step := func(name, next string, ttl time.Duration) *warren.Queue {
		queue, err := broker.DeclareQueue(name, &warren.QueueOptions{
			MessageTTL:           ttl,
			DeadLetterExchange:   steps.Name(),
			DeadLetterRoutingKey: next,
		})
		check(err)
		_, err = queue.Bind(steps, name, nil)
		check(err)
		return queue
	}
	work := step("work", "pause", 0)
	step("pause", "work", 20*time.Millisecond)

	check(work.Publish(ctx, warren.Message{Body: []byte("charge the card")}))

	for {
		job, err := work.Next(ctx)
		check(err)
		attempt := rejections(job) + 1
		if attempt == 3 {
			fmt.Printf("attempt %d to %s: done\n", attempt, job.BodyString())
			check(job.Ack())
			return
		}
		fmt.Printf("attempt %d to %s: the bank is busy\n", attempt, job.BodyString())
		check(job.Reject())
	}
}

// rejections reads the history that the broker keeps in the x-death header.
func rejections(job warren.Delivery) int {
	for _, death := range job.Deaths() {
		if death.Reason == "rejected" {
			return death.Count
		}
	}
	return 0
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
