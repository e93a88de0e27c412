package bus_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/warren/warren/bus"
)

func Example() {
	type Order struct{ ID int }
	var OrderPaid = bus.Topic[Order]("order.paid")

	ctx, events := context.Background(), bus.New()
	defer events.Shutdown(ctx) // finishes the backlog first

	bill := func(ctx context.Context, o Order) error {
		fmt.Println("invoice for order", o.ID)
		return nil // after an error, the event is tried again
	}
	if _, err := OrderPaid.Subscribe(events, "billing", bill, nil); err != nil {
		log.Fatal(err)
	}
	if err := OrderPaid.Publish(ctx, events, Order{ID: 42}); err != nil {
		log.Fatal(err)
	}
	// Output: invoice for order 42
}

type Order struct {
	ID       int
	Customer string
}

var (
	OrderPaid     = bus.Topic[Order]("order.paid")
	OrderRefunded = bus.Topic[Order]("order.refunded")
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func book(ctx context.Context, o Order) error {
	e, _ := bus.EventFrom(ctx)
	fmt.Println(e.Key, o.ID)
	return nil
}

func ExampleBus_Subscribe() {
	ctx, events := context.Background(), bus.New()
	defer events.Shutdown(ctx)

	_, err := events.Subscribe("ledger", nil, OrderPaid.Handler(book), OrderRefunded.Handler(book))
	check(err)

	check(OrderPaid.Publish(ctx, events, Order{ID: 1}))
	check(OrderRefunded.Publish(ctx, events, Order{ID: 1}))
	// Output:
	// order.paid 1
	// order.refunded 1
}

func ExampleTopic_KeyedHandler() {
	ctx, events := context.Background(), bus.New()
	defer events.Shutdown(ctx)

	byCustomer := func(o Order) string { return o.Customer }
	_, err := events.Subscribe("ledger", &bus.SubscribeOptions{Workers: 2, MaxWorkers: 32},
		OrderPaid.KeyedHandler(byCustomer, book))
	check(err)

	for id := range 3 {
		check(OrderPaid.Publish(ctx, events, Order{ID: id, Customer: "ada"}))
	}
	// Output:
	// order.paid 0
	// order.paid 1
	// order.paid 2
}

func ExampleBus_Replay() {
	ctx := context.Background()
	events, err := bus.Open(&bus.Options{Logger: slog.New(slog.DiscardHandler)})
	check(err)
	defer events.Shutdown(ctx)

	broken, tried := true, make(chan struct{})
	_, err = OrderPaid.Subscribe(events, "billing", func(_ context.Context, o Order) error {
		switch {
		case o.ID == 2:
			close(tried) // with one worker, order 1 has been dealt with
		case broken:
			return bus.Permanent(errors.New("no tax rate"))
		default:
			fmt.Println("invoice for order", o.ID)
		}
		return nil
	}, nil)
	check(err)
	check(OrderPaid.Publish(ctx, events, Order{ID: 1}))
	check(OrderPaid.Publish(ctx, events, Order{ID: 2}))
	<-tried
	broken = false

	_, err = events.Replay(ctx, "billing", func(e bus.ParkedEvent) bool {
		fmt.Println(e.Key, "was parked:", e.Error)
		return true
	})
	check(err)
	// Output:
	// order.paid was parked: no tax rate
	// invoice for order 1
}

func ExampleMethod() {
	ctx, events := context.Background(), bus.New()
	defer events.Shutdown(ctx)

	var Shipping = bus.Method[Order, float64]("shipping.quote")
	_, err := Shipping.Serve(events, func(ctx context.Context, o Order) (float64, error) {
		return 4.95, nil
	}, nil)
	check(err)

	price, err := Shipping.Call(ctx, events, Order{ID: 42})
	fmt.Println(price, err)
	// Output: 4.95 <nil>
}

func ExampleMiddleware() {
	announce := func(ctx context.Context, e *bus.Event, next bus.Step) error {
		fmt.Println(e.Group, "begins attempt", e.Attempt)
		return next(ctx, e)
	}
	events, err := bus.Open(&bus.Options{HandleMiddleware: []bus.Middleware{announce}})
	check(err)
	defer events.Shutdown(context.Background())

	_, err = OrderPaid.Subscribe(events, "billing", book, nil)
	check(err)
	check(OrderPaid.Publish(context.Background(), events, Order{ID: 42}))
	// Output:
	// billing begins attempt 1
	// order.paid 42
}

func ExampleBus_Wire() {
	ctx, events := context.Background(), bus.New()
	defer events.Shutdown(ctx)

	err := events.Wire(func() error {
		_, ledger := events.Subscribe("ledger", nil, OrderPaid.Handler(book), OrderRefunded.Handler(book))
		_, mail := OrderPaid.Subscribe(events, "mail", sendReceipt, &bus.SubscribeOptions{Workers: 8})
		return errors.Join(ledger, mail)
	})
	check(err)
	check(OrderPaid.Publish(ctx, events, Order{ID: 1}))
	// Output: order.paid 1
}

func sendReceipt(context.Context, Order) error { return nil }

func ExampleBus_Groups() {
	ctx, events := context.Background(), bus.New()
	defer events.Shutdown(ctx)
	check(events.DeclareGroup(ctx, "ledger", "order.paid", "order.refunded"))
	check(events.RemoveTopic(ctx, "ledger", "order.refunded"))

	groups, err := events.Groups(ctx)
	check(err)
	for _, g := range groups {
		fmt.Println(g.Name, g.Topics, g.Members, g.Waiting)
	}
	// Output: ledger [order.paid] 0 0
}

func ExampleContextWithEvent() {
	ctx := bus.ContextWithEvent(context.Background(), bus.Event{Key: "order.paid", Attempt: 3})
	check(book(ctx, Order{ID: 42}))
	// Output: order.paid 42
}

func ExampleBus_Shutdown() {
	ctx := context.Background()
	events, err := bus.Open(&bus.Options{Logger: slog.New(slog.DiscardHandler)})
	check(err)
	check(OrderPaid.PublishWith(ctx, events, Order{ID: 42}, &bus.PublishOptions{Delay: time.Hour}))

	remaining, err := events.Shutdown(ctx)
	fmt.Println(remaining)
	fmt.Println(errors.Is(err, bus.ErrUnfinished))
	// Output:
	// events remaining: 1 (0 waiting, 1 delayed, 0 retrying, 0 parked)
	// true
}

func ExampleTopic_BatchHandler() {
	ctx, events := context.Background(), bus.New()
	insertRows := func(_ context.Context, orders []Order) error {
		fmt.Println("rows to insert:", len(orders))
		return nil
	}
	_, err := events.Subscribe("warehouse", nil, OrderPaid.BatchHandler(100, time.Second, insertRows))
	check(err)
	check(OrderPaid.Publish(ctx, events, Order{ID: 1}))
	_, err = events.Shutdown(ctx)
	check(err)
	// Output: rows to insert: 1
}

func ExampleHistory() {
	ctx := context.Background()
	events, err := bus.Open(&bus.Options{History: &bus.History{Topics: []string{"order.#"}}})
	check(err)
	check(OrderPaid.Publish(ctx, events, Order{ID: 1}))

	addUp := func(_ context.Context, o Order) error {
		fmt.Println("order", o.ID)
		return nil
	}
	_, err = OrderPaid.Subscribe(events, "report", addUp, &bus.SubscribeOptions{From: bus.Beginning})
	check(err)
	check(OrderPaid.Publish(ctx, events, Order{ID: 2}))
	_, err = events.Shutdown(ctx)
	check(err)
	// Output:
	// order 1
	// order 2
}
