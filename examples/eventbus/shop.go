package main

import (
	"context"
	"errors"
	"log"

	"github.com/warren/warren/bus"
)

type User struct{ Email, Phone string }

type Order struct{ ID, Item, Card string }

var (
	SignedUp        = bus.Topic[User]("user.signed-up")
	OrderPlaced     = bus.Topic[Order]("order.placed")
	StockReserved   = bus.Topic[Order]("stock.reserved")
	PaymentDeclined = bus.Topic[Order]("payment.declined")
)

type shop struct {
	events *bus.Bus
	out    *log.Logger

	// Only the group "stock" uses these. It has one worker, so they need no lock.
	stock    map[string]int
	reserved map[string]bool // by order, since an event may come twice
}

func newShop(events *bus.Bus, out *log.Logger) *shop {
	return &shop{events, out, map[string]int{"lamp": 3, "desk": 1}, map[string]bool{}}
}

func (s *shop) subscribe() error {
	_, mail := SignedUp.Subscribe(s.events, "mail", s.sendMail, &bus.SubscribeOptions{MaxWorkers: 8})
	_, sms := SignedUp.Subscribe(s.events, "sms", s.sendSMS, nil)
	_, payment := StockReserved.Subscribe(s.events, "payment", s.charge, &bus.SubscribeOptions{Workers: 4})
	_, stock := s.events.Subscribe("stock", nil, OrderPlaced.Handler(s.reserve), PaymentDeclined.Handler(s.release))
	return errors.Join(mail, sms, payment, stock)
}

func (s *shop) sendMail(_ context.Context, u User) error {
	s.out.Printf("mail to %q: welcome", u.Email)
	return nil
}

// sendSMS has a gateway that is always busy at first. Its retry sends no second mail.
func (s *shop) sendSMS(ctx context.Context, u User) error {
	e, _ := bus.EventFrom(ctx)
	if e.Attempt == 1 {
		return errors.New("the gateway is busy")
	}
	s.out.Printf("SMS to %q: welcome (attempt %d)", u.Phone, e.Attempt)
	return nil
}

func (s *shop) reserve(ctx context.Context, o Order) error {
	if !s.reserved[o.ID] {
		if s.stock[o.Item] == 0 {
			s.out.Printf("order %q: no %q in stock", o.ID, o.Item)
			return nil
		}
		s.stock[o.Item]--
		s.reserved[o.ID] = true
		s.out.Printf("order %q: reserved, %d left", o.ID, s.stock[o.Item])
	}
	return StockReserved.Publish(ctx, s.events, o)
}

func (s *shop) charge(ctx context.Context, o Order) error {
	if o.Card == "expired" {
		s.out.Printf("order %q: card declined", o.ID)
		return PaymentDeclined.Publish(ctx, s.events, o)
	}
	s.out.Printf("order %q: paid", o.ID)
	return nil
}

// release compensates for reserve.
func (s *shop) release(_ context.Context, o Order) error {
	if s.reserved[o.ID] {
		delete(s.reserved, o.ID)
		s.stock[o.Item]++
		s.out.Printf("order %q: released, %d left", o.ID, s.stock[o.Item])
	}
	return nil
}
