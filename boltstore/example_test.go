package boltstore_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
)

func openBroker(dir string) (*warren.Broker, error) {
	store, err := boltstore.Open(dir)
	if err != nil {
		return nil, err
	}
	return warren.Open(&warren.Options{Store: store})
}

func Example() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "warren"))
	defer os.RemoveAll(dir)

	b := must(openBroker(dir))
	jobs := must(b.DeclareQueue("jobs", &warren.QueueOptions{Durable: true}))
	err := jobs.Publish(ctx, warren.Message{Body: []byte("resize 17"), DeliveryMode: warren.Persistent})
	if err != nil {
		log.Print(err)
	}
	b.Close()

	b = must(openBroker(dir))
	defer b.Close()
	d := must(must(b.Queue("jobs")).Next(ctx))
	fmt.Println(d.BodyString(), d.Redelivered())
	// Output: resize 17 true
}
