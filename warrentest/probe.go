package warrentest

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"testing"

	"github.com/warren/warren"
)

// Settlement is what was done with a delivery.
type Settlement string

// The settlements.
const (
	Unsettled Settlement = "unsettled"
	Acked     Settlement = "acked"
	Nacked    Settlement = "nacked"
	Rejected  Settlement = "rejected"
)

// Probe watches one delivery.
type Probe struct {
	observer *warren.Observer

	mu         sync.Mutex
	settlement Settlement
}

// Deliver returns a real delivery of m with that routing key, for a test of a
// handler alone, and a probe that tells how the handler settled it.
func Deliver(t testing.TB, key string, m warren.Message) (warren.Delivery, *Probe) {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal("warrentest: " + err.Error())
		}
	}
	b, err := warren.Open(&warren.Options{Logger: slog.New(slog.DiscardHandler)})
	check(err)
	t.Cleanup(func() { check(b.Close()) })
	x, err := b.Exchange("amq.fanout")
	check(err)
	q, err := b.DeclareQueue("probe", nil)
	check(err)
	_, err = q.Bind(x, "", nil)
	check(err)
	// With a consumer waiting, even a message that expires at once is delivered.
	c, err := q.Consume(context.Background(), nil)
	check(err)
	check(x.Publish(context.Background(), key, m))
	check(c.Cancel())
	observer, err := b.Observe(nil)
	check(err)
	return <-c.Deliveries(), &Probe{observer: observer, settlement: Unsettled}
}

var settlements = map[warren.EventKind]Settlement{warren.EventAcked: Acked, warren.EventRequeued: Nacked, warren.EventRejected: Rejected}

// Settlement returns what has been done with the delivery so far.
func (p *Probe) Settlement() Settlement {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.observer.Take() {
		p.settlement = cmp.Or(settlements[e.Kind], p.settlement)
	}
	return p.settlement
}
