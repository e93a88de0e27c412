// Rpc asks a server for answers. A request names the queue for its reply, and
// carries an ID that the reply repeats.
package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"strings"

	"github.com/warren/warren"
)

func main() {
	ctx := context.Background()
	broker := warren.New()
	defer broker.Close()

	requests, err := broker.DeclareQueue("shout", nil)
	check(err)
	byName, err := broker.Exchange("") // the default exchange: a key is a queue's name
	check(err)

	shout := func(ctx context.Context, delivery warren.Delivery) error {
		request := delivery.Message()
		return byName.Publish(ctx, request.ReplyTo, warren.Message{
			Body:          []byte(strings.ToUpper(string(request.Body))),
			CorrelationID: request.CorrelationID,
		})
	}
	stopped := make(chan error, 1)
	serving, stop := context.WithCancel(ctx)
	defer stop()
	go func() { stopped <- requests.Handle(serving, shout, nil) }()

	replies, err := broker.DeclareQueue("", nil) // the broker makes up a name
	check(err)
	for i, word := range []string{"carrot", "clover"} {
		check(requests.Publish(ctx, warren.Message{
			Body:          []byte(word),
			ReplyTo:       replies.Name(),
			CorrelationID: strconv.Itoa(i + 1),
		}))
		reply, err := replies.Next(ctx)
		check(err)
		fmt.Printf("reply %s: %s\n", reply.Message().CorrelationID, reply.BodyString())
		check(reply.Ack())
	}

	stop()
	fmt.Println("server stopped:", <-stopped)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
