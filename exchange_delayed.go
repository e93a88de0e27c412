package warren

import (
	"maps"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/google/btree"
)

const (
	delayedMessage      ExchangeType = "x-delayed-message"
	delayedTypeArgument              = "x-delayed-type"
	delayHeader                      = "x-delay"
	maxDelay                         = math.MaxUint32 * time.Millisecond // the plugin's, about 49 days
)

// routingType returns the type whose bindings the exchange has.
func (s exchangeSpec) routingType() (ExchangeType, error) {
	if s.kind != delayedMessage {
		return s.kind, nil
	}
	name, _ := s.args.Get(delayedTypeArgument).Text()
	if _, known := exchangeTypes[ExchangeType(name)]; !known {
		return "", invalid("Invalid argument, 'x-delayed-type' must be an existing exchange type")
	}
	return ExchangeType(name), nil
}

func withDelay(headers Table, delay time.Duration) (Table, error) {
	if delay < 0 || delay > maxDelay {
		return nil, invalid("the message's Delay must be between 0 and %v, not %v", maxDelay, delay)
	}
	headers = maps.Clone(headers)
	insert(&headers, delayHeader, any(milliseconds(delay)))
	return headers, nil
}

// delayOf returns 0 unless the header asks for a delay that the plugin honours.
func delayOf(p *parcel) time.Duration {
	value := p.properties().Headers().Get(delayHeader)
	n, _ := value.Int()
	if text, ok := value.Text(); ok {
		n, _ = strconv.ParseInt(text, 10, 64)
	}
	if n <= 0 || n > math.MaxUint32 {
		return 0
	}
	return duration(n)
}

// withoutDelay negates the header, which is how the plugin marks a delay as served.
func withoutDelay(p *parcel) *parcel {
	if delay := delayOf(p); delay > 0 {
		return p.withProperties(withHeaders(p.properties(), Table{delayHeader: -delay.Milliseconds()}))
	}
	return p
}

// delayer holds a delaying exchange's messages until they are due.
type delayer struct {
	exchange  *Exchange
	releasing sync.Mutex // keeps due messages in order on their way out

	mu       sync.Mutex
	waiting  *btree.BTreeG[entry] // by deadline
	sequence uint64
	count    int // of those, and of one on its way out
	bytes    int64
	alarm    alarm
}

func newDelayer(x *Exchange) *delayer {
	return &delayer{exchange: x, waiting: btree.NewG(btreeDegree, func(a, b entry) bool {
		return a.deadline < b.deadline || a.deadline == b.deadline && a.sequence < b.sequence
	})}
}

// hold takes p in, unless the exchange is gone.
func (d *delayer) hold(p *parcel, shared bool) bool {
	b := d.exchange.vhost.broker
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.exchange.gone.err() != nil {
		return false
	}
	d.sequence++
	e := entry{parcel: p, sequence: d.sequence, deadline: b.now().add(delayOf(p))}
	if b.journal != nil {
		e.sequence = b.journal.add(d.exchange.storedAs, e, shared)
	}
	d.addLocked(e)
	return true
}

func (d *delayer) addLocked(e entry) {
	b := d.exchange.vhost.broker
	d.waiting.ReplaceOrInsert(e)
	d.count++
	d.bytes += e.parcel.size()
	b.memory.take(e.parcel.size())
	if !d.alarm.covers(e.deadline) {
		d.alarm.set(b, e.deadline, d.release)
	}
}

func (d *delayer) forgetLocked(e entry) {
	b := d.exchange.vhost.broker
	d.count--
	d.bytes -= e.parcel.size()
	b.memory.give(e.parcel.size())
	if b.journal != nil {
		b.journal.remove(e, false, true)
	}
}

// release routes the messages that are due.
func (d *delayer) release() {
	d.releasing.Lock()
	defer d.releasing.Unlock()
	x := d.exchange
	now := x.vhost.broker.now()
	for e, ok := d.takeDue(now); ok; e, ok = d.takeDue(now) {
		p := withoutDelay(e.parcel) // a copy, since it has a delay
		p.flags |= e.parcel.flags & recoveredFlag
		w := x.walk(p)
		t := x.vhost.distribute(p, w.route(), nil)
		w.free()
		if t.unroutable() {
			x.vhost.discard(p, "", ReasonUnroutable)
		}
		d.mu.Lock()
		d.forgetLocked(e)
		d.mu.Unlock()
	}
}

// takeDue removes the first message if it is due, and else waits for it.
func (d *delayer) takeDue(now instant) (entry, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	first, _ := d.waiting.Min()
	if first.deadline.passed(now) {
		return d.waiting.DeleteMin()
	}
	d.alarm.clear()
	d.alarm.set(d.exchange.vhost.broker, first.deadline, d.release)
	return entry{}, false
}

func (d *delayer) discardAll(reason Reason) {
	v := d.exchange.vhost
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting.Ascend(func(e entry) bool {
		if d.forgetLocked(e); reason != ReasonBrokerClosed || v.broker.journal == nil {
			v.discard(e.parcel, "", reason)
		}
		return true
	})
	d.waiting.Clear(false)
	d.alarm.clear()
}

// load returns the messages held and their bytes. A nil delayer has none.
func (d *delayer) load() (messages int, bytes int64) {
	if d == nil {
		return 0, 0
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.count, d.bytes
}
