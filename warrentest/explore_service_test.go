package warrentest_test

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

// flaw is one classic mistake of AMQP clients.
type flaw string

const (
	none               flaw = ""
	autoAck            flaw = "auto-ack"
	acksFirst          flaw = "acks_before_it_publishes"
	noConfirms         flaw = "does_not_wait_for_confirms"
	noConfirmMode      flaw = "never_asks_for_confirms"
	ignoresNacks       flaw = "takes_a_nack_for_an_ack"
	transientMessages  flaw = "publishes_transient_messages"
	transientQueue     flaw = "declares_a_transient_queue"
	neverReconnects    flaw = "never_reconnects"
	stopsDialling      flaw = "gives_up_after_three_dials"
	ignoresCancel      flaw = "does_not_notice_a_cancel"
	chargesTwice       flaw = "is_not_idempotent"
	skipsRedelivered   flaw = "takes_redelivered_for_done"
	dropsOnTimeout     flaw = "drops_an_order_whose_confirm_is_slow"
	exitsIfLocked      flaw = "exits_if_its_exclusive_queue_is_locked"
	leaksOnReconnect   flaw = "leaks_a_goroutine_on_reconnecting"
	acksOnAnotherTag   flaw = "acks_an_old_tag_on_a_new_channel"
	forgetsToRedeclare flaw = "declares_its_exclusive_queue_only_once"
)

// billing charges each order once, and announces that it has.
type billing struct {
	flaw   flaw
	server *warrentest.Server

	declared bool
	owedAck  uint64

	mu      sync.Mutex
	charges map[string]int
}

func (b *billing) run(ctx context.Context) {
	for failedDials := 0; ctx.Err() == nil; {
		conn, err := dial(b.server, "amqp://rabbitmq")
		if err == nil {
			err = b.serve(ctx, conn)
			conn.Close()
		} else {
			failedDials++
		}
		var refusal *amqp.Error
		switch {
		case b.flaw == neverReconnects, b.flaw == stopsDialling && failedDials == 3:
			return
		case b.flaw == exitsIfLocked && errors.As(err, &refusal) && refusal.Code == amqp.ResourceLocked:
			return
		case b.flaw == leaksOnReconnect && ctx.Err() == nil:
			go reportTo(make(chan error), err)
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
}

func reportTo(errs chan<- error, err error) { errs <- err }

func (b *billing) serve(ctx context.Context, conn *amqp.Connection) error {
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if err = b.declare(ch); err == nil && b.flaw != noConfirmMode {
		err = ch.Confirm(false)
	}
	if err != nil {
		return err
	}
	orders, err := ch.Consume("orders", "", b.flaw == autoAck, false, false, false, nil)
	if err != nil {
		return err
	}
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-closed:
			return amqp.ErrClosed
		case order, ok := <-orders:
			if !ok && b.flaw == ignoresCancel {
				orders = nil
			} else if !ok {
				return amqp.ErrClosed
			} else if err := b.handle(ctx, ch, order); err != nil {
				return err
			}
		}
	}
}

func (b *billing) declare(ch *amqp.Channel) error {
	if !b.declared || b.flaw != forgetsToRedeclare {
		if _, err := ch.QueueDeclare("billing.control", false, false, true, false, nil); err != nil {
			return err
		}
	}
	b.declared = true
	_, err := ch.QueueDeclare("orders", b.flaw != transientQueue, false, false, false, nil)
	return cmp.Or(err, ch.QueueBind("billing.control", "", "amq.fanout", false, nil))
}

func (b *billing) handle(ctx context.Context, ch *amqp.Channel, order amqp.Delivery) error {
	if b.owedAck != 0 {
		defer func() { b.owedAck = 0 }()
		return ch.Ack(b.owedAck, false)
	}
	if b.flaw == skipsRedelivered && order.Redelivered {
		return order.Ack(false)
	}
	b.charge(string(order.Body))
	if b.flaw == acksFirst {
		return cmp.Or(order.Ack(false), b.announce(ctx, ch, order.Body))
	}
	err := b.announce(ctx, ch, order.Body)
	switch {
	case b.flaw == dropsOnTimeout && errors.Is(err, context.DeadlineExceeded):
		return cmp.Or(order.Reject(false), err)
	case b.flaw == acksOnAnotherTag && err != nil:
		b.owedAck = order.DeliveryTag
		return err
	case err != nil || b.flaw == autoAck:
		return err
	}
	return order.Ack(false)
}

func (b *billing) charge(order string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.charges[order] == 0 || b.flaw == chargesTwice {
		b.charges[order]++
	}
}

func (b *billing) announce(ctx context.Context, ch *amqp.Channel, order []byte) error {
	m := amqp.Publishing{Body: order, DeliveryMode: amqp.Persistent}
	if b.flaw == transientMessages {
		m.DeliveryMode = amqp.Transient
	}
	confirm, err := ch.PublishWithDeferredConfirm("", "paid", false, false, m)
	if err != nil || b.flaw == noConfirms || b.flaw == noConfirmMode {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if acked, err := confirm.WaitContext(ctx); err != nil || !acked && b.flaw != ignoresNacks {
		return cmp.Or(err, errors.New("not confirmed"))
	}
	return nil
}

// threeOrders is the one test that all the services get.
func threeOrders(f flaw) func(*testing.T, *warrentest.Server) {
	return func(t *testing.T, s *warrentest.Server) {
		paid := must(s.Broker.DeclareQueue("paid", &warren.QueueOptions{Durable: true}))
		b := &billing{flaw: f, server: s, charges: map[string]int{}}
		go b.run(t.Context())
		orders := []string{"order 1", "order 2", "order 3"}
		for _, order := range orders {
			s.Publish("", "orders", warren.Message{Body: []byte(order)})
		}
		s.WaitSettled()
		s.ExpectNone("orders")

		assert.Subset(t, bodies(must(paid.Peek(100))), orders)
		assert.Empty(t, s.WaitRejected("orders", 0))
		b.mu.Lock()
		defer b.mu.Unlock()
		assert.Equal(t, map[string]int{"order 1": 1, "order 2": 1, "order 3": 1}, b.charges)
	}
}
