package rabbitmq

import (
	"context"
	"errors"
	"math/bits"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

// Resolution is what a delay is rounded up to a multiple of.
const Resolution = 10 * time.Millisecond

// A delay is a climb down a ladder. Rung n is a queue whose TTL is Resolution
// times two to the n, behind an exchange that lets a message by unless bit n of
// its delay is set. All in one queue wait equally long, so no delay holds up a
// shorter one, and 28 rungs reach bus.MaxDelay.
const (
	foot        = "bus.delay.due"
	eventHeader = "bus-delayed-event" // it goes on to the events' exchange, not to a queue
)

func rung(n int) string {
	if n < 0 {
		return foot
	}
	return "bus.delay." + strconv.Itoa(n)
}

func rungHeader(n int) string { return "bus-delay-" + strconv.Itoa(n) }

func ticks(delay time.Duration) uint64 { return uint64((delay + Resolution - 1) / Resolution) }

// delay sends o to the highest rung that it needs.
func (o *outgoing) delay(delay time.Duration) {
	if o.message.Headers == nil {
		o.message.Headers = amqp.Table{}
	}
	if o.exchange == eventsExchange {
		o.message.Headers[eventHeader] = true
	}
	o.rungs = bits.Len64(ticks(delay))
	for n := range o.rungs {
		if ticks(delay)>>n&1 == 1 {
			o.message.Headers[rungHeader(n)] = true
		}
	}
	o.exchange = rung(o.rungs - 1)
}

// declareRung needs those below n to be there.
func declareRung(ch *amqp.Channel, n int) error {
	sieve := func(name, otherwise string) error {
		return ch.ExchangeDeclare(name, amqp.ExchangeHeaders, true, false, false, false, amqp.Table{"alternate-exchange": otherwise})
	}
	if n == 0 {
		if err := errors.Join(sieve(foot, groupsExchange), ch.ExchangeBind(eventsExchange, "", foot, false, amqp.Table{eventHeader: true})); err != nil {
			return err
		}
	}
	_, err := ch.QueueDeclare(rung(n), true, false, false, false, amqp.Table{
		"x-queue-type": "classic", "x-message-ttl": Resolution.Milliseconds() << n, "x-dead-letter-exchange": rung(n - 1),
	})
	return errors.Join(err, sieve(rung(n), rung(n-1)), ch.QueueBind(rung(n), "", rung(n), false, amqp.Table{rungHeader(n): true}))
}

func (t *transport) CountDelayed(ctx context.Context) (published, sent int, err error) {
	for n := range bits.Len64(ticks(bus.MaxDelay)) {
		count, err := t.Count(ctx, rung(n))
		if errors.Is(err, warren.ErrNotFound) {
			break // nobody has needed a higher one
		}
		if err != nil {
			return 0, 0, err
		}
		published += count
	}
	return published, 0, nil
}
